"""The clock for time limits. It stands still while the job is suspended.

A batch system may freeze a job without any signal that can be caught, so a suspension is known by a missed beat.
"""

from __future__ import annotations

import asyncio
import time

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
