"""Supplies one suite with processes that have listed its tests, as cheaply as is safe."""

from __future__ import annotations

import time
from collections.abc import Collection
from dataclasses import asdict
from pathlib import Path

from torchgate.model.results import SuiteResult
from torchgate.runner.context import Context
from torchgate.runner.model import Launch
from torchgate.runner.process import LATE, Process, ending, evidence
from torchgate.runner.schedule import Grant
from torchgate.worker.channel import Message

FORK_SECONDS = 0.5  # mostly the forked interpreter's exit


class Source:
    def __init__(self, context: Context, record: SuiteResult, launch: Launch, ruled: Collection[str]) -> None:
        self._context, self._record, self._launch = context, record, launch
        self._ruled = ruled  # variables that a rule sets
        self._template: Process | None = None
        self._spare: Process | None = None
        self._may_fork = context.may_fork
        self._listing_seconds = 0.0
        self.trouble = ""  # why the last process could not be had

    @property
    def can_fork(self) -> bool:
        return self._may_fork and self._template is not None and self._template.exit is None

    @property
    def cost(self) -> float:
        """The seconds that one more process takes."""
        return FORK_SECONDS if self.can_fork else self._listing_seconds

    def distrust_forks(self) -> None:
        self._may_fork = False

    async def open(self, grant: Grant, timeout: float) -> Message:
        """Import the suite for the first time. Returns ``listed``, ``declined``, or ``broken`` with a reason."""
        warm = self._context.warm.template_for(self._launch) if self._context.warm and self._may_fork else None
        process, event = await self._list(warm, grant, 0, timeout)
        if warm and event["event"] in ("cold", "broken"):
            process, event = await self._list(None, grant, 0, timeout)
        if event["event"] == "listed" and event["can_fork"]:
            self._template, process.idle_since = process, time.monotonic()
        elif event["event"] == "listed":
            self._spare = process
        return event

    async def get(self, grant: Grant, lane: int, timeout: float, new: bool) -> Process | None:
        """A process that waits for its batch. A new one is a newly started interpreter."""
        spare, self._spare = self._spare, None
        if spare and not new:
            return spare
        if spare:
            await spare.stop()
        if self.can_fork and not new:
            return self._start(self._template, grant, lane)
        process, event = await self._list(None, grant, lane, timeout)
        self.trouble = event.get("reason", "")
        return process if event["event"] == "listed" else None

    async def close(self) -> None:
        for process in filter(None, (self._template, self._spare)):
            await process.stop()
        self._template = self._spare = None

    async def _list(self, warm: Process | None, grant: Grant, lane: int, timeout: float) -> tuple[Process, Message]:
        began = time.monotonic()
        process = self._start(warm, grant, lane)
        job = {key: value for key, value in asdict(self._launch).items() if key != "env"}
        may_fork = self._may_fork and self._template is None
        process.send(may_fork=may_fork, **job)
        event = await process.next(timeout)
        if event["event"] == "listed":
            self._listing_seconds = time.monotonic() - began
        elif event["event"] == "declined":
            end = await process.next(timeout)
            exit = await process.stop(stacks=end is LATE)
            if end is LATE or exit["code"]:
                how = "hung" if end is LATE else f"ended with {ending(exit)}"
                event = _broken(f"It ran no tests, and then {how}.{evidence(exit)}")
            else:
                event["reason"] = event["reason"] or exit["output"].strip().rpartition("\n")[2] or "It ran no tests."
        else:
            exit = await process.stop(stacks=event is LATE)
            if event is LATE:
                event = _broken(f"Its tests were not listed within {timeout:g} s.{evidence(exit)}")
            elif event["event"] == "exit":
                event = _broken(f"It ended with {ending(exit)} before its tests were listed.{evidence(exit)}")
            elif event["event"] == "fault":
                event = _broken(event["reason"])
        return process, event

    def _start(self, template: Process | None, grant: Grant, lane: int) -> Process:
        context, launch = self._context, self._launch
        log = context.out / Path(self._record.log or "").with_suffix(f".{lane + 1}.log" if lane else ".log")
        log.parent.mkdir(parents=True, exist_ok=True)
        gpus = {name: value for name, value in context.gpu_env(grant).items() if name not in self._ruled}
        if template:
            process = context.workers.fork(template, gpus, launch.cwd, log)
        else:
            process = context.workers.start(launch.flags, {**launch.env, **gpus}, launch.cwd, log)
        context.watch(process, self._record)
        return process


def _broken(reason: str) -> Message:
    return {"event": "broken", "reason": reason}
