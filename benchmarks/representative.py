"""A seeded sample of a whole run of 2.6.0, under torchgate and its peers, each once and with cold caches.

Usage: python -m benchmarks.representative RELEASE [--older PYTHON] [SIDE...]
PYTHON has an older torchgate installed. CPU time is the whole machine's, so nothing else may run.
"""

import argparse
import csv
import json
import random
import re
from collections import defaultdict
from pathlib import Path

import psutil

from benchmarks.peers import Release, differences
from benchmarks.record import DURATIONS

SECONDS, SEED = 600, 0  # of the tests, by durations.csv
PER_SUITE = 100  # seconds: in a whole run, too, most of the time is in suites that are long beside their start
GROUPS = {"inductor": "inductor/", "dynamo": "dynamo/|export/", "distributed": "distributed/", "operators": ""}
NOT_FOR_XDIST = re.compile("distributed_spawn|cpp_extensions|doctests")  # they need their handlers


def sample():
    """For each suite, the part of its tests to run. Each group has its share of the time, and draws by time."""
    groups, draw, chosen = defaultdict(dict), random.Random(SEED), {}
    for row in csv.DictReader(line for line in DURATIONS.read_text().splitlines() if line[0] != "#"):
        group = next(group for group, pattern in GROUPS.items() if re.match(pattern, row["suite"]))
        groups[group][row["suite"]] = float(row["seconds"])
    whole = sum(sum(suites.values()) for suites in groups.values())
    for group in GROUPS:
        seconds = SECONDS * sum(groups[group].values()) / whole
        count = max(1, round(seconds / PER_SUITE))
        left = {name: its for name, its in groups[group].items() if its > seconds and not NOT_FOR_XDIST.search(name)}
        for _ in range(count):
            (name,) = draw.choices(list(left), list(left.values()))
            chosen[name] = seconds / count / left.pop(name)
    return chosen


def busy():
    times = psutil.cpu_times()
    return times.user + times.nice + times.system


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("release", type=Path)
    parser.add_argument("sides", nargs="*")
    parser.add_argument("--older", metavar="PYTHON")
    options, suites = parser.parse_intermixed_args(), sample()
    print(", ".join(f"{part:.1%} of {name}" for name, part in suites.items()), flush=True)
    release, older = Release(options.release.absolute()), Release(options.release.absolute(), options.older)
    release.torchgate(["test_complex"])  # fills the page cache and the bytecode caches, for all sides
    for each in (release, older):
        each.env.update(each.recording("/dev/null"), RECORD_SAMPLE=json.dumps(suites))
    sides = {"torchgate": release.torchgate, "run_test.py": release.run_test, "pytest-xdist": release.xdist}
    sides |= {"older": older.torchgate} if options.older else {}
    sides["no-shortcuts"], first = lambda names: release.torchgate(names, "--no-shortcuts"), None
    for side in options.sides or list(sides)[:-1]:
        before, ran = busy(), sides[side](list(suites))
        first = first or ran
        odd = differences(ran, first)
        print(
            f"{side}: {ran.seconds:.0f} s ({ran.seconds / first.seconds:.2f}x), {busy() - before:.0f} s of CPU; "
            f"{len(ran.outcomes)} tests, {len(odd)} not as on the first side {list(odd.items())[:5]}",
            flush=True,
        )
        for suite in ran.results["suites"] if ran.results else ():
            print(f"    {suite['name']}: {sum(test['seconds'] for test in suite['tests']):.0f} s in its tests")


if __name__ == "__main__":
    main()
