"""Decides when a suite is split among processes, and where. Pure."""

from __future__ import annotations

import hashlib
import itertools
import zlib
from collections import deque
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

Shard = deque[str]  # the tests that one worker has yet to start, in order
# A process of a suite that can be split ends after about this time, which bounds a replay and what a resume repeats.
PROCESS_SECONDS = 600


def groups(tests: Sequence[str], fixtures: Iterable[Sequence[int]]) -> dict[str, str]:
    """For each test that shares a fixture, the first test of its group. A fixture is its first and last position."""
    found: dict[str, str] = {}
    reached = 0
    for first, last in sorted(map(tuple, fixtures)) if tests else ():
        found.update(dict.fromkeys(tests[max(first, reached) : last + 1], found.get(tests[first], tests[first])))
        reached = max(reached, last + 1)
    return found


def with_groups(tests: Collection[str], groups: Mapping[str, str]) -> set[str]:
    wanted = {groups[test] for test in tests if test in groups}
    return {*tests, *(test for test, group in groups.items() if group in wanted)} if wanted else set(tests)


def part(tests: Sequence[str], groups: Mapping[str, str], number: int, count: int) -> tuple[list[str], str]:
    """The tests of one node, and a digest that is the same on all nodes whose parts add up to the suite."""
    keys = [zlib.crc32(groups.get(test, test).encode(errors="backslashreplace")) for test in tests]
    digest = hashlib.sha256(ascii(sorted(zip(tests, keys))).encode()).hexdigest()[:16]
    return [test for test, key in zip(tests, keys) if key % count == number], digest


@dataclass
class Sharding:
    is_allowed: bool
    groups: Mapping[str, str] = field(default_factory=dict)
    finished: int = 0  # tests
    _pace: float = 0.0  # the seconds of the last few

    def rest_of_group(self, history: Sequence[str], tests: Iterable[str]) -> list[str]:
        """What a process that died would still have run with the same fixtures."""
        after = itertools.dropwhile(history[-1].__ne__, tests)
        ran = set(history)
        return [test for test in after if test not in ran and not self.can_cut(test, history[-1])]

    def count(self, seconds: float) -> None:
        self.finished += 1
        self._pace = 0.75 * self._pace + 0.25 * seconds

    def is_worth_splitting(self, tests: int, mean: float, silence: float, cost: float) -> bool:
        """Slow tests come in runs, and one that is still running is enough. The cost is that of a new process.

        A process is silent while it starts too, which says nothing about its tests.
        """
        return self.is_allowed and tests > 1 and tests * max(mean, self._pace, silence - 2 * cost) > 3 * cost

    def ends_process(self, last: str, following: str, seconds: float, cost: float) -> bool:
        is_time = self.is_allowed and seconds > max(PROCESS_SECONDS, 50 * cost)
        return is_time and self.can_cut(last, following)

    def split(self, shard: Shard) -> Shard:
        """Take about the last half of a shard."""
        tests = list(shard)
        # A shard keeps its first test, or workers that are still starting could take it from each other for ever.
        cuts = [at for at in range(1, len(tests)) if self.can_cut(tests[at - 1], tests[at])]
        cut = min(cuts, key=lambda at: abs(at - len(tests) // 2), default=len(tests))
        return deque(reversed([shard.pop() for _ in tests[cut:]]))

    def can_cut(self, one: str, other: str) -> bool:
        return self.groups.get(one, one) != self.groups.get(other, other)
