"""Applies the rules that hold on this machine to suites and tests, and finds those that match nothing."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Callable, Optional

from torchgate.config.rules import excludes
from torchgate.config.rules.model import FOR_SUITES, Layer, Rule
from torchgate.config.rules.names import Exact, Names, matches
from torchgate.model.results import BY_RULE, Cause, Outcome, Result
from torchgate.util.errors import SIMILAR, hint

MOST_HINTS = 10  # of the nearest name; each may take a second
Decision = dict[str, Rule]  # the strongest rule for each action; a skip and a run cancel each other
RuleFor = Callable[[str], Optional[Rule]]  # looks a test up in one of the tree's own lists
Labels = Mapping[str, Mapping[str, Sequence[str]]]  # by suite and test


@dataclass(frozen=True)
class SuitePolicy:
    rules: Sequence[Rule] = ()

    @property
    def whole(self) -> Decision:
        decision: Decision = {}
        for rule in self.rules:
            if not rule.tests:
                _decide(decision, rule)
        return decision

    @property
    def skip(self) -> Rule | None:
        """The rule that keeps the suite from being started: a stronger one may want a few of its tests run."""
        skip = self.whole.get("skip")
        stronger = self.rules[self.rules.index(skip) :] if skip else ()
        return None if any(rule.action == "run" for rule in stronger) else skip

    @property
    def env(self) -> dict[str, str]:
        return {name: text for rule in self.rules if rule.action == "env" for name, text in rule.value.items()}


class Policy:
    def __init__(self, rules: Sequence[Rule], suites: Iterable[str], lists: Sequence[RuleFor] = ()) -> None:
        """The rules come weakest first, and the tree's lists are weaker still. The suites are all that the tree has."""
        self._names = list(suites)
        names = Names(self._names)
        self._lists = lists
        self._suites = {rule: {name for pattern in rule.suites for name in names.select(pattern)} for rule in rules}
        self._unmatched = {rule: [each for each in rule.suites if not names.select(each)] for rule in rules}
        self._by_suite: dict[str, list[Rule]] = defaultdict(list)
        self._listed: dict[str, Sequence[str]] = {}  # each suite's tests
        self._used: set[tuple[Rule, str]] = set()
        for rule, matched in self._suites.items():
            for name in matched:
                self._by_suite[name].append(rule)

    def for_suite(self, suite: str) -> SuitePolicy:
        return SuitePolicy(self._by_suite.get(suite, []))

    def for_tests(self, suite: str, tests: Sequence[str]) -> dict[str, Decision]:
        """The decision for each test that some rule names."""
        self._listed[suite] = tests
        decisions: dict[str, Decision] = defaultdict(dict)
        for rule_for in self._lists:
            for test in tests:
                if listed := rule_for(test):
                    _decide(decisions[test], listed)
        rules = self._by_suite.get(suite, [])
        names = Names(tests if rules else ())
        for rule in rules:
            if not rule.tests and rule.action not in ("skip", "run", "xfail", "flaky"):
                continue
            for pattern in rule.tests or ["*"]:
                if matched := names.select(pattern):
                    self._used.add((rule, pattern))
                for test in matched:
                    _decide(decisions[test], rule)
        return dict(decisions)

    def dead_rules(self) -> list[str]:
        """Those that matched nothing, as far as the suites listed so far can show."""
        remarks, hints_left = [], MOST_HINTS
        for rule, suites in self._suites.items():
            patterns, dead, valid = rule.suites, self._unmatched[rule], iter(self._names)
            if not dead and suites <= self._listed.keys():
                patterns, dead = rule.tests, [each for each in rule.tests if (rule, each) not in self._used]
                valid = self.listed_tests(suites)
            # A catalogue rule spans releases and devices, so some of its names may be absent here.
            if dead and (rule.layer is not Layer.CATALOGUE or len(dead) == len(patterns)):
                remarks.append(f"{', '.join(dead)} matched nothing ({rule.label})")
                if rule.layer is not Layer.CATALOGUE and hints_left:
                    remarks[-1] += hint(dead[0], valid, SIMILAR)
                    hints_left -= 1
        return remarks

    def listed_tests(self, suites: Iterable[str]) -> Iterator[str]:
        return (test for suite in sorted(suites) for test in self._listed.get(suite, ()))

    def remarks(self) -> list[str]:
        """On dead rules, and on prefixes that match much."""
        remarks = self.dead_rules()
        for rule, suites in self._suites.items():
            prefix = excludes.prefix_of(rule)
            if prefix and (others := sorted(suites - {prefix})):
                remarks.append(f"{prefix} is a prefix, and also excludes {', '.join(others)} ({rule.label})")
        return remarks


def overrule(decision: Decision, result: Result) -> Result:
    if skip := decision.get("skip"):
        return _by_rule(result._replace(seconds=0), Outcome.SKIPPED, skip)
    if (xfail := decision.get("xfail")) and _can_be_expected(result):
        return _by_rule(result, Outcome.XFAILED, xfail)
    return result


def _by_rule(result: Result, outcome: Outcome, rule: Rule) -> Result:
    return result._replace(outcome=outcome, message=f"{BY_RULE[outcome]}{rule}", by_rule=True)


def _can_be_expected(result: Result) -> bool:
    """An xfail rule does not cover a failed teardown of a shared fixture, which only counts for the test."""
    return result.outcome in (Outcome.FAILED, Outcome.ERROR) and result.cause is not Cause.TEARDOWN


def _decide(decision: Decision, rule: Rule) -> None:
    if rule.action in ("skip", "run"):
        decision.pop("run" if rule.action == "skip" else "skip", None)
    decision[rule.action] = rule


def by_name(rule: Rule, labels: Labels) -> list[Rule]:
    """Turn a rule that selects by label into rules that select by name."""
    if not rule.labels:
        return [rule]
    whole: list[str] = []
    partial = []
    for suite, tests in labels.items():
        named = [test for test, own in tests.items() if any(matches(glob, x) for glob in rule.labels for x in own)]
        if not named or not any(matches(glob, suite) for glob in rule.suites):
            continue
        if len(named) == len(tests) or rule.action in FOR_SUITES:
            whole.append(Exact(suite))
        else:
            partial.append(replace(rule, suites=(Exact(suite),), tests=tuple(map(Exact, named))))
    dead = [] if partial else [f"the label {glob}" for glob in rule.labels]  # to be reported as matching nothing
    return [replace(rule, suites=tuple(whole or dead)), *partial] if whole or dead else partial
