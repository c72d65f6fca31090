"""Is it the build or the test? Runs a build's failures on another PyTorch, such as the official wheel."""

from __future__ import annotations

from dataclasses import replace

from torchgate.config.request import Request
from torchgate.config.rules.model import Layer, Override
from torchgate.model import events, wrong
from torchgate.model.results import EXIT, LISTING, Outcome, Results, Status, SuiteResult
from torchgate.store.journal import Journal
from torchgate.worker.contents import without_this_torch


def request_for(request: Request, python: str, results: Results) -> Request | None:
    asked = [(record.name, tests) for record in results.suites.values() if (tests := _in_question(record))]
    if not asked:
        return None
    suites, tests = sorted({name for name, _ in asked}), sorted({test for _, tests in asked for test in tests})
    anything = Override(Layer.COMMAND_LINE, "reference", {"expect": (), "budget": None})  # it promised nothing
    configuration = replace(request.configuration, overrides=[*request.configuration.overrides, anything])
    other = replace(request, python=python, environ=without_this_torch(request.environ), configuration=configuration)
    return replace(other, assumed={}, promises=None, suites=suites, tests=tests)


def unmark(journal: Journal) -> None:
    """Before a resume, the reference may have been another."""
    for record in journal.results.suites.values():
        if record.reference:
            journal.add(events.TriedOnReference(record.key, {}))
    journal.add(events.ReferenceNamed(""))


def mark(journal: Journal, theirs: Results) -> None:
    for key, record in journal.results.suites.items():
        if (tests := _in_question(record)) and (other := theirs.suites.get(key)):
            outcomes = {name: result.outcome for name, result in other.tests.items()}
            outcomes[LISTING] = Outcome.ERROR if other.status is Status.BROKEN else Outcome.PASSED
            journal.add(events.TriedOnReference(key, {test: outcomes[test] for test in tests if test in outcomes}))
    if theirs.fingerprint.build == journal.results.fingerprint.build:
        journal.note("the reference has the same torch as the tested Python")
    has_other_libraries = wrong.have_other_libraries(journal.results.origin.facts, theirs.origin.facts)
    journal.add(events.ReferenceNamed(theirs.origin.facts.get("pytorch") or "another Python", has_other_libraries))


def _in_question(record: SuiteResult) -> list[str]:
    if not record.done:
        return []
    tests = [name for name, result in record.failures().items() if name != EXIT and result.outcome != Outcome.NOT_RUN]
    return [*tests, LISTING] if record.status is Status.BROKEN else tests
