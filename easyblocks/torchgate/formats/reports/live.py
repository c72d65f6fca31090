"""How far a run is, and what has failed so far. The progress lines and torchgate status both take it from here."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from torchgate.formats.reports import wording
from torchgate.formats.reports.sections import LONGEST_REASON
from torchgate.model import causes
from torchgate.model.results import LISTING, UNRUN, Outcome, Result, Results, Status, SuiteResult
from torchgate.model.verdict import short


class Failure(NamedTuple):
    """A test that has failed at least once, or a broken suite."""

    suite: SuiteResult
    test: str
    result: Result
    is_final: bool = True

    @property
    def state(self) -> str:
        if self.test == LISTING:
            return "broken"
        return self.result.outcome.value if self.is_final else f"{self.result.outcome.value}, retries not finished"

    def __str__(self) -> str:
        if self.test == LISTING:
            return f"{self.suite.label}: {self.state}: {wording.why_broken(self.suite)}"
        is_flaky = self.result.outcome is Outcome.FLAKY
        why = "it passed on a retry" if is_flaky else causes.summary(self.test, self.result)[:LONGEST_REASON]
        return f"{self.suite.label} {short(self.test)}: {self.state}: {why}"


class Counts(NamedTuple):
    suites: int  # without the excluded ones
    finished: int  # suites
    tests: int  # that have a result
    failing: int  # tests


def count(results: Results) -> Counts:
    suites = [suite for suite in results.suites.values() if suite.status is not Status.EXCLUDED]
    names = {suite.name for suite in suites}.union(results.unlisted)
    unfinished = {suite.name for suite in suites if not suite.done}.union(results.unlisted)
    if not results.selection.wanted and not results.interrupted:  # a test command that ran as it was written
        unfinished = set()
    tests = sum(suite.total - list(suite.tests.values()).count(UNRUN) for suite in suites)
    failing = sum(suite.unnamed_failures + sum(its != UNRUN for its in suite.failures().values()) for suite in suites)
    return Counts(len(names), len(names - unfinished), tests, failing)


def failures(results: Results, is_going: bool) -> Iterator[Failure]:
    """Also the flaky tests."""
    may_retry = is_going and results.fingerprint.retries > 0
    harmless = (Outcome.PASSED, Outcome.SKIPPED, Outcome.XFAILED)
    for suite in results.suites.values():
        if suite.status is Status.BROKEN:
            yield Failure(suite, LISTING, Result(Outcome.ERROR))
        for test, result in suite.tests.items():
            if result.outcome not in harmless and result != UNRUN:
                yield Failure(suite, test, result, not (may_retry and result.awaits_retry))
