"""Runs rounds of a suite's tests in processes that all hold the same need, within a deadline.

A suite has one lane. On a node with GPUs it may have a second one, for its tests for the CPU.
"""

from __future__ import annotations

import functools
import math
import time
from collections import deque
from typing import Protocol

from torchgate.model.results import Outcome, Result
from torchgate.model.retries import Retries, Round
from torchgate.runner.batch import BatchRun, Orders
from torchgate.runner.clock import CLOCK, TimeLimit
from torchgate.runner.context import RuledSuite
from torchgate.runner.pool import SPARE, Ticket
from torchgate.runner.schedule import Grant, Need
from torchgate.runner.shards import Shard, Sharding
from torchgate.runner.spawner import Spawner
from torchgate.runner.tasks import Tasks

MOST_FALSE_STARTS = 2


class Owner(Protocol):
    """The run of the suite, which keeps the results of all its lanes."""

    retries: Retries
    incomplete: set[str]  # the chosen tests of groups that were not chosen whole

    def report(self, within: Round, test: str, attempt: Result, history: list[str]) -> None: ...

    def report_end(self, within: Round, run: BatchRun) -> None: ...

    def settle_early(self, tasks: Tasks, like: Grant) -> None: ...


class Lane:
    def __init__(self, owner: Owner, suite: RuledSuite, spawner: Spawner, need: Need) -> None:
        self.spawner, self.need = spawner, need
        self.sharding = Sharding(suite.suite.divisible and not need.alone)
        self.time = TimeLimit(math.inf)  # past its limit, no more first attempts start
        self.is_out_of_time = False
        self.unstarted: dict[str, str] = {}  # tests without a first attempt, each with why, unless for the deadline
        self._owner, self._suite, self._deadline = owner, suite, suite.suite.deadline
        self._last_result = 0.0

    def ticket(self, rank: int) -> Ticket:
        return self._suite.context.pool.ticket(self.need, (rank, self._suite.suite.urgency))

    async def run_shards(self, attempts: Round, first: Shard, ticket: Ticket) -> None:
        """Run the tests in order, while workers that would be idle take over the ends of long shards."""
        running, spare, spent_before = [first], None, self.time.spent
        may_warm = attempts.is_first and not self._suite.context.pool.machine.gpus  # its GPU is not known yet
        self._last_result = time.monotonic()
        async with Tasks() as tasks:
            tasks.start(self.run_shard(attempts, first, ticket))
            try:
                while tasks:
                    longest, spent = max(running, key=len), self.time.spent - spent_before
                    mean, silence = spent / (self.sharding.finished + 1), time.monotonic() - self._last_result
                    cost = self.spawner.import_seconds if attempts.new_interpreter else self.spawner.cost
                    worthwhile = self.sharding.is_worth_splitting(len(longest), mean, silence, cost)
                    worthwhile = worthwhile and not self._may_not_start(attempts)
                    if attempts.is_first:
                        self._owner.settle_early(tasks, ticket.granted.result())
                    if may_warm and len(running) > 1 and self._owner.retries.are_due:  # nothing else waits for cores
                        tasks.start(self.spawner.warm(Grant(self.need)))
                        may_warm = False
                    if spare and spare.granted.done():
                        shard = self.sharding.split(longest) if worthwhile else deque()
                        tasks.start(self.run_shard(attempts, shard, spare, len(running)))
                        if shard:
                            running.append(shard)
                        spare = None
                        await tasks.wait(0.1)
                        continue
                    if worthwhile:
                        spare = spare or self.ticket(SPARE)
                        spare.priority = (SPARE, len(longest) * mean)
                    await tasks.wait(min(0.1 + spent / 50, 5), spare.granted if spare else None)
            finally:
                if spare:
                    spare.close()

    async def run_shard(self, attempts: Round, shard: Shard, ticket: Ticket, number: int = 0) -> None:
        async with ticket as grant:
            trouble = await self.drain(attempts, shard, grant, number)
        if attempts.is_first:
            self.unstarted.update(dict.fromkeys(shard, trouble))
            shard.clear()

    async def drain(self, within: Round, shard: Shard, grant: Grant, number: int = 0) -> str:
        """Run a shard's tests in as many processes as that takes. Returns why any are left, unless for the deadline."""
        false_starts, suite_time = 0, self._suite.time
        while shard and suite_time.left > 0:
            if self._may_not_start(within):
                self._run_out_of_time()
                return ""
            if not await self.run_process(within, shard, grant, number):
                self.spawner.stop_forking()
                self.sharding.is_allowed = False  # more shards would only fail to start too
                false_starts += 1
            if false_starts > MOST_FALSE_STARTS:
                return f"The suite's process could not be started again. {self.spawner.trouble}"
        return f"The suite reached its limit of {suite_time.limit:g} s first."

    async def run_process(self, within: Round, shard: Shard, grant: Grant, number: int = 0) -> bool:
        """Returns whether it got as far as a test, or was cut off."""
        is_cheap = self.spawner.can_fork and not within.new_interpreter
        orders = Orders(
            report=functools.partial(self._report, within),
            is_full=functools.partial(self._is_full, within),
            is_late=functools.partial(self._is_past, self._deadline.end, within),
            new_interpreter=within.new_interpreter,
            is_retry=bool(within.retried),
            stop_at_failure=self._owner.retries.isolate_next(within, is_cheap),
        )
        with self.time.spending():
            run = await self.spawner.run(shard, grant, orders, number)
        if not run:
            return False
        self._owner.report_end(within, run)
        if run.was_late:
            self._run_out_of_time()
        elif run.bad_end and not run.reported and within.tests:
            self.spawner.trouble = run.bad_end.message
        return run.reported or run.was_late

    def _report(self, within: Round, test: str, attempt: Result, history: list[str]) -> None:
        self._owner.report(within, test, attempt, history)
        if attempt.outcome is Outcome.TIMEOUT:
            self.spawner.stop_forking()
        self.sharding.count(attempt.seconds)
        self._last_result = time.monotonic()

    def _is_full(self, within: Round, last: str, following: str, seconds: float) -> bool:
        if within.is_replay:
            return False
        if self._may_not_start(within):
            return following in self._owner.incomplete or self.sharding.can_cut(last, following)
        return self.sharding.ends_process(last, following, seconds, self.spawner.cost)

    # The deadline

    def _is_past(self, moment: float, within: Round) -> bool:
        """First attempts end early enough for the retries of the failures so far."""
        return within.is_first and CLOCK.now() + self._seconds_for_retries() > moment

    def _seconds_for_retries(self) -> float:
        seconds = self._owner.retries.expected_seconds
        return seconds + self.spawner.import_seconds if seconds else 0

    def _may_not_start(self, within: Round) -> bool:
        has_had_its_time = self.is_out_of_time or self.time.left < 0
        return (within.is_first and has_had_its_time) or self._is_past(self._deadline.last_start, within)

    def _run_out_of_time(self) -> None:
        self.is_out_of_time = True
        self._owner.retries.exits.is_seen = True  # or a process would be started only to see it
