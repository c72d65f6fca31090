"""Feeds tests to one process that has listed them, and says what became of each."""

from __future__ import annotations

import time
from dataclasses import dataclass, field
from typing import Callable

from torchgate.results import Outcome, Result
from torchgate.runner.lanes import Budget, Lane
from torchgate.runner.process import LATE, Process, ending, evidence
from torchgate.worker.channel import Message

NO_TESTS_RAN = 5  # unittest's and pytest's exit code when every test was skipped or deselected
MISSING = Result(Outcome.NOT_RUN, message="A new process of the suite did not list this test; its name may vary.")


@dataclass
class Batch:
    process: Process
    lane: Lane
    budget: Budget
    limit: Callable[[str | None], float]  # for a test, or for the time between tests
    report: Callable[[str, Result], None]
    most: float = float("inf")  # tests for this process
    stop_at_failure: bool = False
    together: bool = False  # whether the process needs all its tests at once, and keeps their limits itself

    reported: list[str] = field(default_factory=list)
    bad_end: Result | None = None  # a crash or hang outside any test
    whole: bool = False  # whether it got through all that it was given, and exited in good order

    _current: str | None = None
    _since: float = field(default_factory=time.monotonic)
    _sent: list[str] = field(default_factory=list)
    _failures: bool = False

    async def run(self) -> None:
        """Afterwards the lane holds the tests that were not started."""
        whole = (
            {"tests": list(self.lane), "timeout": max(map(self.limit, self.lane), default=0)} if self.together else {}
        )
        self.process.send(stop_at_failure=self.stop_at_failure, **whole)
        self._feed()
        self._feed()  # one ahead, since a framework needs the next test to know what to tear down
        while await self._step():
            pass
        self.lane.extendleft(reversed(self._sent))

    def _feed(self) -> None:
        if self.most > 0 and self.lane:
            self.most -= 1
            self._sent.append(self.lane.popleft())
            self.process.send(test=self._sent[-1])
        elif self.most >= 0:
            self.most = -1
            self.process.send(test=None)

    async def _step(self) -> bool:
        own = self._since + self.limit(self._current) - time.monotonic()
        left = self.budget.left if self.together else min(own, self.budget.left)
        event = await self.process.next(min(left, 1))  # other processes spend the budget too
        kind = event["event"]
        if kind == "start":
            self._sent.remove(event["test"])
            self._current, self._since = event["test"], time.monotonic()
            self._feed()
        elif kind == "missing":  # this may come before the end of the current test
            self._sent.remove(event["test"])
            self._feed()
            self.reported.append(event["test"])
            self.report(event["test"], MISSING)
        elif kind == "end":
            return self._ended(event)
        elif kind == "fault":
            self.bad_end = Result(Outcome.ERROR, message=event["reason"])
            return False
        elif kind == "exit":
            self._exited(event)
            return False
        elif event is LATE and left <= 0:
            await self._timed_out()
            return False
        return True

    def _ended(self, event: Message) -> bool:
        outcome = Outcome(event["outcome"])
        self._end(outcome, event["message"], event["seconds"])
        self._failures |= outcome.counts
        if event["spoilt"] or (outcome.counts and self.stop_at_failure):
            return False  # how such a process would exit says nothing new
        return not self._sent or self.budget.left > 0

    def _end(self, outcome: Outcome, message: str, seconds: float | None = None) -> None:
        now = time.monotonic()
        result = Result(outcome, round(now - self._since, 4) if seconds is None else seconds, message)
        if self._current is None:
            self.bad_end = result
        else:
            self.reported.append(self._current)
            self.report(self._current, result)
        self._current, self._since = None, now

    def _exited(self, exit: Message) -> None:
        if self._current is not None:
            self._end(Outcome.CRASHED, f"The process ended with {ending(exit)} during this test.{evidence(exit)}")
        elif exit["code"] in (0, NO_TESTS_RAN, int(self._failures)):
            self.whole = not self._sent
        else:
            self._end(Outcome.CRASHED, f"The process ended with {ending(exit)} outside any test.{evidence(exit)}")

    async def _timed_out(self) -> None:
        whose, limit = (
            ("suite's", self.budget.limit) if self.budget.left <= 0 else ("test's", self.limit(self._current))
        )
        exit = await self.process.stop(stacks=True)
        self._end(Outcome.TIMEOUT, f"Still running at the {whose} limit of {limit:g} s.{evidence(exit)}")
