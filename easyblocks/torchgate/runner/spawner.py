"""Supplies one suite with processes that have listed its tests, as cheaply as is safe."""

from __future__ import annotations

import time
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Union

from torchgate.model.results import Status, SuiteResult
from torchgate.runner.context import Context
from torchgate.runner.model import Launch
from torchgate.runner.process import Process, ending, evidence
from torchgate.runner.schedule import Grant
from torchgate.worker.protocol import Broken, Call, Declined, Exit, Listed, Message

FORK_SECONDS = 0.5  # mostly the forked interpreter's exit
Listing = Union[Listed, Declined, Broken]


class Spawner:
    def __init__(self, context: Context, record: SuiteResult, launch: Launch, ruled: Collection[str]) -> None:
        self._context, self._record, self._launch = context, record, launch
        self._ruled = ruled  # variables that a rule sets
        self._server: Process | None = None  # the suite's own fork server
        self._spare: Process | None = None
        self._warm: Process | None = None  # a new interpreter, for a last retry
        self._may_fork = context.may_fork and launch.command.may_fork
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

    async def open(self, grant: Grant, timeout: float) -> Listing:
        """Import the suite for the first time."""
        shared = self._context.fork_server
        server, reason = shared.process_for(self._launch) if shared and self._may_fork else (None, "")
        process, listing = await self._list(server, grant, 0, timeout)
        if server and isinstance(listing, Broken):
            reason = listing.reason.strip().partition("\n")[0][:300]
            process, listing = await self._list(None, grant, 0, timeout)
        if not isinstance(listing, Broken):
            self._fall_back("started in a new interpreter", reason)
        self._listed = len(listing.tests) if isinstance(listing, Listed) else 0
        if isinstance(listing, Listed) and listing.can_fork:
            self._server, process.idle_since = process, time.monotonic()
        elif isinstance(listing, Listed):
            self._spare, self._obstacle = process, listing.obstacle
        return listing

    async def get(self, grant: Grant, shard: int, timeout: float, new_interpreter: bool) -> Process | None:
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
            self._fall_back("a new interpreter for each further process", self._obstacle)
        process, listing = await self._list(None, grant, shard, timeout, plain=new_interpreter)
        self.trouble = "" if isinstance(listing, Listed) else listing.reason
        if isinstance(listing, Listed) and len(listing.tests) > self._listed:
            reason = f"It listed {self._listed} tests at first, and {len(listing.tests)} in a later process."
            self._context.journal.status(self._record, Status.BROKEN, reason)
        return process if isinstance(listing, Listed) else None

    async def warm(self, grant: Grant, timeout: float) -> None:
        """Have the last retry's imports done while other tests still run."""
        if not self._warm and (process := await self.get(grant, 0, timeout, new_interpreter=True)):
            self._warm, process.idle_since = process, time.monotonic()

    async def close(self) -> None:
        for process in filter(None, (self._server, self._spare, self._warm)):
            await process.stop()
        self._server = self._spare = self._warm = None

    def _fall_back(self, what: str, reason: str) -> None:
        if reason:
            self._context.fallbacks.setdefault(f"{what} ({reason})", set()).add(self._record.label)

    async def _list(
        self, server: Process | None, grant: Grant, shard: int, timeout: float, plain: bool = False
    ) -> tuple[Process, Listing]:
        began, process = time.monotonic(), self._start(server, grant, shard)
        if server:
            process.send(Call(self._launch.function))
        command = replace(self._launch.command, env={}, shortcuts="" if plain else self._context.shortcuts)
        process.send(replace(command, may_fork=self._may_fork and self._server is None))
        answer = await process.next(timeout)
        if not isinstance(answer, Listed):
            return process, await _without_tests(process, answer, timeout)
        self.import_seconds = time.monotonic() - began
        return process, answer

    def _start(self, server: Process | None, grant: Grant, shard: int) -> Process:
        context, launch = self._context, self._launch
        log = context.out / Path(self._record.log or "").with_suffix(f".{shard + 1}.log" if shard else ".log")
        gpus = {name: value for name, value in context.gpu_env(grant).items() if name not in self._ruled}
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
