"""A suite's time limit."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator


class TimeLimit:
    """Time, summed over the processes that spend it."""

    def __init__(self, limit: float) -> None:
        self.limit = limit
        self._spent = 0.0
        self._spenders = 0
        self._since = time.monotonic()

    @property
    def spent(self) -> float:
        return self._spent + self._spenders * (time.monotonic() - self._since)

    @property
    def left(self) -> float:
        return self.limit - self.spent

    @contextlib.contextmanager
    def spending(self) -> Iterator[None]:
        self._count(+1)
        try:
            yield
        finally:
            self._count(-1)

    def _count(self, change: int) -> None:
        self._spent, self._since = self.spent, time.monotonic()
        self._spenders += change
