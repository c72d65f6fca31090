"""Shares a suite's tests among processes, and its time among them."""

from __future__ import annotations

import contextlib
import time
from collections import deque
from collections.abc import Collection, Iterator

Lane = deque[str]  # the tests that one worker has yet to start, in order


def steal(lane: Lane, shared_fixtures: Collection[str]) -> Lane:
    """Take about the last half of a lane, without cutting through a class whose tests share a fixture."""
    classes = [test.partition(".")[0] for test in lane]
    # A lane keeps its first test, or workers that are still starting could take it from each other for ever.
    cuts = [at for at in range(1, len(lane)) if classes[at] not in shared_fixtures or classes[at] != classes[at - 1]]
    cut = min(cuts, key=lambda at: abs(at - len(lane) // 2), default=len(lane))
    return deque(reversed([lane.pop() for _ in range(len(lane) - cut)]))


class Budget:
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
