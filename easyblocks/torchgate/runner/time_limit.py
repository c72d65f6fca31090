"""A suite's time limit."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from torchgate.runner.clock import CLOCK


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
