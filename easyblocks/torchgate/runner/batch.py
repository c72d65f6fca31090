"""Feeds tests to one process that has listed them, and says what became of each."""

from __future__ import annotations

import re
import signal
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Callable

from torchgate.model.results import EXIT, Cause, Outcome, Result
from torchgate.runner.clock import CLOCK, TimeLimit
from torchgate.runner.process import Process, ending, evidence
from torchgate.runner.shards import Shard
from torchgate.worker.protocol import Batch, Broken, Ended, Exit, Failing, Missing, Next, Started

_OUTCOMES, _CAUSES = {each.value: each for each in Outcome}, {each.value: each for each in Cause}  # faster than a call
NO_TESTS_RAN = 5  # unittest's and pytest's exit code when every test was skipped or deselected
MISSING = Result(Outcome.NOT_RUN, message="A new process of the suite did not list this test; its name may vary.")
# Ranks and C++ code report these as text only.
SIGNS = {
    Cause.MEMORY: re.compile(
        r"out of memory|MemoryError|bad_alloc|can't allocate memory"
        # The words of CUDA and HIP, and of their libraries, such as CUBLAS_STATUS_ALLOC_FAILED
        r"|(?-i:ERROR_OUT_OF_MEMORY|ErrorOutOfMemory|status_memory_error)"
        r"|(?-i:_ALLOC(ATION)?_FAILED|StatusAllocFailed|ErrorMemoryAllocation)",
        re.IGNORECASE,
    ),
    Cause.PORT: re.compile("address already in use", re.IGNORECASE),
}


def _never(*_: object) -> bool:
    return False


@dataclass(frozen=True)
class Orders:
    """What becomes of a process's results, and when it is to end."""

    report: Callable[[str, Result, list[str]], None]  # gets each attempt, with the history
    is_full: Callable[[str, str, float], bool] = _never  # given the last test, the next one and the seconds so far
    is_late: Callable[[], bool] = _never  # whether what runs now is to be stopped without a result
    new_interpreter: bool = False
    is_retry: bool = False
    stop_at_failure: bool = False
    debug: bool = False
    trace: Callable[[str, Sequence[str]], None] | None = None  # gets the kernels that each test has called


@dataclass
class BatchRun:
    process: Process
    batch: Batch
    shard: Shard
    suite_time: TimeLimit
    limit: Callable[[str | None], float]  # for a test, or for the time between tests
    orders: Orders
    one_test: bool  # whether each test gets a process of its own

    history: list[str] = field(default_factory=list)  # the tests that it has started
    reported: bool = False
    bad_end: Result | None = None  # a crash or hang outside any test
    ended_well: bool = False  # whether it got through all that it was given, and exited in good order
    was_late: bool = False
    cut_off: tuple[str, float] | None = None  # the test or the exit that was stopped for that, after how many seconds

    _current: str | None = None
    _is_failing: bool = False  # whether the current test is known to have failed
    _sent: deque[str] = field(default_factory=deque)
    _last: str | None = None  # that was sent
    _is_closed: bool = False
    _again: list[str] = field(default_factory=list)  # skipped after a failure, and perhaps only because of it
    _ran_a_test: bool = False
    _suspended: float = 0.0  # the clock's count when the current test started

    @property
    def current(self) -> tuple[str | None, float]:
        """The test that is running, if any, and since when."""
        return self._current, self._since

    async def run(self) -> None:
        """Afterwards the shard holds the tests that have yet to run."""
        self._began = self._since = CLOCK.now()
        self.process.send(self.batch)
        self._feed()
        self._feed()  # one ahead, since a framework needs the next test to know what to tear down
        while await self._step():
            if self.orders.is_late() and not self._is_failing and not self.process.has_events:
                self._cut()
                break
        self.shard.extendleft(reversed([*self._again, *self._sent]))

    def _cut(self) -> None:
        self.was_late = True
        if self._current or not self._sent:
            self.cut_off = self._current or EXIT, round(CLOCK.now() - self._since, 1)
        if self._current:
            self._sent.appendleft(self.history.pop())

    def _feed(self) -> None:
        if self._is_closed:
            return
        if self.shard and not self._is_full():
            self._last = self.shard.popleft()
            self._sent.append(self._last)
            self.process.send(Next(self._last))
        else:
            self._is_closed = True
            self.process.send(Next(None))

    def _is_full(self) -> bool:
        if self._last is None:
            return False
        return self.one_test or self.orders.is_full(self._last, self.shard[0], self._since - self._began)

    async def _step(self) -> bool:
        left = 1.0
        if not (event := self.process.waiting()):
            left = self.suite_time.left
            if not self.batch.tests:  # a runner that takes them all at once keeps their limits itself
                left = min(left, self._since + self.limit(self._current) - CLOCK.now())
            event = await self.process.next(min(left, 1))  # other processes spend the suite's time too
        if isinstance(event, (Started, Missing)) and event.test in self._sent:
            self._taken(event.test, isinstance(event, Started))
        elif isinstance(event, Failing):
            self._is_failing = True
        elif isinstance(event, Ended) and self._current is not None:
            return self._ended(event)
        elif isinstance(event, Exit):
            self._exited(event)
            return False
        elif event:
            reason = event.reason if isinstance(event, Broken) else "Its process reported out of turn."
            self.bad_end = Result(Outcome.ERROR, message=reason)
            return False
        elif left <= 0:
            await self._timed_out()
            return False
        return True

    def _taken(self, test: str, started: bool) -> None:
        self._sent.remove(test)
        if started:
            self._current, self._since = test, CLOCK.now()
            self._suspended = CLOCK.suspended
            self.history.append(test)
        else:  # this may come before the end of the current test
            self.reported = True
            self.orders.report(test, MISSING, self.history)
        self._feed()

    def _ended(self, event: Ended) -> bool:
        self._is_failing = False
        outcome, cause = _OUTCOMES[event.outcome], _CAUSES[event.cause]
        if event.again:
            self._again.append(self.history[-1])
            self._current, self._since = None, CLOCK.now()
            return True
        if self.orders.trace:
            self.orders.trace(self.history[-1], event.kernels)
        seconds = max(0, round(event.seconds - (CLOCK.suspended - self._suspended), 4))
        self._end(Result(outcome, seconds, event.message, cause=cause, case=event.case))
        self._ran_a_test |= outcome not in (Outcome.SKIPPED, Outcome.ERROR)
        if cause is Cause.CRASH or (outcome.counts and self.batch.stop_at_failure):
            return False  # how such a process would exit says nothing new
        return not self._sent or self.suite_time.left > 0

    def _end(self, result: Result) -> None:
        if self._current is None:
            self.bad_end = result
        else:
            self.reported = True
            self.orders.report(self._current, _diagnosed(result) if result.outcome.counts else result, self.history)
        self._current, self._since = None, CLOCK.now()

    def _died(self, outcome: Outcome, message: str, cause: Cause = Cause.CRASH) -> None:
        self._end(Result(outcome, round(CLOCK.now() - self._since, 4), message, cause=cause))

    def _exited(self, exit: Exit) -> None:
        if self._current is not None:
            cause = Cause.MEMORY if exit.code == -signal.SIGKILL else Cause.CRASH  # as the kernel ends it
            message = f"The process ended with {ending(exit)} during this test.{evidence(exit)}"
            self._died(Outcome.CRASHED, message, cause)
        elif exit.code == 0 or (exit.code == NO_TESTS_RAN and not self._ran_a_test):
            self.ended_well = not self._sent
        else:
            self._died(Outcome.CRASHED, f"The process ended with {ending(exit)} outside any test.{evidence(exit)}")

    async def _timed_out(self) -> None:
        if self.suite_time.left <= 0:
            whose, limit = "suite's", self.suite_time.limit
        else:
            whose, limit = "test's", self.limit(self._current)
        exit = await self.process.stop(stacks=True)
        self._died(Outcome.TIMEOUT, f"Still running at the {whose} limit of {limit:g} s.{evidence(exit)}")


def _diagnosed(failure: Result) -> Result:
    if failure.cause is not Cause.TEST and failure.outcome is not Outcome.CRASHED:
        return failure
    signs = (cause for cause, sign in SIGNS.items() if sign.search(failure.message))
    return failure._replace(cause=next(signs, failure.cause))
