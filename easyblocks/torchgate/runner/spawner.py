"""Runs tests of one suite in processes that have listed them, and gets those as cheaply as is safe."""

from __future__ import annotations

import math
import time
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Union

from torchgate.model import events
from torchgate.runner.batch import BatchRun, Orders
from torchgate.runner.clock import CLOCK
from torchgate.runner.context import RuledSuite
from torchgate.runner.process import Process, ending, evidence
from torchgate.runner.schedule import Grant
from torchgate.runner.shards import Shard
from torchgate.worker.protocol import Batch, Broken, Call, Declined, Exit, Listed, Message

FORK_SECONDS = 0.5  # mostly the forked interpreter's exit
Listing = Union[Listed, Declined, Broken]


@dataclass
class CutOff(Broken):
    """The time ended before the listing did, and before its limit."""


class Spawner:
    def __init__(
        self, suite: RuledSuite, env: Mapping[str, str] | None = None, is_plain: bool = False, log_tag: str = ""
    ) -> None:
        """A plain one neither forks nor takes shortcuts."""
        self._log_tag = log_tag
        self._suite, self._context, self._record = suite, suite.context, suite.record
        self._launch = suite.launch.with_env(dict(env or {}))
        self._shortcuts = "" if is_plain else suite.context.shortcuts
        self._shared = suite.context.fork_server  # while it may import the suite
        self._server: Process | None = None  # the suite's own fork server
        self._spare: Process | None = None
        self._warm: Process | None = None  # a new interpreter, for a last retry
        self._may_fork = not is_plain and suite.context.may_fork and suite.launch.command.may_fork
        self._obstacle = ""  # why it has no fork server of its own
        self._listed, self.import_seconds = 0, 0.0
        self.trouble = ""  # why the last process could not be had

    @property
    def can_fork(self) -> bool:
        return self._may_fork and self._server is not None and self._server.exit is None

    @property
    def cost(self) -> float:
        """The seconds that one more process takes."""
        return FORK_SECONDS if self.can_fork else self.import_seconds

    def stop_forking(self) -> None:
        if self.can_fork:
            self._obstacle = "a process hung or did not start"
        self._may_fork = False

    async def open(self, grant: Grant, end: float = math.inf) -> Listing:
        """Import the suite for the first time. The end is on the clock for limits."""
        with self._suite.time.spending():
            return await self._open(grant, end)

    async def _open(self, grant: Grant, end: float) -> Listing:
        server, reason = self._shared_server()
        process, listing = await self._list(server, grant, 0, end=end)
        if server and isinstance(listing, Broken) and not isinstance(listing, CutOff):
            reason = listing.reason.strip().partition("\n")[0][:300]
            self._shared = None
            process, listing = await self._list(None, grant, 0, end=end)
        if not isinstance(listing, Broken):
            self._fall_back("started in a new interpreter", reason)
        self._listed = len(listing.tests) if isinstance(listing, Listed) else 0
        if isinstance(listing, Listed) and listing.can_fork:
            self._server, process.idle_since = process, time.monotonic()
        elif isinstance(listing, Listed):
            self._spare, self._obstacle = process, listing.obstacle
        return listing

    def _shared_server(self) -> tuple[Process | None, str]:
        """Or else why it cannot serve this suite."""
        return self._shared.process_for(self._launch) if self._shared and self._may_fork else (None, "")

    async def run(self, shard: Shard, grant: Grant, orders: Orders, number: int = 0) -> BatchRun | None:
        """Run as many of the tests as one process gets through. None if there is no process to be had."""
        suite = self._suite
        with suite.time.spending():
            if not (process := await self._get(grant, number, orders.new_interpreter)):
                return None
            tests = list(shard) if self._launch.command.tests else []
            timeout = max(map(suite.limit, tests), default=0)
            batch = Batch(orders.stop_at_failure, orders.is_retry, tests, timeout, orders.debug, bool(orders.trace))
            run = BatchRun(process, batch, shard, suite.time, suite.limit, orders, self._launch.per_test)
            async with process:
                if activity := self._context.active.get(process):
                    activity.batch = run
                await run.run()
        return run

    async def run_all(self, tests: Sequence[str], grant: Grant, orders: Orders) -> list[BatchRun]:
        """In as many processes as that takes, and at least one."""
        shard, runs = deque(tests), []
        while self._suite.time.left > 0 and (run := await self.run(shard, grant, orders)):
            runs.append(run)
            if not (shard and run.reported):
                break
        return runs

    async def _get(self, grant: Grant, shard: int, new_interpreter: bool) -> Process | None:
        """A process that waits for its batch."""
        if new_interpreter and (warm := self._warm) and not warm.exit:
            self._warm, warm.idle_since = None, None
            return warm
        spare, self._spare = self._spare, None
        if spare and not new_interpreter:
            return spare
        if spare:
            await spare.stop()
        if self.can_fork and not new_interpreter:
            return self._start(self._server, grant, shard)
        if not new_interpreter:
            self._fall_back("imported again for each further process", self._obstacle)
        server = None if new_interpreter else self._shared_server()[0]
        process, listing = await self._list(server, grant, shard, plain=new_interpreter)
        self.trouble = "" if isinstance(listing, Listed) else listing.reason
        if isinstance(listing, Listed) and len(listing.tests) > self._listed:
            reason = f"It listed {self._listed} tests at first, and {len(listing.tests)} in a later process."
            self._context.journal.add(events.Broke(self._record.key, reason))
        return process if isinstance(listing, Listed) else None

    async def warm(self, grant: Grant) -> None:
        """Have the last retry's imports done while other tests still run."""
        if not self._warm and (process := await self._get(grant, 0, new_interpreter=True)):
            self._warm, process.idle_since = process, time.monotonic()

    async def close(self) -> None:
        for process in filter(None, (self._server, self._spare, self._warm)):
            await process.stop()
        self._server = self._spare = self._warm = None

    def _fall_back(self, what: str, reason: str) -> None:
        if reason:
            self._context.fallbacks.setdefault(f"{what} ({reason})", set()).add(self._record.label)

    async def _list(
        self, server: Process | None, grant: Grant, shard: int, plain: bool = False, end: float = math.inf
    ) -> tuple[Process, Listing]:
        began, process = time.monotonic(), self._start(server, grant, shard)
        if server:
            process.send(Call(self._launch.function))
        command = replace(self._launch.command, env={}, shortcuts="" if plain else self._shortcuts)
        process.send(replace(command, may_fork=self._may_fork and self._server is None, results=str(self._context.out)))
        timeout, left = min(self._suite.limit(None), self._suite.time.left), end - CLOCK.now()
        answer = await process.next(min(timeout, left))
        if answer is None and left < timeout:
            await process.stop()
            return process, CutOff("")
        if not isinstance(answer, Listed):
            return process, await _without_tests(process, answer, timeout)
        self.import_seconds = time.monotonic() - began
        return process, answer

    def _start(self, server: Process | None, grant: Grant, shard: int) -> Process:
        context, launch = self._context, self._launch
        ending = f"{self._log_tag}.{shard + 1}.log" if shard else f"{self._log_tag}.log"
        log = context.out / Path(self._record.log or "").with_suffix(ending)
        gpus = {name: value for name, value in context.gpu_env(grant).items() if name not in self._suite.env}
        if server:
            process = context.workers.fork(server, gpus, launch.command.cwd, log)
        else:
            process = context.workers.start(launch.with_env(gpus), log)
        context.watch(process, self._record)
        return process


async def _without_tests(process: Process, answer: Message | None, timeout: float) -> Declined | Broken:
    last = await process.next(timeout) if isinstance(answer, Declined) else answer
    exit = await process.stop(stacks=last is None)
    if isinstance(answer, Declined) and isinstance(last, Exit) and not exit.code:
        return Declined(answer.reason or exit.output.strip().rpartition("\n")[2] or "It ran no tests.")
    if isinstance(answer, Declined):
        return Broken(f"It ran no tests, and then {f'ended with {ending(exit)}' if last else 'hung'}.{evidence(exit)}")
    if answer is None:
        return Broken(f"Its tests were not listed within {timeout:g} s.{evidence(exit)}")
    early = f"It ended with {ending(exit)} before its tests were listed.{evidence(exit)}"
    return answer if isinstance(answer, Broken) else Broken(early)
