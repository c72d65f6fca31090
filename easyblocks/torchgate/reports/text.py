"""The summary for a terminal or a log: the reason first, then only what someone would act on."""

from __future__ import annotations

import re
import shlex
from collections import Counter
from collections.abc import Iterator

from torchgate.results import EXIT, Outcome, Results, Status, SuiteResult
from torchgate.verdict import Verdict, judge, plural

MOST_LINES = 100  # in each list; results.json has the rest
NOUNS = {
    Outcome.FAILED: ("failure", "failures"),
    Outcome.ERROR: ("error", "errors"),
    Outcome.CRASHED: ("crash", "crashes"),
    Outcome.TIMEOUT: ("timeout", "timeouts"),
    Outcome.NOT_RUN: ("not run", "not run"),
}
_EXCEPTION = re.compile(r"^(?:E +)?((?:\w+\.)*\w*(?:Error|Exception|Exit|Failed)\b(?::.*|$))", re.MULTILINE)


def render(results: Results) -> Iterator[str]:
    return (printable(line) + "\n" for line in _lines(results, judge(results)))


def printable(text: str) -> str:
    """Control characters, and bytes that were not text, are shown as escapes."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def _lines(results: Results, verdict: Verdict) -> Iterator[str]:
    suites = sorted(results.suites.values(), key=lambda suite: suite.label)
    yield from [f"REJECTED: {reason}" for reason in verdict.reasons] or ["ACCEPTED"]
    yield f"{_counts(results.tally())} (out of {verdict.total})"
    yield from (f"WARNING: {warning}" for warning in verdict.warnings)
    yield from _section("Broken suites", [_broken(suite) for suite in suites if suite.status is Status.BROKEN])
    yield from _section("Failing suites", [_failing(suite) for suite in suites if suite.failed])
    yield from _section("Failing tests", _tests(suites, [kind for kind in NOUNS if kind is not Outcome.NOT_RUN]))
    yield from _section("Flaky tests, which passed when retried", _tests(suites, [Outcome.FLAKY]), most=None)
    yield from _section("Notes", results.notes)
    yield from _section("To repeat a failure", _repeat(results, suites))
    yield ""
    yield _count_line(results, verdict)


def _counts(tally: Counter[Outcome]) -> str:
    shown = [kind for kind in NOUNS if tally[kind] or kind in (Outcome.FAILED, Outcome.ERROR)]
    return ", ".join(plural(tally[kind], *(f"test {noun}" for noun in NOUNS[kind])) for kind in shown).replace(
        "test not run", "not run"
    )


def _count_line(results: Results, verdict: Verdict) -> str:
    tally, statuses = results.tally(), Counter(suite.status for suite in results.suites.values())
    harmless = ", ".join(f"{tally[kind]} {kind.value}" for kind in Outcome if not kind.counts)
    suites = ", ".join(f"{statuses[status]} {status.value}" for status in Status)
    return (
        f"torchgate: {verdict.word}: {verdict.failed} failed tests (out of {verdict.total}), "
        f"limit {results.max_failed_tests}; {harmless}; suites: {suites}; {results.seconds:.0f} s"
    )


def _section(title: str, lines: list[str], most: int | None = MOST_LINES) -> Iterator[str]:
    if lines:
        yield from ("", f"{title}:")
        yield from (f"  {line}" for line in lines[:most])
    if most and len(lines) > most:
        yield f"  ... and {len(lines) - most} more, in results.json"


def _broken(suite: SuiteResult) -> str:
    first, last = suite.reason.partition("\n")[0], _EXCEPTION.findall(suite.reason)[-1:]
    return " ".join([f"{suite.label}: {first[:200]}", *(line[:200] for line in last), f"({suite.log})"])


def _failing(suite: SuiteResult) -> str:
    tally = suite.tally()
    counts = ", ".join(plural(tally[kind], *NOUNS[kind]) for kind in NOUNS if tally[kind])
    own_limit = "" if suite.max_failed is None else f", own limit {suite.max_failed}"
    return f"{suite.label}: {counts} (out of {len(suite.tests)}{own_limit}; {suite.log})"


def _tests(suites: list[SuiteResult], outcomes: list[Outcome]) -> list[str]:
    return [
        f"{suite.label} {name}: {result.outcome.value}: {gist(result.message)}"
        for suite in suites
        for name, result in suite.tests.items()
        if result.outcome in outcomes
    ]


def gist(message: str) -> str:
    """One line of a message: the exception if it is a traceback, and otherwise the first."""
    own_words = message.partition("\nIts output ended with:")[0]
    lines: list[str] = _EXCEPTION.findall(own_words) or own_words.strip().splitlines()[:1] or [""]
    return lines[-1][:160]


def _repeat(results: Results, suites: list[SuiteResult]) -> list[str]:
    for suite in suites if results.repeat else ():
        failing = [name for name, result in suite.tests.items() if result.outcome.counts]
        if failing or suite.status is Status.BROKEN:
            selection = ["--test", failing[0]] if failing and failing[0] != EXIT else []
            return [f"{results.repeat} {shlex.join(['--suite', suite.name, *selection])}"]
    return []
