"""How long a run will take, or has still to go. Pure. benchmarks/estimate.py measures its error."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from torchgate.runner.model import Suite
from torchgate.runner.schedule import GUESTS, Machine, cut_to, part_of_gpus

START = 1.0  # seconds that a suite takes beyond its timing
LEAST_SHARE = 0.03  # of the expected work, which must be done before there is an estimate


class Work(NamedTuple):
    suite: Suite
    spent: float  # seconds, summed over its processes
    part: float  # of its tests, from 0 to 1
    longest: float = 0.0  # the seconds of its oldest test that is still running
    is_done: bool = False

    @property
    def expected(self) -> float:
        return self.suite.seconds + START


def expected_seconds(suites: Iterable[Suite], machine: Machine) -> float:
    return max(_loads(((suite, suite.seconds) for suite in suites), machine).values(), default=0)


def seconds_left(works: Sequence[Work], machine: Machine) -> float | None:
    """None while too little is known."""
    done = sum(work.expected * work.part for work in works)
    if done <= LEAST_SHARE * sum(work.expected for work in works):
        return None
    # How much longer than expected things take here. A suite that has only begun says little about that.
    pace = sum(work.spent * work.part for work in works) / sum(work.expected * work.part**2 for work in works)
    loads = _loads(((work.suite, _rest(work, pace)) for work in works if not work.is_done), machine)
    loads["all", "cores"] += max(work.longest for work in works)  # the last tests leave cores idle
    return max(loads.values())


def _loads(times: Iterable[tuple[Suite, float]], machine: Machine) -> dict[tuple[str, str], float]:
    """For how long these suites keep each resource busy. A run takes as long as the busiest one."""
    loads: dict[tuple[str, str], float] = defaultdict(float)
    for suite, seconds in times:
        need = cut_to(machine, suite.need)
        loads["all", "cores"] += seconds * need.cores / machine.cores
        loads["all", "memory"] += seconds * need.memory / max(1, machine.memory)
        if machine.gpus:
            loads["all", "GPUs"] += seconds * suite.gpu_part * part_of_gpus(machine, need)
            loads["all", "guests"] += seconds * (1 - suite.gpu_part) / (GUESTS * machine.gpus)
        if need.lock:
            loads["lock", need.lock] += seconds
        if not suite.divisible:
            loads["suite", suite.name] = seconds
    return loads


def _rest(work: Work, pace: float) -> float:
    """The further a suite has come, the more its own pace counts. A long test is taken to be half way."""
    before = max(pace * work.expected, work.spent)
    return max((1 - work.part) * (work.spent + (1 - work.part) * before), work.longest, START)
