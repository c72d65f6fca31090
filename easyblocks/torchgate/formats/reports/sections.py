"""What a report has to say, as one list of sections. text.py and markdown.py lay it out."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple, TypeVar

from torchgate.formats.reports import commands, wording
from torchgate.model import causes, smoke, untested
from torchgate.model.failures import Kind, diagnose
from torchgate.model.results import LISTING, Key, Outcome, Results, Status, SuiteResult
from torchgate.model.verdict import judge, plural, regressions, short, some

LONGEST_REASON = 240
MOST_REASONS = 20  # for skipped tests
SMOKE = "Smoke checks of the installed module"
WARNINGS = "Warnings"
FOR_KERNELS = "Next step: rebuild with another compiler or other flags, and attach the reproducer to a bug report."
FOR_PACKAGES = "Next step: install the package for the tests. In an easyconfig, add it to builddependencies."
T = TypeVar("T")


class Item(NamedTuple):
    line: str
    details: Sequence[str] = ()
    command: str = ""
    name: str = ""  # stands for the line where there is little room


class Section(NamedTuple):
    title: str
    items: Sequence[Item]
    leading: int | None = None  # so many items are meant for the summary; None stands for all
    head_start: int = 0  # in turns, when the sections take turns at placing their items in the summary
    advice: str = ""

    @property
    def lead(self) -> Sequence[Item]:
        return self.items[: self.leading]


def find(results: Results) -> list[Section]:
    """Those that are not empty, with the most important first."""
    groups = causes.group(results)
    kernels = one_of_each_first([each for each in groups if each.reproducer], lambda each: each.operator)
    explained = {(suite.key, test) for cause in kernels for suite, test in cause.tests}
    mismatches = [each for each in groups if each.operator and not each.reproducer]
    others = [each for each in groups if not each.operator and not each.package]
    others.sort(key=lambda each: not each.advice)
    suites = sorted(results.without_unrun().suites.values(), key=lambda suite: (-suite.failed, suite.label))
    failures = [outcome for outcome in wording.NOUNS if outcome is not Outcome.NOT_RUN]
    sections = [
        Section("Faulty kernels", [_kernel(results, each) for each in kernels], head_start=4, advice=FOR_KERNELS),
        Section("Missing Python packages", _packages(results, groups), head_start=3, advice=FOR_PACKAGES),
        Section(
            "Wrong results", [_miss(results, each) for each in mismatches if each.kind is Kind.WRONG], head_start=1
        ),
        smoke_checks(results),
        _broken_suites(results),
        Section(WARNINGS, _plain(judge(results).warnings), head_start=2),
        Section("Tests of the baseline that no longer ran", _plain(wording.losses(results))),
        Section("Regressions, which pass in the baseline or on the reference", _plain(regressions(results))),
        Section("Why the count is not exact", _plain(results.inexact)),
        Section("Causes", [_cause(results, each) for each in others], head_start=1),
        Section("Near misses", [_miss(results, each) for each in mismatches if each.kind is Kind.NEAR], head_start=-1),
        Section("Failing suites", [Item(_failing(suite)) for suite in suites if suite.failed], leading=0),
        Section("Failing tests", _tests(results, suites, failures, explained), leading=0),
        Section("Flaky tests, which passed when retried", _tests(results, suites, [Outcome.FLAKY], explained), 0),
        Section("Not tested", _plain(_not_tested(results)), leading=5, head_start=2),
        Section("Sample", _plain(wording.coverage(results)), leading=0),
        _notes(results.notes),
    ]
    return [section for section in sections if section.items]


def smoke_checks(results: Results) -> Section:
    checks = smoke.noteworthy(results.smoke)
    troubles = sum(check["state"] != smoke.PASSED for check in checks)
    return Section(SMOKE, [Item(wording.smoke_line(check)) for check in checks], leading=troubles, head_start=1)


def _notes(notes: Sequence[str]) -> Section:
    """Shipped rules that fit no test of this tree are no concern of a site's, so they come last."""
    minor = [note for note in notes if "matched nothing (catalogue" in note]
    others = [note for note in notes if note not in minor]
    return Section("Notes", _plain(others + minor), leading=len(others), head_start=-3)


def _plain(lines: Sequence[str]) -> list[Item]:
    return [Item(line) for line in lines]


def one_of_each_first(things: Sequence[T], kind: Callable[[T], str]) -> list[T]:
    """So that many things of one kind cannot push another kind out of the summary."""
    seen: Counter[str] = Counter()
    turns = []
    for thing in things:
        turns.append((seen[kind(thing)], thing))
        seen[kind(thing)] += 1
    return [thing for _, thing in sorted(turns, key=lambda turn: turn[0])]


def _with_example(results: Results, line: str, details: Sequence[str], suite: SuiteResult, test: str) -> Item:
    """The command names the example. Without a command, a detail does."""
    command = commands.rerun(results, suite, test)
    example = "" if command else f"such as {suite.label} {short(test)}".removesuffix(f" {LISTING}")
    return Item(line, list(filter(None, [*details, example])), command)


def _kernel(results: Results, cause: causes.Group) -> Item:
    return _with_example(results, f"{cause.line} ({cause.reproducer})", [wording.consequences(cause)], *cause.example)


def _packages(results: Results, groups: Sequence[causes.Group]) -> list[Item]:
    users: dict[str, list[tuple[SuiteResult, str]]] = defaultdict(list)
    for suite in results.suites.values():
        if suite.status is Status.BROKEN and (package := causes.missing_package(suite.reason)):
            users[package].append((suite, LISTING))
    for cause in groups:
        if cause.package:
            users[cause.package] += cause.tests
    items = []
    for package, tests in users.items():
        broken = sum(test == LISTING for _, test in tests)
        numbers = {"broken suite": broken, "failed test": len(tests) - broken}
        counts = " and ".join(plural(number, noun) for noun, number in numbers.items() if number)
        items.append(_with_example(results, f"{package} is missing: {counts}", [], *tests[0]))
    return items


def _broken_suites(results: Results) -> Section:
    """Those that lack a package come last, since the section on packages stands for them."""
    suites = [suite for suite in results.suites.values() if suite.status is Status.BROKEN]
    lacking = {suite.key for suite in suites if causes.missing_package(suite.reason)}
    items = []
    for suite in sorted(suites, key=lambda suite: (suite.key in lacking, suite.label)):
        log = f" ({suite.log})" if suite.log else ""
        line = f"{suite.label}: {wording.why_broken(suite)}{log}{wording.on_reference(suite, LISTING)}"
        items.append(Item(line, command=commands.rerun(results, suite)))
    return Section("Broken suites", items, leading=len(suites) - len(lacking), head_start=1)


def _miss(results: Results, cause: causes.Group) -> Item:
    line = f"{cause.line}: {plural(cause.size, 'test')}; at worst {cause.worst}"
    return _with_example(results, line, [wording.evidence(cause)], *cause.example)


def _cause(results: Results, cause: causes.Group) -> Item:
    line = f"{plural(cause.size, 'test')} in {plural(len(cause.suites), 'suite')}: {cause.line}"
    advice = [f"{cause.name}: {cause.advice}"] if cause.name else []
    marks = {wording.on_reference(suite, test) for suite, test in cause.tests}
    mark = marks.pop() if len(marks) == 1 else ""
    return _with_example(results, line + mark, advice, *cause.example)


def _failing(suite: SuiteResult) -> str:
    own_limit = "" if suite.max_failed is None else f", own limit {suite.max_failed}"
    log = f"; {suite.log}" if suite.log else ""
    return f"{suite.label}: {wording.failures_of(suite)} (out of {suite.total}{own_limit}{log})"


def _tests(
    results: Results, suites: Sequence[SuiteResult], outcomes: Sequence[Outcome], explained: Collection[tuple[Key, str]]
) -> list[Item]:
    """Wrong results come first. Those that a faulty kernel explains are only counted beneath it."""
    tests = [(suite, *item) for suite in suites for item in suite.tests.items() if item[1].outcome in outcomes]
    items = []
    for suite, test, result in sorted(tests, key=lambda each: diagnose(*each[1:]).kind is not Kind.WRONG):
        if (suite.key, test) not in explained:
            name, why = f"{suite.label} {short(test)}", causes.summary(test, result)[:LONGEST_REASON]
            line = f"{name}: {result.outcome.value}: {why}{wording.on_reference(suite, test)}"
            items.append(Item(line, command=commands.rerun(results, suite, test), name=name))
    return items


def not_chosen(results: Results) -> list[str]:
    """The tests that a budget or a filter has left out."""
    sample, selection, lines = results.sample, results.selection, []
    if sample:
        lines.append(f"about {plural(sample['of'] - sample['tests'], 'test')}: not in the sample")
    if sample and sample.get("cut_off"):
        lines.append(f"cut off by the end of the budget: {some(list(sample['cut_off']))}")
    if any(selection.tests):
        lines.append(f"tests that do not match {some(selection.tests)}")
    if selection.filter:
        lines.append(f"whatever these arguments leave out: {short(selection.filter)}")
    return lines


def _not_tested(results: Results) -> list[str]:
    """What the choice of tests or an interruption has left out comes before what was skipped."""
    reasons = one_of_each_first(untested.reasons(results, MOST_REASONS), lambda each: each.noun)
    reasons.sort(key=lambda each: each.noun not in ("test", "suite"))
    return not_chosen(results) + [f"{plural(each.number, each.noun)}: {each.reason}" for each in reasons]
