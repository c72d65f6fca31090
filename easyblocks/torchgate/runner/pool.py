"""Lets coroutines wait for their share of the machine."""

from __future__ import annotations

import asyncio

from torchgate.runner.schedule import Grant, Machine, Need, choose

Priority = tuple[int, float]  # one of the ranks below, then the expected seconds; the greatest goes first
# A begun suite holds memory, so it is finished first. GPUs are scarcer than cores. Splitting only fills idle cores.
SPARE, GUEST, NEW, BEGUN = range(4)


class Ticket:
    """A place in the queue, and then a grant. ``async with`` waits for the grant, and gives it back."""

    def __init__(self, pool: Pool, need: Need, priority: Priority) -> None:
        self.need, self.priority = need, priority
        self.granted: asyncio.Future[Grant] = asyncio.get_running_loop().create_future()
        self._pool = pool

    async def __aenter__(self) -> Grant:
        try:
            return await self.granted
        except BaseException:
            self.close()
            raise

    async def __aexit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._pool.leave(self)


class Pool:
    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self._waiting: dict[Ticket, None] = {}
        self._running: dict[Ticket, Grant] = {}
        self._due = False

    def ticket(self, need: Need, priority: Priority) -> Ticket:
        ticket = Ticket(self, need, priority)
        self._waiting[ticket] = None
        self._changed()
        return ticket

    def beside(self, grant: Grant) -> Ticket:
        """Another share like this one, at once, even if that overfills the machine."""
        ticket = Ticket(self, grant.need, (BEGUN, 0))
        self._running[ticket] = grant
        ticket.granted.set_result(grant)
        return ticket

    def leave(self, ticket: Ticket) -> None:
        self._waiting.pop(ticket, None)
        self._running.pop(ticket, None)
        self._changed()

    def _changed(self) -> None:
        # Not at once: whoever has just left is often about to ask again, and more urgently than the rest.
        if not self._due:
            self._due = True
            asyncio.get_running_loop().call_later(0.002, self._dispatch)

    def _dispatch(self) -> None:
        self._due = False
        queue = sorted((t for t in self._waiting if not t.granted.done()), key=lambda t: t.priority, reverse=True)
        for index, grant in choose(self.machine, list(self._running.values()), (ticket.need for ticket in queue)):
            ticket = queue[index]
            del self._waiting[ticket]
            self._running[ticket] = grant
            ticket.granted.set_result(grant)
