"""Parts a suite's first attempts by device, so that its tests for the CPU hold no GPU.

The suite is listed with its GPUs, and that listing counts. Its tests for the CPU then run in a second lane, whose
processes see no GPU. A result from there is kept only if the GPU made no difference: a test that skips there, or asks
about the GPU, is handed over to the suite's ordinary lane. So are all retries.
"""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Sequence
from dataclasses import replace

from torchgate.model.operators import is_cpu_variant
from torchgate.model.results import Outcome
from torchgate.model.retries import Round
from torchgate.runner.clock import CLOCK
from torchgate.runner.context import RuledSuite
from torchgate.runner.lane import Lane, Owner
from torchgate.runner.pool import BEGUN, WITHOUT_GPU, Ticket
from torchgate.runner.spawner import Spawner
from torchgate.runner.tasks import Tasks
from torchgate.worker.protocol import Listed

NAMES_A_GPU = re.compile("cuda|gpu", re.IGNORECASE)


class Parting:
    def __init__(self, owner: Owner, suite: RuledSuite, ordinary: Lane) -> None:
        spawner = Spawner(suite, suite.suite.without_gpus, log_tag=".cpu")
        self.hidden = Lane(owner, suite, spawner, replace(suite.need, gpu_shares=0))
        self._suite, self._ordinary = suite, ordinary
        self._handed_over = self.hidden.handed_over = dict[str, Outcome]()

    def candidates(self, tests: Sequence[str]) -> list[str]:
        """Those that may do without a GPU. Tests that share a fixture, and failures of an earlier run, stay."""
        sharding, results = self._ordinary.sharding, self._suite.record.tests
        if not (self._suite.may_be_parted and sharding.is_allowed):
            return []
        free = (test for test in tests if test not in sharding.groups and not results[test].attempts)
        return [test for test in free if is_cpu_variant(test) or not NAMES_A_GPU.search(test)]

    async def run(self, first: Round, tests: Sequence[str], ticket: Ticket) -> None:
        """The ticket is the one that the suite was listed with."""
        ordinary, candidates = self._ordinary, self.candidates(tests)
        if not candidates:
            return await ordinary.run_shards(first, deque(tests), ticket)
        if ordinary.spawner.can_fork:
            await ordinary.spawner.close()  # or it would keep its memory while the suite waits for a core
        async with Tasks() as tasks:
            tasks.start(self._run_with_gpu(first, _without(tests, candidates), ticket))
            tasks.start(self._run_hidden(first, candidates))
            while tasks:
                await tasks.wait(60)
        await self._run_handed_over(first, candidates)

    async def _run_handed_over(self, first: Round, candidates: list[str]) -> None:
        ordinary, outcomes = self._ordinary, self._handed_over
        for test, trouble in self.hidden.unstarted.items():
            if trouble:
                outcomes[test] = Outcome.NOT_RUN
            else:  # its time on the cores is over, and it gets none of the GPUs'
                ordinary.unstarted[test] = ""
        tests = [test for test in candidates if test in outcomes]
        # The failure may be the build's, so no deadline may keep it from being tried again.
        failed = [test for test in tests if outcomes[test] in (Outcome.FAILED, Outcome.ERROR)]
        for attempts, shard in ((Round(failed), failed), (first, _without(tests, failed))):
            if shard:
                async with (ticket := ordinary.ticket(BEGUN)):
                    await ordinary.run_shards(attempts, deque(shard), ticket)

    async def _run_with_gpu(self, first: Round, tests: list[str], ticket: Ticket) -> None:
        if tests:
            return await self._ordinary.run_shards(first, deque(tests), ticket)
        async with ticket as grant:  # a process that has seen the GPU may end badly
            await self._ordinary.run_process(Round(), deque(), grant)

    async def _run_hidden(self, first: Round, candidates: list[str]) -> None:
        lane, deadline = self.hidden, self._suite.suite.deadline
        tests: list[str] = []
        async with (ticket := lane.ticket(WITHOUT_GPU)) as grant:
            if CLOCK.now() < deadline.last_listing:
                listing = await lane.spawner.open(grant, deadline.end)
                tests = _unaffected(candidates, listing) if isinstance(listing, Listed) else []
            self._handed_over.update(dict.fromkeys(_without(candidates, tests), Outcome.NOT_RUN))
            await lane.run_shards(first, deque(tests), ticket)
        await lane.spawner.close()


def _unaffected(candidates: list[str], hidden: Listed) -> list[str]:
    """If the suite's imports ask about the GPU, they may have chosen the device for any test that does not name one."""
    listed = set(hidden.tests)
    return [test for test in candidates if test in listed and (is_cpu_variant(test) or not hidden.asked_for_gpu)]


def _without(tests: Sequence[str], others: Sequence[str]) -> list[str]:
    unwanted = set(others)
    return [test for test in tests if test not in unwanted]
