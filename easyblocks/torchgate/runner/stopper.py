"""Ends a run in good order at a signal or at its deadline."""

from __future__ import annotations

import asyncio
import contextlib
import resource
import signal
import time
from collections.abc import Awaitable, Iterator
from typing import Callable

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Stopper:
    def __init__(self) -> None:
        self.began = time.monotonic()
        self.reason = ""  # why the work was stopped
        self.signalled = False
        self.deadline: float | None = None
        self._alarm: asyncio.TimerHandle | None = None

    def run(self, work: Callable[[], Awaitable[None]]) -> None:
        handlers = {number: signal.getsignal(number) for number in SIGNALS}
        heeded = [number for number in SIGNALS if handlers[number] != signal.SIG_IGN]
        try:
            with _many_files(), contextlib.suppress(asyncio.CancelledError):
                asyncio.run(self._supervise(work, heeded))
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)

    async def _supervise(self, work: Callable[[], Awaitable[None]], heeded: list[signal.Signals]) -> None:
        self._task = asyncio.ensure_future(work())
        for number in heeded:
            asyncio.get_running_loop().add_signal_handler(number, self.stop, f"it got {number.name}", True)
        await self._task

    def set_deadline(self, seconds: float | None, name: str = "deadline") -> None:
        self.deadline = seconds if name == "deadline" else None
        if self._alarm:
            self._alarm.cancel()
        if seconds:
            reason = f"it reached its {name} of {seconds:g} s"
            self._alarm = asyncio.get_running_loop().call_at(self.began + seconds, self.stop, reason)

    def stop(self, reason: str, signalled: bool = False) -> None:
        if not self.reason and self._task.cancel():
            self.reason, self.signalled = reason, signalled


@contextlib.contextmanager
def _many_files() -> Iterator[None]:
    """Each worker takes two of our descriptors, and a large node has hundreds of workers."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 1 << 16)), hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
