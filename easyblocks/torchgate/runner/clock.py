"""Time limits, and their clock. It stands still while the job is suspended.

A batch system may freeze a job without any signal that can be caught, so a suspension is known by a missed beat.
"""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import Iterator

BEAT, MISSED = 0.5, 3.0  # seconds


class Clock:
    def __init__(self) -> None:
        self.suspended = 0.0  # seconds so far
        self._last_beat: float | None = None

    def now(self) -> float:
        real = time.monotonic()
        if self._last_beat is not None and real - self._last_beat > MISSED:
            self.suspended += real - self._last_beat - BEAT
            self._last_beat = real
        return real - self.suspended

    async def watch(self) -> None:
        try:
            while True:
                self.now()
                self._last_beat = time.monotonic()
                await asyncio.sleep(BEAT)
        finally:
            self._last_beat = None


CLOCK = Clock()


class TimeLimit:
    """Time, summed over the processes that spend it."""

    def __init__(self, limit: float) -> None:
        self.limit = limit
        self._spent = self._renewed_at = 0.0
        self._spenders = 0
        self._since = CLOCK.now()

    @property
    def spent(self) -> float:
        return self._spent + self._spenders * (CLOCK.now() - self._since)

    @property
    def left(self) -> float:
        return self.limit - (self.spent - self._renewed_at)

    def renew(self) -> None:
        self._renewed_at = self.spent

    @contextlib.contextmanager
    def spending(self) -> Iterator[None]:
        self._count(+1)
        try:
            yield
        finally:
            self._count(-1)

    def _count(self, change: int) -> None:
        self._spent, self._since = self.spent, CLOCK.now()
        self._spenders += change
