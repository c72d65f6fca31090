"""Shares a suite's tests among processes, and its time among them."""

from __future__ import annotations

import contextlib
import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence

Lane = deque[str]  # the tests that one worker has yet to start, in order
Groups = Mapping[str, str]  # for each test that must share its process with others, the first of them


def groups(tests: Sequence[str], fixtures: Iterable[Sequence[int]]) -> Groups:
    """Each fixture is given as the positions of the first and the last test that use it."""
    found: dict[str, str] = {}
    reached = 0
    for first, last in sorted(map(tuple, fixtures)):
        found.update(dict.fromkeys(tests[max(first, reached) : last + 1], found.get(tests[first], tests[first])))
        reached = max(reached, last + 1)
    return found


def can_cut(one: str, other: str, groups: Groups) -> bool:
    return groups.get(one, one) != groups.get(other, other)


def steal(lane: Lane, groups: Groups) -> Lane:
    """Take about the last half of a lane, without cutting through a group."""
    tests = list(lane)
    # A lane keeps its first test, or workers that are still starting could take it from each other for ever.
    cuts = [at for at in range(1, len(tests)) if can_cut(tests[at - 1], tests[at], groups)]
    cut = min(cuts, key=lambda at: abs(at - len(tests) // 2), default=len(tests))
    return deque(reversed([lane.pop() for _ in tests[cut:]]))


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
