"""Says of each rule whether it still names anything and, given a build, whether that still fails."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from torchgate.config import settings
from torchgate.config.host import Facts
from torchgate.config.request import Request
from torchgate.config.rules import conditions, files
from torchgate.config.rules.model import Layer, Override, Rule
from torchgate.config.rules.names import Names
from torchgate.formats.reports.wording import why_broken
from torchgate.model import causes
from torchgate.model.results import EXIT, Outcome, Result, Results, Status, SuiteResult
from torchgate.model.untested import first_line
from torchgate.model.verdict import plural, short, some
from torchgate.pipeline import gate
from torchgate.tools import checks

STATES = ("names nothing", "no longer fails", "still fails", "cannot tell", "still names a suite")
DEAD, PASSES, FAILS, UNKNOWN, ALIVE = STATES
HIDING = ("skip", "xfail")
SETTINGS = ("jobs", "test_timeout", "suite_timeout", "retries", "deadline", "fork")  # the rest would narrow or judge


class Need(NamedTuple):
    rule: Rule
    state: str
    detail: str


def in_question(rules: Sequence[Rule], old: str | None, new: str) -> list[Rule]:
    """All of the easyconfig's, and the others that are for either release. Of the catalogue, those that hide tests."""
    return [
        rule
        for rule in rules
        if rule.layer is Layer.EASYCONFIG
        or any(rule.when.unknowns(Facts(pytorch=release)) is not None for release in (old, new))
        if rule.layer is not Layer.CATALOGUE or rule.action in HIDING
    ]


def by_files(rules: Sequence[Rule], folder: Path) -> list[Need]:
    names = Names(checks.suite_names(folder))
    return [_by_name(rule, names, "its tests are checked only with --python" if rule.tests else "") for rule in rules]


def by_running(rules: Sequence[Rule], request: Request, out: Path) -> tuple[list[Need], Results]:
    """The request's suites, if it has any, limit what runs."""
    others = {name: each.default for name, each in settings.SETTINGS.items() if name not in SETTINGS}
    overrides = [*request.configuration.overrides, Override(Layer.COMMAND_LINE, "upgrade", others)]
    # The policy may replace a rule, so each is known by its number.
    marked = [replace(rule, when=conditions.Condition(), action="flaky", value=n) for n, rule in enumerate(rules)]
    plan = gate.plan(replace(request, configuration=files.Configuration(marked, overrides)))
    named: dict[Rule, list[str]] = {rule: [] for rule in rules}
    for name in sorted(plan.names):
        for each in plan.policy.for_suite(name).rules:
            if each.action == "flaky":  # the kernel check has a rule of its own
                named[rules[each.value]].append(name)
    chosen = set(plan.wanted)
    here = {rule: [name for name in named[rule] if name in chosen] for rule in rules if _is_for(rule, plan.facts)}
    here = {rule: names for rule, names in here.items() if names and (rule.tests or rule.action in HIDING)}
    kept = [rule for rule in request.configuration.rules if rule.action not in HIDING]
    configuration = files.Configuration([*kept, *_inverse(here)], overrides)
    suites = sorted({name for names in here.values() for name in names})
    # With a choice of tests, the times of these suites are not learned.
    trial = replace(request, configuration=configuration, suites=suites, tests=["*"])
    results = gate.run(trial, out) if suites else Results()
    variants = results.by_name()

    def need(rule: Rule) -> Need:
        if rule not in here:
            why = (
                "not tried, since --suite leaves it out"
                if _is_for(rule, plan.facts)
                else "not tried, since it is for another kind of machine"
            )
            return _by_name(rule, Names(named[rule]), why if rule.tests or rule.action in HIDING else "")
        ran = [suite for name in named[rule] for suite in variants.get(name) or [_left_out(name)]]
        return Need(rule, *_by_results(rule, ran))

    return list(map(need, rules)), results


def _is_for(rule: Rule, facts: Facts) -> bool:
    """Whether it is for this machine, whichever release it is for."""
    return conditions.parse({key: value for key, value in rule.when.written.items() if key != "pytorch"}).holds(facts)


def _left_out(name: str) -> SuiteResult:
    return SuiteResult(name, status=Status.EXCLUDED, reason="--suite leaves it out, or the run ended first")


def _inverse(named: dict[Rule, list[str]]) -> Iterator[Rule]:
    """Rules under which the suites are listed, and only what these rules hide is run."""
    whole = {name for rule, names in named.items() if not rule.tests for name in names}
    for action in ("skip", "run"):
        for rule, names in named.items():
            tests = () if action == "skip" else rule.tests if rule.action in HIDING else ("",)
            if suites := tuple(name for name in names if name not in whole):
                yield Rule(Layer.COMMAND_LINE, "upgrade", suites, action, "No rule hides it", tests)


def _by_name(rule: Rule, names: Names, remark: str) -> Need:
    found = sorted({name for pattern in rule.suites for name in names.select(pattern)})
    if not found:
        return Need(rule, DEAD, "there is no such suite")
    dead = [pattern for pattern in rule.suites if not names.select(pattern)]
    details = [f"{plural(len(found), 'suite')}: {some(found)}", f"there is no {some(dead)}" if dead else "", remark]
    return Need(rule, ALIVE, "; ".join(filter(None, details)))


def _by_results(rule: Rule, suites: list[SuiteResult]) -> tuple[str, str]:
    tests, dead = _tests(rule, suites)
    unseen = [suite for suite in suites if suite.status is not Status.RAN or not suite.done]
    gone = f"; no test here is called {some(dead)}" if dead and not unseen else ""
    if rule.action not in HIDING and tests:
        return ALIVE, plural(len(tests), "test") + gone
    tally = Counter(result.outcome for _, result in tests)
    counts = ", ".join(f"{tally[outcome]} {outcome.value}" for outcome in Outcome if tally[outcome])
    for test, result in tests:
        if result.has_failed and result.outcome is not Outcome.NOT_RUN:
            return FAILS, f"{counts}{gone}; {short(test)}: {causes.summary(test, result)[:160]}"
    broken = [suite for suite in unseen if suite.status is Status.BROKEN and suite.done]
    for suite in broken or unseen:
        why = f"{suite.label} is broken: {why_broken(suite)}" if broken else f"{suite.label}: {_why_unseen(suite)}"
        return FAILS if broken and not rule.tests else UNKNOWN, "; ".join(filter(None, [counts, why]))
    if not tests:
        return DEAD, gone.removeprefix("; ")
    if tally[Outcome.NOT_RUN] or not tally[Outcome.PASSED]:
        return UNKNOWN, f"{counts}{gone}; {first_line(tests[-1][1].message)}"
    if any(EXIT in suite.failures() for suite in suites):
        return UNKNOWN, f"{counts}{gone}; but a process ended with an error after its last test"
    return PASSES, counts + gone


def _why_unseen(suite: SuiteResult) -> str:
    return first_line(suite.reason) if suite.reason else "The run stopped before this suite finished."


def _tests(rule: Rule, suites: list[SuiteResult]) -> tuple[list[tuple[str, Result]], list[str]]:
    """Those that the rule names, and its patterns that name none."""
    tests, used = [], set[str]()
    for suite in suites:
        names = Names(suite.tests)
        matched = {pattern: found for pattern in rule.tests or ["*"] if (found := names.select(pattern))}
        used |= matched.keys()
        tests += [(test, suite.tests[test]) for test in sorted(set().union(*matched.values()))]
    return tests, [pattern for pattern in rule.tests if pattern not in used]
