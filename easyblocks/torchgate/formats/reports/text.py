"""The summary for a terminal or a log: the reason first, then only what someone would act on."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence

from torchgate.formats.reports import commands, wording
from torchgate.model import causes, smoke
from torchgate.model.failures import Kind, diagnose
from torchgate.model.results import LISTING, Key, Outcome, Results, SmokeCheck, Status, SuiteResult
from torchgate.model.verdict import judge, plural, regressions, short

MOST_LINES, BRIEF_LINES, MOST_CAUSES = 100, 20, 10  # in each list; the JSON report has the rest
LONGEST_REASON = 240
SMOKE = "Smoke checks of the installed module"
Explained = Collection[tuple[Key, str]]  # the tests that are folded beneath a faulty kernel


def render(results: Results, brief: bool = False) -> Iterator[str]:
    return (wording.printable(line) + "\n" for line in _lines(results, brief))


def smoke_checks(checks: Sequence[SmokeCheck]) -> Iterator[str]:
    """All of them, by themselves."""
    yield from (wording.printable(wording.smoke_line(check)) + "\n" for check in checks)
    yield f"torchgate: smoke checks {smoke.word(checks)}: {wording.smoke_counts(checks)}\n"


def _lines(results: Results, brief: bool) -> Iterator[str]:
    verdict, most = judge(results), BRIEF_LINES if brief else MOST_LINES
    suites = sorted(results.suites.values(), key=lambda suite: suite.label)
    failures = [kind for kind in wording.NOUNS if kind is not Outcome.NOT_RUN]
    yield from [f"{verdict.word.upper()}: {reason}" for reason in verdict.reasons][:most] or ["ACCEPTED"]
    yield wording.counts(results, verdict)
    yield from wording.comparisons(results, verdict)
    groups = causes.group(results)
    kernels, others = [each for each in groups if each.reproducer], [each for each in groups if not each.reproducer]
    explained = {(suite.key, test) for cause in kernels for suite, test in cause.tests}
    yield from section("Faulty kernels", [line for cause in kernels for line in _kernel(results, cause)], 3 * most)
    yield from section("Wrong results", [_miss(cause) for cause in others if cause.kind is Kind.WRONG], most)
    if verdict.warnings and any(cause.kind is Kind.WRONG for cause in groups):
        yield ""
    yield from (f"WARNING: {warning}" for warning in verdict.warnings[:most])
    checks = list(map(wording.smoke_line, smoke.noteworthy(results.smoke)))
    yield from section(SMOKE, [wording.smoke_counts(results.smoke), *checks] if results.smoke else [], MOST_LINES)
    yield from section("Sample", wording.coverage(results), most)
    yield from section("Tests of the baseline that no longer ran", wording.losses(results), min(most, BRIEF_LINES))
    yield from section("Regressions, which pass in the baseline or on the reference", regressions(results), most)
    yield from section("Why the count is not exact", results.inexact, most)
    yield from section("Broken suites", [_broken(suite) for suite in suites if suite.status is Status.BROKEN], most)
    yield from section("Failing suites", [_failing(suite) for suite in suites if suite.failed], most)
    yield from section("Causes", [_cause(cause) for cause in groups if not cause.operator], MOST_CAUSES)
    yield from section("Near misses", [_miss(cause) for cause in groups if cause.kind is Kind.NEAR], MOST_CAUSES)
    yield from section("Failing tests", _tests(suites, failures, explained), most)
    flaky = _tests(suites, [Outcome.FLAKY], explained)
    yield from section("Flaky tests, which passed when retried", flaky, most if brief else len(flaky))
    yield from section("Not tested", wording.not_tested(results), most)
    yield from section("Notes", results.notes, most)
    yield from section("To repeat a failure", _commands(results, suites, kernels, explained), most)
    yield ""
    yield f"torchgate: {verdict.word}: {wording.against_limit(results, verdict)}"


def section(title: str, lines: list[str], most: int) -> Iterator[str]:
    if lines:
        yield from ("", f"{title}:")
        yield from (f"  {line}" for line in lines[:most])
    if len(lines) > most:
        yield f"  ... and {len(lines) - most} more, in the JSON report"


def _broken(suite: SuiteResult) -> str:
    log = f" ({suite.log})" if suite.log else ""
    return f"{suite.label}: {wording.why_broken(suite)}{log}{wording.on_reference(suite, LISTING)}"


def _failing(suite: SuiteResult) -> str:
    own_limit = "" if suite.max_failed is None else f", own limit {suite.max_failed}"
    log = f"; {suite.log}" if suite.log else ""
    return f"{suite.label}: {wording.failures_of(suite)} (out of {suite.total}{own_limit}{log})"


def _cause(cause: causes.Group) -> str:
    suite, test = cause.example
    advice = f" [{cause.name}: {cause.advice}]" if cause.name else ""
    where = f"{plural(cause.size, 'test')} in {plural(len(cause.suites), 'suite')}, such as {suite.label} {short(test)}"
    return f"{where}: {cause.line}{advice}"


def _kernel(results: Results, cause: causes.Group) -> Iterator[str]:
    yield cause.line
    if consequences := wording.consequences(cause):
        yield f"  {consequences}"
    if results.origin.folder:
        yield f"  reproducer: {results.origin.folder}/{cause.reproducer}"


def _commands(
    results: Results, suites: list[SuiteResult], kernels: list[causes.Group], explained: Explained
) -> list[str]:
    """One for each faulty kernel stands for all that fails through it."""
    examples = [commands.rerun(results, *cause.example) for cause in kernels]
    return [*filter(None, dict.fromkeys(examples)), *commands.for_all(results, suites, explained)]


def _miss(cause: causes.Group) -> str:
    suite, test = cause.example
    size = f"{cause.line}: {plural(cause.size, 'test')}; at worst {cause.worst} ({suite.label} {short(test)})"
    return "; ".join(filter(None, [size, wording.evidence(cause)]))


def _tests(suites: Iterable[SuiteResult], outcomes: Sequence[Outcome], explained: Explained) -> list[str]:
    """Wrong results first."""
    tests = [(suite, *item) for suite in suites for item in suite.tests.items() if item[1].outcome in outcomes]
    tests = [(suite, name, result) for suite, name, result in tests if (suite.key, name) not in explained]
    return [
        f"{suite.label} {short(name)}: {result.outcome.value}: {causes.summary(name, result)[:LONGEST_REASON]}"
        + wording.on_reference(suite, name)
        for suite, name, result in sorted(tests, key=lambda test: diagnose(*test[1:]).kind is not Kind.WRONG)
    ]
