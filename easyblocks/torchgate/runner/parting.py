"""Parts a suite's first attempts by device, so that its tests for the CPU hold no share of a GPU.

They run in a second lane, as guests. A guest sees the same GPUs as any worker, since hiding them would change what
tests skip and which device they choose. So a wrong guess about a test's device only costs time.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence

from torchgate.model.retries import Round
from torchgate.runner.clock import CLOCK
from torchgate.runner.context import RuledSuite
from torchgate.runner.lane import Lane, Owner
from torchgate.runner.pool import BEGUN, GUEST, Ticket
from torchgate.runner.schedule import as_guest
from torchgate.runner.spawner import Spawner
from torchgate.runner.tasks import Tasks
from torchgate.worker.protocol import Listed


class Parting:
    def __init__(self, owner: Owner, suite: RuledSuite, ordinary: Lane) -> None:
        self.guests = Lane(owner, suite, Spawner(suite, log_tag=".cpu"), as_guest(suite.need))
        self._suite, self._ordinary = suite, ordinary

    def for_cpu(self, tests: Sequence[str]) -> list[str]:
        """Tests that share a fixture, and failures of an earlier run, stay in the ordinary lane."""
        is_for_cpu, sharding, results = self._suite.is_for_cpu, self._ordinary.sharding, self._suite.record.tests
        if not (is_for_cpu and sharding.is_allowed):
            return []
        return [test for test in tests if is_for_cpu(test) and not (test in sharding.groups or results[test].attempts)]

    async def run(self, first: Round, tests: Sequence[str], ticket: Ticket) -> None:
        """The ticket is the one that the suite was listed with."""
        ordinary, for_cpu = self._ordinary, dict.fromkeys(self.for_cpu(tests))
        rest = deque(test for test in tests if test not in for_cpu)
        if not for_cpu:
            return await ordinary.run_shards(first, rest, ticket)
        if ordinary.spawner.can_fork or not rest:
            await ordinary.spawner.close()  # or its process would keep its memory while the guests wait for a core
        async with Tasks() as tasks:
            tasks.start(ordinary.run_shards(first, rest, ticket))
            tasks.start(self._run_as_guests(first, deque(for_cpu)))
            while tasks:
                await tasks.wait(60)
        await self._take_back(first)

    async def _run_as_guests(self, first: Round, tests: deque[str]) -> None:
        lane, deadline = self.guests, self._suite.suite.deadline
        async with (ticket := lane.ticket(GUEST)) as grant:
            if CLOCK.now() > deadline.last_listing:
                lane.unstarted, lane.is_out_of_time = dict.fromkeys(tests, ""), True
            elif isinstance(await lane.spawner.open(grant, deadline.end), Listed):
                await lane.run_shards(first, tests, ticket)
            else:
                lane.unstarted = dict.fromkeys(tests, "They were not listed again.")
        await lane.spawner.close()

    async def _take_back(self, first: Round) -> None:
        """A crowded GPU may keep a guest from starting. Tests that only lacked time get none of the GPUs' time."""
        ordinary, unstarted = self._ordinary, self.guests.unstarted
        ordinary.unstarted.update({test: "" for test, trouble in unstarted.items() if not trouble})
        if tests := deque(test for test, trouble in unstarted.items() if trouble):
            async with (ticket := ordinary.ticket(BEGUN)):
                await ordinary.run_shards(first, tests, ticket)
