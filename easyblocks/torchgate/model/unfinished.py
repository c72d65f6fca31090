"""How a run that has not come to its end is shown, and what is already certain of it. Pure."""

from __future__ import annotations

from dataclasses import replace

from torchgate.model import untested
from torchgate.model.results import Outcome, Results, State, Status, SuiteResult


def shown(results: Results, state: State | None = None) -> Results:
    """A journal counts all that has no result against the build. A report tells that apart from what went wrong.

    The state replaces that of the journal.
    """
    results = replace(results, state=state or results.state)
    unlisted = sorted({suite.name for suite in results.suites.values() if suite.status is Status.UNLISTED})
    suites = {key: suite for key, suite in results.suites.items() if suite.status is not Status.UNLISTED}
    waiting = 0
    for key, suite in suites.items():
        if results.is_going and not suite.done:
            suites[key] = _so_far(suite)
            waiting += len(suite.tests) - len(suites[key].tests)
    if results.sample and results.interrupted:
        results.sample = untested.of_sample(results, results.sample["budget"], results.sample["seed"])
    return replace(results, suites=suites, unlisted=unlisted, waiting=waiting)


def beyond_retries(results: Results) -> Results:
    """With only the failures, flaky tests and broken suites that will still be there at the end."""
    suites = {}
    for key, suite in results.suites.items():
        if suite.done:
            suites[key] = suite
        elif final := {test: result for test, result in suite.tests.items() if result.is_final}:
            suites[key] = replace(suite, status=Status.RAN, tests=final, done=True)
    return replace(results, suites=suites)


def _so_far(suite: SuiteResult) -> SuiteResult:
    tests = {test: its for test, its in suite.tests.items() if its.attempts or its.outcome is not Outcome.NOT_RUN}
    return replace(suite, tests=tests)
