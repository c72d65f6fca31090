"""Runs chosen tests of one suite in new interpreters, as often as asked, and keeps no results."""

from __future__ import annotations

import asyncio
import contextlib
import math
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Callable

from torchgate.model.results import EXIT, LISTING, Outcome, Result
from torchgate.runner.batch import Orders
from torchgate.runner.context import RuledSuite
from torchgate.runner.pool import BEGUN
from torchgate.runner.schedule import Grant
from torchgate.runner.spawner import Spawner
from torchgate.util.errors import hint
from torchgate.worker.protocol import Broken, Listed

NOT_REACHED = Result(Outcome.NOT_RUN, message="The suite's process did not get as far as this test.")


class Trials(RuledSuite):
    debug = False  # whether a failure opens the debugger
    show: Callable[[bytes], object] | None = None  # takes the output as it comes; the tests then get our input too
    output = b""  # of the last trial

    @property
    def _log(self) -> Path:
        return self.context.out / (self.record.log or "")

    def limit(self, test: str | None) -> float:
        return math.inf if self.debug and test else super().limit(test)

    async def attempt(self, test: str, earlier: Sequence[str] = ()) -> Result:
        """A bad end of the process counts for the suite as a whole, and for a test that had it to itself."""
        self._log.unlink(missing_ok=True)
        self.output = b""
        self.context.workers.stdin = None if self.show else subprocess.DEVNULL
        follower, spawner = asyncio.ensure_future(self._follow()), Spawner(self, is_plain=True)
        try:
            async with self.ticket(BEGUN) as grant:
                return await self._attempt(spawner, test, earlier, grant)
        finally:
            self.context.workers.stdin = subprocess.DEVNULL
            follower.cancel()
            await spawner.close()
            self._read_log()

    async def _attempt(self, spawner: Spawner, test: str, earlier: Sequence[str], grant: Grant) -> Result:
        is_whole = test in (EXIT, LISTING)
        listing = await spawner.open(grant)
        if isinstance(listing, Broken):
            return Result(Outcome.ERROR if test == LISTING else Outcome.NOT_RUN, message=listing.reason)
        if not isinstance(listing, Listed):
            return Result(Outcome.SKIPPED, message=listing.reason)
        if not is_whole and test not in listing.tests:
            return Result(Outcome.NOT_RUN, message=f"The suite lists no such test{hint(test, listing.tests)}.")
        self.take_listing(listing.tests)
        self.time.limit = math.inf

        seen: dict[str, Result] = {}
        orders = Orders(report=lambda name, result, _: seen.update({name: result}), debug=self.debug)
        runs = await spawner.run_all(earlier if is_whole else [*earlier, test], grant, orders)
        bad_ends = [run.bad_end for run in runs if run.bad_end]
        has_failed = test in seen and seen[test].outcome.counts
        if bad_ends and (is_whole or not earlier) and not has_failed:
            return bad_ends[0]
        return Result(Outcome.PASSED) if is_whole and runs[-1].ended_well else seen.get(test, NOT_REACHED)

    async def _follow(self) -> None:
        while self.show:
            self._read_log()
            await asyncio.sleep(0.05)

    def _read_log(self) -> None:
        with contextlib.suppress(FileNotFoundError), self._log.open("rb") as log:
            log.seek(len(self.output))
            if news := log.read():
                self.output += news
                if self.show:
                    self.show(news)
