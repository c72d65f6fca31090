"""Runs chosen tests of one suite in new interpreters, as often as asked, and keeps no results."""

from __future__ import annotations

import asyncio
import contextlib
import math
import subprocess
from collections import deque
from collections.abc import Sequence
from typing import Callable

from torchgate.model.results import EXIT, LISTING, Outcome, Result
from torchgate.runner.batch import BatchRun
from torchgate.runner.model import Launch
from torchgate.runner.pool import BEGUN
from torchgate.runner.schedule import Grant
from torchgate.runner.suite import SuiteRun
from torchgate.runner.time_limit import TimeLimit
from torchgate.worker.protocol import Batch, Broken, Listed

NOT_LISTED = Result(Outcome.NOT_RUN, message="The suite lists no such test.")
NOT_REACHED = Result(Outcome.NOT_RUN, message="The suite's process did not get as far as this test.")


class Trials(SuiteRun):
    """Its context must not allow forks."""

    debug = False  # whether a failure opens the debugger
    show: Callable[[bytes], object] | None = None  # takes the output as it comes; the tests then get our input too
    output = b""  # of the last trial

    @property
    def launch(self) -> Launch:
        return self._launch

    async def attempt(self, test: str, earlier: Sequence[str] = ()) -> Result:
        """A bad end of the process counts for the suite as a whole, and for a test that had it to itself."""
        log = self._context.out / (self._record.log or "")
        log.unlink(missing_ok=True)
        self.output, follower = b"", asyncio.ensure_future(self._follow())
        self._context.workers.stdin = None if self.show else subprocess.DEVNULL
        try:
            async with self._ticket(BEGUN) as grant:
                return await self._attempt(test, earlier, grant)
        finally:
            self._context.workers.stdin = subprocess.DEVNULL
            follower.cancel()
            await self._spawner.close()
            self._read_log()

    async def _attempt(self, test: str, earlier: Sequence[str], grant: Grant) -> Result:
        is_whole = test in (EXIT, LISTING)
        shard, seen = deque([*earlier, *[test] * (not is_whole)]), dict[str, Result]()
        while True:
            listing = await self._spawner.open(grant, self._limit(None))
            if isinstance(listing, Broken):
                return Result(Outcome.ERROR if test == LISTING else Outcome.NOT_RUN, message=listing.reason)
            if not isinstance(listing, Listed):
                return Result(Outcome.SKIPPED, message=listing.reason)
            if not is_whole and test not in listing.tests:
                return NOT_LISTED
            self._decisions = self._context.policy.for_tests(self._suite.name, listing.tests)
            run = await self._run_batch(shard, seen, grant)
            if run.bad_end and (is_whole or not earlier) and not (test in seen and seen[test].outcome.counts):
                return run.bad_end
            if not (shard and run.reported):
                return Result(Outcome.PASSED) if is_whole and run.ended_well else seen.get(test, NOT_REACHED)

    async def _run_batch(self, shard: deque[str], seen: dict[str, Result], grant: Grant) -> BatchRun:
        def report(test: str, result: Result, _: list[str]) -> None:
            seen[test] = result

        process = await self._spawner.get(grant, 0, self._limit(None), new_interpreter=False)
        assert process  # the one that has just listed its tests
        tests = list(shard) if self._launch.command.tests else []
        batch = Batch(tests=tests, timeout=max(map(self._limit, tests), default=0), debug=self.debug)
        run = BatchRun(process, batch, shard, TimeLimit(math.inf), self._limit, report, lambda *_: self.launch.per_test)
        async with process:
            await run.run()
        return run

    def _limit(self, test: str | None) -> float:
        return math.inf if self.debug and test else super()._limit(test)

    async def _follow(self) -> None:
        while self.show:
            self._read_log()
            await asyncio.sleep(0.05)

    def _read_log(self) -> None:
        with contextlib.suppress(FileNotFoundError), (self._context.out / (self._record.log or "")).open("rb") as log:
            log.seek(len(self.output))
            if news := log.read():
                self.output += news
                if self.show:
                    self.show(news)
