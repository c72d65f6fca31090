"""How a run that has not come to its end is shown, and what is already certain of it. Pure."""

from __future__ import annotations

from dataclasses import replace

from torchgate.model import sample
from torchgate.model.results import Outcome, Results, Status, SuiteResult


def shown(results: Results, state: str = "") -> Results:
    """A journal counts all that has no result against the build. A report tells that apart from what went wrong.

    The state replaces the journal's reason for the interruption. Either one keeps the run from being accepted.
    """
    results = replace(results, interrupted=state or results.interrupted)
    if not results.interrupted or (results.unlisted is None and not results.is_going):
        return results
    unlisted = sorted({suite.name for suite in results.suites.values() if _is_unlisted(suite)})
    listed = {key: suite for key, suite in results.suites.items() if not _is_unlisted(suite)}
    suites = {key: suite if suite.done or not results.is_going else _so_far(suite) for key, suite in listed.items()}
    waiting = sum(len(listed[key].tests) - len(suite.tests) for key, suite in suites.items())
    covered = results.sample and sample.summary(results, results.sample["budget"], results.sample["seed"])
    return replace(results, suites=suites, unlisted=unlisted, waiting=waiting, sample=covered)


def beyond_retries(results: Results, may_retry: bool) -> Results:
    """With only the failures, flaky tests and broken suites that will still be there at the end."""
    suites = {
        key: suite if suite.done else replace(_so_far(suite), status=Status.RAN)
        for key, suite in results.suites.items()
        if suite.done or not may_retry
    }
    for suite in (suite for suite in suites.values() if not suite.done):
        suite.tests = suite.failures()
    return replace(results, suites=suites)


def _is_unlisted(suite: SuiteResult) -> bool:
    return not suite.done and (suite.status, suite.reason) == (Status.BROKEN, SuiteResult.reason)


def _so_far(suite: SuiteResult) -> SuiteResult:
    tests = {test: its for test, its in suite.tests.items() if its.attempts or its.outcome is not Outcome.NOT_RUN}
    return replace(suite, tests=tests)
