"""All that can happen in a run. Results are built by applying these in order, and in no other way. Pure.

The names of the classes and their fields are those of the journal's records.
"""

from __future__ import annotations

import sys
from dataclasses import dataclass, field, replace
from typing import Optional

from torchgate.model import retries
from torchgate.model.results import (
    EXIT,
    LISTING,
    UNRUN,
    Baseline,
    Cause,
    Evidence,
    Fingerprint,
    Key,
    Limits,
    Origin,
    Outcome,
    Result,
    Results,
    Sample,
    Selection,
    SmokeCheck,
    Span,
    State,
    Status,
    SuiteResult,
)

TYPES: dict[str, type[Event]] = {}


class Impossible(ValueError):
    """An event that makes no sense after those before it."""


class Event:
    def __init_subclass__(cls) -> None:
        TYPES[cls.__name__] = cls

    def apply(self, results: Results) -> None:
        raise NotImplementedError


@dataclass
class Began(Event):
    """Also when a run is resumed."""

    origin: Origin
    limits: Limits
    selection: Selection
    seconds: float = 0.0  # so far
    sample: Optional[Sample] = None
    missing: list[str] = field(default_factory=list)
    gpu_error: str = ""

    def apply(self, results: Results) -> None:
        results.origin = self.origin
        results.limits = self.limits
        results.selection = self.selection
        results.seconds = self.seconds
        results.sample = self.sample
        results.missing = self.missing
        results.gpu_error = self.gpu_error
        results.state = State.KILLED
        results.baseline = None
        results.smoke = []
        results.reused = None
        results.notes = []


@dataclass
class Ended(Event):
    seconds: float
    reason: str = ""  # if it was stopped
    sample: Optional[Sample] = None

    def apply(self, results: Results) -> None:
        results.seconds = self.seconds
        results.sample = self.sample
        results.end(self.reason)


@dataclass
class Reused(Event):
    tests: int  # whose results from an earlier run still hold

    def apply(self, results: Results) -> None:
        results.reused = self.tests


@dataclass
class Fingerprinted(Event):
    fingerprint: Fingerprint

    def apply(self, results: Results) -> None:
        results.fingerprint = self.fingerprint


@dataclass
class Wrote(Event):
    files: dict[str, str]

    def apply(self, results: Results) -> None:
        results.fingerprint = replace(results.fingerprint, written=self.files)


@dataclass
class Loaded(Event):
    paths: dict[str, str]

    def apply(self, results: Results) -> None:
        results.fingerprint.loaded.update(self.paths)


@dataclass
class Noted(Event):
    text: str

    def apply(self, results: Results) -> None:
        results.notes.append(self.text)


@dataclass
class CountedFromOutput(Event):
    doubts: list[str]

    def apply(self, results: Results) -> None:
        results.inexact = self.doubts


@dataclass
class ComparedWithBaseline(Event):
    baseline: Baseline

    def apply(self, results: Results) -> None:
        results.baseline = self.baseline


@dataclass
class SmokeChecked(Event):
    checks: list[SmokeCheck]

    def apply(self, results: Results) -> None:
        results.smoke = self.checks


@dataclass
class ReferenceNamed(Event):
    version: str  # empty if there is none any more
    has_other_libraries: bool = False

    def apply(self, results: Results) -> None:
        results.reference = self.version
        results.reference_has_other_libraries = self.has_other_libraries


@dataclass
class Replaced(Event):
    """All the variants of a suite: by those that another node has run, or by none if they are out of date."""

    name: str
    variants: list[SuiteResult] = field(default_factory=list)

    def apply(self, results: Results) -> None:
        for key in [key for key in results.suites if key[0] == self.name]:
            del results.suites[key]
        results.suites.update({suite.key: suite for suite in self.variants})


@dataclass
class Registered(Event):
    """A suite is to run. What it has so far stays."""

    suite: Key
    log: Optional[str]
    max_failed: Optional[int] = None
    env: dict[str, str] = field(default_factory=dict)
    topic: str = ""

    def apply(self, results: Results) -> None:
        suite = results.suites.setdefault(self.suite, SuiteResult(*self.suite))
        suite.log = self.log
        suite.max_failed = self.max_failed
        suite.env = self.env
        suite.topic = self.topic


@dataclass
class Dropped(Event):
    """The entry of a handler that has ended well."""

    suite: Key

    def apply(self, results: Results) -> None:
        if results.suites[self.suite].tests:
            raise Impossible("a suite that has tests is dropped")
        del results.suites[self.suite]


@dataclass
class OfSuite(Event):
    suite: Key

    def apply(self, results: Results) -> None:
        self.change(results.suites[self.suite])

    def change(self, suite: SuiteResult) -> None:
        raise NotImplementedError


@dataclass
class Listed(OfSuite):
    tests: list[str]
    unchosen: int = 0
    part: str = ""  # if it is split over nodes: a digest that all parts have in common

    def change(self, suite: SuiteResult) -> None:
        _refuse_if_broken(suite)
        suite.tests = dict.fromkeys(self.tests, UNRUN) | suite.tests
        suite.status, suite.reason = Status.RAN, ""
        suite.unchosen = self.unchosen
        suite.is_partial |= bool(self.unchosen)
        if self.part:
            suite.parts = [self.part]


@dataclass
class Declined(OfSuite):
    reason: str

    def change(self, suite: SuiteResult) -> None:
        _refuse_if_broken(suite)
        suite.status, suite.reason = Status.DECLINED, self.reason


@dataclass
class Broke(OfSuite):
    reason: str

    def change(self, suite: SuiteResult) -> None:
        suite.status, suite.reason = Status.BROKEN, self.reason


@dataclass
class NotChosen(OfSuite):
    """A sample leaves out the whole suite."""

    reason: str
    tests: int  # an estimate

    def change(self, suite: SuiteResult) -> None:
        if suite.status is not Status.UNLISTED or suite.forgotten:
            raise Impossible("a suite that has results is left out")
        suite.status, suite.reason = Status.EXCLUDED, self.reason
        suite.log = None
        suite.unchosen = self.tests
        suite.is_partial = suite.done = True


@dataclass
class LeftOut(OfSuite):
    """A sample leaves out tests that were listed."""

    tests: list[str]

    def change(self, suite: SuiteResult) -> None:
        if any(suite.tests[test].attempts for test in self.tests):
            raise Impossible("a test that has a result is left out")
        for test in self.tests:
            del suite.tests[test]
        suite.unchosen += len(self.tests)
        suite.is_partial = True


@dataclass
class CutOff(OfSuite):
    """The time for a sample ended during a test, a listing or an exit."""

    test: str
    seconds: float

    def change(self, suite: SuiteResult) -> None:
        suite.cut_off[self.test] = self.seconds


@dataclass
class Attempted(Event):
    suite: Key
    test: str
    outcome: Outcome
    seconds: float = 0.0
    text: str = ""
    cause: Optional[Cause] = None
    case: str = ""
    by_rule: bool = False
    is_decisive: bool = True  # or else, like a pass that was no fair repeat, it leaves the outcome as it is

    def apply(self, results: Results) -> None:
        tests = results.suites[self.suite].tests
        if not self.is_decisive:
            return
        text, node = sys.intern(self.text), results.origin.node
        attempt = Result(self.outcome, self.seconds, text, 0, node, self.cause, self.case, by_rule=self.by_rule)
        tests[self.test] = retries.after(tests.get(self.test, UNRUN), attempt)


@dataclass
class Overruled(OfSuite):
    """A rule that is newer than the result makes it a skip or an xfail."""

    test: str
    outcome: Outcome
    text: str

    def change(self, suite: SuiteResult) -> None:
        old = suite.tests[self.test]
        new = Result(self.outcome, old.seconds, self.text, attempts=1, node=old.node, settled=old.settled, by_rule=True)
        suite.tests[self.test] = new


@dataclass
class Settled(OfSuite):
    """The process of these first attempts has exited cleanly."""

    tests: list[str]

    def change(self, suite: SuiteResult) -> None:
        for test in self.tests:
            suite.tests[test] = suite.tests[test]._replace(settled=True)


@dataclass
class RetriesEnded(OfSuite):
    tests: list[str]

    def change(self, suite: SuiteResult) -> None:
        _set_final(suite, self.tests, True)


@dataclass
class Examined(OfSuite):
    """A wrong result has run under other conditions."""

    test: str
    evidence: Evidence

    def change(self, suite: SuiteResult) -> None:
        suite.tests[self.test] = suite.tests[self.test]._replace(evidence=self.evidence)


@dataclass
class Traced(OfSuite):
    test: str
    kernels: list[str]

    def change(self, suite: SuiteResult) -> None:
        suite.kernels[self.test] = self.kernels


@dataclass
class TriedOnReference(OfSuite):
    outcomes: dict[str, Outcome]

    def change(self, suite: SuiteResult) -> None:
        suite.reference = self.outcomes


@dataclass
class ProcessEnded(OfSuite):
    span: Span

    def change(self, suite: SuiteResult) -> None:
        suite.spans.append(self.span)


@dataclass
class Finished(OfSuite):
    is_partial: bool = False

    def change(self, suite: SuiteResult) -> None:
        if suite.status is Status.UNLISTED:
            raise Impossible("a suite is finished before it is listed")
        _set_final(suite, [test for test, result in suite.failures().items() if result.attempts], True)
        suite.done = True
        suite.is_partial = self.is_partial
        if suite.status is not Status.BROKEN:
            suite.forgotten = []


@dataclass
class Reopened(OfSuite):
    with_retries: bool = False  # whether its failures get more of them

    def change(self, suite: SuiteResult) -> None:
        suite.done = False
        suite.cut_off = {}
        if self.with_retries:
            _set_final(suite, list(suite.failures()), False)


@dataclass
class TestForgotten(OfSuite):
    test: str

    def change(self, suite: SuiteResult) -> None:
        if suite.tests[self.test].has_failed and suite.tests[self.test].attempts:
            suite.forgotten.append(self.test)
        suite.tests[self.test] = UNRUN


@dataclass
class SuiteForgotten(Event):
    """The only way back for a broken suite. What had failed stays known, so that no sample can leave it out."""

    suite: Key

    def apply(self, results: Results) -> None:
        old = results.suites[self.suite]
        failed = [test for test, result in old.tests.items() if result.attempts and result.has_failed]
        if old.status is Status.BROKEN:
            failed.append(EXIT if old.tests else LISTING)
        forgotten = sorted({*old.forgotten, *failed})
        results.suites[self.suite] = SuiteResult(*self.suite, log=old.log, env=old.env, forgotten=forgotten)


def _refuse_if_broken(suite: SuiteResult) -> None:
    if suite.status is Status.BROKEN:
        raise Impossible("a broken suite is listed again without being forgotten")


def _set_final(suite: SuiteResult, tests: list[str], is_final: bool) -> None:
    for test in tests:
        suite.tests[test] = suite.tests[test]._replace(is_final=is_final)
