"""Takes over a suite's unittest run."""

from __future__ import annotations

import functools
import unittest
from collections.abc import Iterator
from typing import Any

from .session import Session, Test

OUTCOMES = {"failures": "failed", "errors": "error", "expectedFailures": "xfailed", "skipped": "skipped"}
_real_run, _real_runner = unittest.TestSuite.run, unittest.TextTestRunner.run
_finished: list[_Batch] = []


def hook(session: Session) -> None:
    """Every unittest runner ends up in TestSuite.run, with the tests that the suite's own main block chose."""

    def first_run(suite: unittest.TestSuite, result: Any, debug: bool = False) -> Any:
        if session.listed:
            session.give_up("the suite starts a second test run, whose tests were not listed")
        tests = [_describe(test, session) for test in _flatten(suite, session)]
        chosen = session.offer(tests)
        unhook()  # a test may run suites of its own
        (batch := _Batch(session, chosen, result)).run_all()
        _finished.append(batch)
        hook(session)
        return result

    def run_and_forget(runner: unittest.TextTestRunner, test: Any) -> Any:
        result = _real_runner(runner, test)
        forget_failures()
        return result

    unittest.TestSuite.run = first_run  # type: ignore[method-assign,assignment]
    unittest.TextTestRunner.run = run_and_forget  # type: ignore[method-assign,assignment]


def forget_failures() -> bool:
    """They have been reported. Without them, an exit code other than 0 is news. Returns whether they were all."""
    return bool(_finished) and _finished.pop().forget()


def unhook() -> None:
    unittest.TestSuite.run = _real_run  # type: ignore[method-assign]


def _flatten(suite: Any, session: Session) -> Iterator[Any]:
    for member in suite:
        if not isinstance(member, unittest.BaseTestSuite):
            yield member
        elif type(member).run in (unittest.TestSuite.run, unittest.BaseTestSuite.run):
            yield from _flatten(member, session)
        else:
            session.give_up(f"{type(member).__name__} runs its tests in a way of its own, which cannot be followed")


def _describe(test: Any, session: Session) -> Test:
    cls = type(test)
    if cls.__name__ == "_FailedTest":  # unittest's stand-in for a module that it could not load
        session.give_up(str(test._exception))
    method = getattr(test, "_testMethodName", "runTest")
    marks = [*getattr(cls, "pytestmark", []), *getattr(getattr(cls, method, None), "pytestmark", [])]
    name = test.id() if method == "runTest" else method
    return Test(f"{cls.__name__}.{name}", test, cls, any(mark.name == "serial" for mark in marks))


class _Batch(unittest.TestSuite):
    """Gives each test the fixtures before it and the teardowns after it, as pytest does.

    Outcomes are read from the result's lists rather than its callbacks, since PyTorch also writes there directly.
    """

    _cleanup = False

    def __init__(self, session: Session, tests: Iterator[Any], result: Any) -> None:
        super().__init__()
        self._session, self._chosen, self._result = session, tests, result
        self._read = dict.fromkeys([*OUTCOMES, "unexpectedSuccesses"], 0)
        self._count = result.testsRun
        self._next: Any = None
        self._running = False
        self._blocker: list[tuple[str, str]] = []

    def run_all(self) -> None:
        self._result.failfast = False
        for name in ("addError", "addFailure", "addSubTest") if self._session.batch.debug else ():
            setattr(self._result, name, functools.partial(self._debug, getattr(self._result, name)))
        self.run(self._result)
        self._turn()

    def _debug(self, add: Any, *args: Any) -> None:
        self._session.debug(args[-1] and args[-1][1])
        add(*args)

    def forget(self) -> bool:
        failed = not self._result.wasSuccessful()
        for name in ("failures", "errors", "unexpectedSuccesses"):
            setattr(self._result, name, getattr(self._result, name)[self._read[name] :])
        return failed and self._result.wasSuccessful()

    def __iter__(self) -> Iterator[Any]:
        for self._next in self._chosen:  # noqa: B020 - _turn() starts it, once the test before is torn down
            yield self._next
            self._collect()
            if self._result.shouldStop or self._session.stopped:
                break
        self._next = None

    def _tearDownPreviousClass(self, test: Any, result: Any) -> None:
        super()._tearDownPreviousClass(test, result)  # type: ignore[misc]
        if test is not None and type(test).__module__ == getattr(result._previousTestClass, "__module__", None):
            self._turn()

    def _handleModuleTearDown(self, result: Any) -> None:
        super()._handleModuleTearDown(result)  # type: ignore[misc]
        self._turn()

    def _turn(self) -> None:
        """End one test and start the next."""
        if self._running:
            self._collect()
            ran = self._result.testsRun > self._count
            for outcome, message in [("passed", "")] if ran else self._blocker:
                self._session.note(outcome, message, left_early=outcome == "skipped")
            self._blocker = [] if ran else self._blocker
            self._session.end()
        self._count = self._result.testsRun
        self._running = self._next is not None
        if self._running:
            self._session.start()

    def _collect(self) -> None:
        for name, outcome in OUTCOMES.items():
            for source, message in self._news(name):
                kind = type(source).__name__
                fixture = source.description if kind == "_ErrorHolder" else ""
                if fixture.startswith("setUp"):
                    self._blocker = [(outcome, str(message))]  # unittest passes over its other tests in silence
                if (kind, outcome) == ("_SubTest", "skipped"):
                    self._session.skipped_subtests += 1
                else:
                    cause = "teardown" if fixture.startswith("tearDown") else "test"
                    self._session.note(outcome, "" if outcome == "xfailed" else str(message), cause, name == "skipped")
        if self._news("unexpectedSuccesses"):
            self._session.note("failed", "Unexpected success")

    def _news(self, name: str) -> list[Any]:
        news: list[Any] = getattr(self._result, name)[self._read[name] :]
        self._read[name] += len(news)
        return news
