"""A simulation of the time left: the real runner on a virtual clock, with durations that it does not expect.

The runner has the shipped timings. What happens is durations.csv, times a factor for the machine (a half to three), and
one for each suite (a third of them are off by more than two). A suite's slow tests come in runs.

Usage: python -m benchmarks.estimate [SEEDS [FIRST_SEED]]
"""

import math
import random
import statistics
import sys
import tempfile
from pathlib import Path

from torchgate.kinds.distributed import RANKS
from torchgate.kinds.pytorch import QUICK, PyTorch
from torchgate.runner.model import Suite, with_urgency
from torchgate.runner.schedule import Machine, Need
from torchgate.store import pulse, timings
from torchgate.worker.protocol import Ended

from benchmarks.simulate import GB, recorded
from tests.support.virtual import Node, Script, launch

MOST_TESTS = 200  # a larger suite is replayed in this many pieces
# The number of suites (0: the quick profile), the cores, and whether the suites' timings are known
CASES = [(0, 2, True), (0, 2, False), (10, 4, True), (60, 16, True), (616, 64, True)]
MOMENTS = 50  # of each run, evenly spread


def script(listing, tests, speed, chance):
    weights, level = [], 0.0
    for _ in tests[:MOST_TESTS]:
        level = 0.7 * level + chance.gauss(0, 0.8)
        weights.append(math.exp(level))
    total = sum(tests) * speed * chance.lognormvariate(0, 0.7)
    ends = {f"T.{at}": Ended("passed", seconds=total * weight / sum(weights)) for at, weight in enumerate(weights)}
    return Script(ends, listing=listing * speed)


def suite(name, seconds):
    """Without a tree, the name must tell what it needs."""
    lock = "port 6789" if "distributed" in name and "dynamo" in name else None
    need = Need(cores=RANKS if "distributed" in name else 1, lock=lock)
    return Suite(name, launch(name), need, divisible=not lock, seconds=seconds)


def ratios(seed, count, cores, is_known):
    """The estimate over the time that was really left, at each moment. None where there was no estimate."""
    chance, durations, expected = random.Random(seed), dict(recorded()), timings.load(*PyTorch.shipped_timings)
    names = sorted(durations.keys() & expected.keys())
    names = chance.sample(names, min(count, len(names))) if count else [name for name in QUICK if name in names]
    speed, seen = math.exp(chance.uniform(math.log(0.5), math.log(3))), []
    scripts = {name: script(*durations[name], speed, chance) for name in names}
    suites = with_urgency([suite(name, expected[name].seconds if is_known else 10) for name in names], gpus=0)
    node = Node(scripts, Machine(cores, 4 * cores * GB), has_timeouts=False, longest_run=1e6)
    node.show = lambda now: seen.append((node.clock.now, now.left))
    with tempfile.TemporaryDirectory() as out:
        node.run(Path(out), suites, test_timeout=1e6, suite_timeout=1e6)
    for moment in ((at + 0.5) / MOMENTS * node.clock.now for at in range(MOMENTS)):
        time, left = max(each for each in seen if each[0] <= moment)
        yield left and left / (node.clock.now - time)


def summary(found):
    """The median factor by which it is off, and how often it is there, and its range too short or too long."""
    given, (low, high) = list(filter(None, found)), pulse.RANGE
    short, long = sum(ratio * high < 1 for ratio in given), sum(ratio * low > 1 for ratio in given)
    median = statistics.median(max(ratio, 1 / ratio) for ratio in given)
    return median, len(given) / len(found), short / len(given), long / len(given)


if __name__ == "__main__":
    seeds, first = [*map(int, sys.argv[1:]), *(10, 0)[len(sys.argv) - 1 :]]
    for case in CASES:
        runs = range(first, first + (seeds if case[0] < 100 else math.ceil(seeds / 5)))
        found = [ratio for seed in runs for ratio in ratios(seed, *case)]
        median, given, short, long = summary(found)
        print(
            f"SIMULATION of {case[0] or 'the quick'} suites on {case[1]} cores{'' if case[2] else ', no timings'}, "
            f"{len(runs)} runs: an estimate {given:.0%} of the time, off by {median:.2f}x in the median; "
            f"the range holds {1 - short - long:.0%} of the time, and is too short {short:.0%}",
            flush=True,
        )
