"""A simulation: the real runner and scheduler on a virtual clock, with workers that replay durations.csv.

Usage: python -m benchmarks.simulate RELEASE
"""

import contextlib
import csv
import heapq
import io
import os
import sys
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path

from torchgate.config.request import Request
from torchgate.config.rules import files
from torchgate.pipeline import gate
from torchgate.runner import shards
from torchgate.runner.model import with_urgency
from torchgate.runner.schedule import GPU_SHARES, Machine, choose
from torchgate.slurm import shares
from torchgate.worker.protocol import Ended

from benchmarks.peers import Release
from tests.support.virtual import Node, Script, launch

GB = 1 << 30
MACHINES = [Machine(cores, 4 * cores * GB, gpus) for cores, gpus in [(16, 0), (64, 0), (128, 0), (64, 4), (128, 8)]]
NODES = [2, 4, 8, 16, 32]
MOST_TESTS = 400  # a larger suite is replayed in this many pieces
IMPORT_SECONDS = 4.4  # what a new interpreter takes longer than a fork


def recorded():
    """For each suite, the seconds of its listing and of its tests: the longest in the middle, and the rest alike."""
    with Path(__file__).with_name("durations.csv").open() as file:
        for row in csv.DictReader(line for line in file if not line.startswith("#")):
            count, total, longest = min(int(row["tests"]), MOST_TESTS), float(row["seconds"]), float(row["longest"])
            tests = [(total - longest) / max(1, count - 1)] * count
            if tests:
                tests[count // 2] = longest
            yield row["suite"], (float(row["listing"]), tests)


def simulate(machine, suites, durations, parts=None):
    """On a GPU node, where most suites open the GPU, every process is charged a new interpreter."""
    scripts = {}
    for suite in suites:
        listing, seconds = durations[suite.name]
        tests = {f"T.{at}": Ended("passed", seconds=each) for at, each in enumerate(seconds)}
        if parts:
            tests = {test: tests[test] for test in shards.part(list(tests), {}, *parts[suite.name])[0]}
        scripts[suite.name] = Script(
            tests, listing=listing + IMPORT_SECONDS * bool(machine.gpus), can_fork=not machine.gpus
        )
    node = Node(scripts, machine, has_timeouts=False, longest_run=1e6)
    with tempfile.TemporaryDirectory() as out, contextlib.redirect_stderr(io.StringIO()):
        results = node.run(Path(out), suites, test_timeout=1e6, suite_timeout=1e6)
    assert results.tally() == {"passed": sum(len(script.tests) for script in scripts.values())}
    return node.clock.now


def on_nodes(count, machine, suites, durations):
    """The slowest task, with no time in the queue."""
    by_name = {suite.name: suite for suite in suites}
    loads = {suite.name: shares.load(suite, machine) for suite in suites}
    return max(
        simulate(machine, with_urgency([by_name[name] for name in share], machine.gpus), durations, share)
        for share in shares.deal(loads, count)
    )


def lower_bound(machine, suites, durations):
    """The busiest resource or the longest chain, with one listing for each suite."""
    loads = Counter()
    for suite in suites:
        listing, tests = durations[suite.name]
        ((_, grant),) = choose(machine, [], [suite.need])
        seconds = listing + sum(tests) + IMPORT_SECONDS * bool(machine.gpus)
        loads["cores"] += seconds * grant.need.cores / machine.cores
        loads["memory"] += seconds * grant.need.memory / machine.memory
        loads["GPUs"] += seconds * grant.need.gpu_shares * len(grant.gpus) / (GPU_SHARES * machine.gpus or 1)
        loads[f"the lock {grant.need.lock}"] += seconds * bool(grant.need.lock)
        loads[suite.name] = listing + max(tests, default=0) if suite.divisible else seconds
    return loads.most_common(1)[0]


def model_of_run_test(suites, durations):
    """Serial suites one by one; the others twice each, the longest first, on three processes."""
    serial, lanes = 0.0, [0.0] * 3
    for suite in sorted(suites, key=lambda suite: -suite.seconds):
        listing, tests = durations[suite.name]
        start = listing + IMPORT_SECONDS
        serial += start
        if suite.need.gpu_shares == GPU_SHARES:
            serial += sum(tests)
        else:
            heapq.heapreplace(lanes, lanes[0] + start + sum(tests))
    return serial + max(lanes)


if __name__ == "__main__":
    release, durations = Release(Path(sys.argv[1]).absolute()), dict(recorded())
    with tempfile.TemporaryDirectory() as cache:  # shipped timings only
        request = Request(release.tree, release.python, {**os.environ, "XDG_CACHE_HOME": cache}, files.catalogue())
        planned = [replace(suite, start=launch(suite.name)) for suite in gate.plan(request).suites]
    planned = [suite for suite in planned if suite.name != "torchgate/kernels"]  # which run_test.py lacks
    print(f"SIMULATION of {len(planned)} suites; model of run_test.py: {model_of_run_test(planned, durations):.0f} s")
    for machine in MACHINES:
        suites = with_urgency(planned, machine.gpus)
        seconds, (limit, bound) = simulate(machine, suites, durations), lower_bound(machine, suites, durations)
        print(
            f"{machine.cores} cores, {machine.gpus} GPUs: {seconds:.0f} s, "
            f"{seconds / bound:.2f}x the lower bound of {bound:.0f} s ({limit})",
            flush=True,
        )
    for machine in (MACHINES[0], MACHINES[3]):
        times = ", ".join(f"{count}: {on_nodes(count, machine, planned, durations):.0f} s" for count in NODES)
        print(f"nodes of {machine.cores} cores and {machine.gpus} GPUs, {times}", flush=True)
