"""A simulation: the real runner and scheduler on a virtual clock, with workers that replay durations.csv.

Usage: python -m benchmarks.simulate RELEASE [machines] [budgets] [nodes]
No duration was measured on a GPU here. A test for the GPU takes as long as the mean test of its suite. devices.csv says
how many tests the dearest suites have for each device. All tests of the other suites hold a GPU.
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
from unittest import mock

from torchgate.config import host
from torchgate.config.request import Request
from torchgate.config.rules import files
from torchgate.kinds import topics
from torchgate.model.operators import is_cpu_variant, is_gpu_variant
from torchgate.pipeline import gate
from torchgate.runner import shards
from torchgate.runner.model import with_urgency
from torchgate.runner.schedule import GPU_SHARES, Machine, cut_to, part_of_gpus
from torchgate.slurm import shares
from torchgate.worker.kernel_faults import KERNELS
from torchgate.worker.protocol import Ended

from benchmarks.peers import Release
from tests.support.virtual import Node, Script, launch

GB = 1 << 30
DEVICES = "devices.csv"
MACHINES = [(16, 0), (64, 0), (128, 0), (64, 1), (64, 4), (128, 8)]  # cores and GPUs
WITH_BUDGET = [(2, 0), (64, 0), (64, 1), (64, 4)]
NODES = [2, 4, 8, 16, 32]
MOST_TESTS = 400  # a larger suite is replayed in this many pieces for each device
IMPORT_SECONDS = 4.4  # what a new interpreter takes longer than a fork
DRIVER_SECONDS = 2.0  # a guess at what it takes to start a GPU's driver
BUDGET = 300
# The names of the tests in each column of devices.csv.
NAMES = {"for_cpu": "TCPU.test_{}_cpu", "for_gpu": "TCUDA.test_{}_cuda", "may_need_gpu": "T.test_{}"}


def rows(name):
    with Path(__file__).with_name(name).open() as file:
        return list(csv.DictReader(line for line in file if not line.startswith("#")))


def recorded():
    """For each suite, the seconds of its listing and of its tests: the longest in the middle, and the rest alike."""
    for row in rows("durations.csv"):
        count, total, longest = min(int(row["tests"]), MOST_TESTS), float(row["seconds"]), float(row["longest"])
        tests = [(total - longest) / max(1, count - 1)] * count
        if tests:
            tests[count // 2] = longest
        yield row["suite"], (float(row["listing"]), tests)


def scripts_for(machine, most_tests=MOST_TESTS):
    counts = {row["suite"]: row for row in rows(DEVICES)} if machine.gpus else {}
    scripts, durations = {}, dict(recorded())
    for row in rows("durations.csv"):
        name, (listing, seconds) = row["suite"], durations[row["suite"]]
        mean, tests = float(row["seconds"]) / max(1, int(row["tests"])), {}
        if most_tests > MOST_TESTS:
            seconds = [mean] * int(row["tests"])
        if name not in counts:
            tests = {NAMES["may_need_gpu"].format(at): Ended("passed", seconds=each) for at, each in enumerate(seconds)}
        for column, pattern in NAMES.items() if name in counts else ():
            count = int(counts[name][column])
            pieces = min(count, most_tests)
            tests |= {pattern.format(at): Ended("passed", seconds=mean * count / pieces) for at in range(pieces)}
        scripts[name] = Script(tests, listing=listing)
        if machine.gpus:  # where most suites open the GPU, so that each of their processes imports them again
            scripts[name] = Script(tests, listing=listing + DRIVER_SECONDS, can_fork=False)
    return scripts


def simulate(machine, suites, scripts, parts=None):
    scripts = {suite.name: scripts[suite.name] for suite in suites}
    for name, part in (parts or {}).items():
        tests = scripts[name].tests
        scripts[name] = scripts[name]._replace(
            tests={test: tests[test] for test in shards.part([*tests], {}, *part)[0]}
        )
    node = Node(scripts, machine, has_timeouts=False, longest_run=1e6)
    results = run(node, suites, test_timeout=1e6, suite_timeout=1e6)
    assert results.tally() == {"passed": sum(len(script.tests) for script in scripts.values())}
    return node.clock.now


def run(node, suites, **settings):
    with tempfile.TemporaryDirectory() as out, contextlib.redirect_stderr(io.StringIO()):
        return node.run(Path(out), suites, **settings)


def on_nodes(count, machine, suites, scripts):
    """The slowest task, with no time in the queue, and its heaviest suite."""
    by_name = {suite.name: suite for suite in suites}
    loads = {suite.name: shares.load(suite, machine) for suite in suites}
    times = []
    for share in shares.deal(loads, count):
        own = with_urgency([by_name[name] for name in share], machine.gpus)
        heaviest = max(share, key=lambda name: loads[name].seconds / share[name][1])
        times.append((simulate(machine, own, scripts, share), heaviest))
    return max(times)


def lower_bound(machine, suites, scripts):
    """The busiest resource or the longest chain. The GPUs count only tests that are for them, and no imports."""
    loads = Counter()
    for suite in suites:
        script = scripts[suite.name]
        need = cut_to(machine, suite.need)
        times = [end.seconds for end in script.tests.values()]
        seconds = script.listing + sum(times)
        is_for_gpus = "distributed" in suite.name or "cuda" in suite.name
        on_gpus = sum(end.seconds for test, end in script.tests.items() if is_for_gpus or is_gpu_variant(test))
        loads["cores"] += seconds * need.cores / machine.cores
        loads["memory"] += seconds * need.memory / machine.memory
        loads["GPUs"] += on_gpus * part_of_gpus(machine, need)
        loads[f"the lock {need.lock}"] += seconds * bool(need.lock)
        loads[suite.name] = script.listing + max(times, default=0) if suite.divisible else seconds
    return loads.most_common(1)[0]


def model_of_run_test(suites, scripts):
    """Serial suites one by one; the others twice each, the longest first, on three processes."""
    serial, lanes = 0.0, [0.0] * 3
    for suite in sorted(suites, key=lambda suite: -suite.seconds):
        script = scripts[suite.name]
        start, seconds = script.listing + IMPORT_SECONDS, sum(end.seconds for end in script.tests.values())
        serial += start
        if suite.need.gpu_shares == GPU_SHARES:
            serial += seconds
        else:
            heapq.heapreplace(lanes, lanes[0] + start + seconds)
    return serial + max(lanes)


def plan_for(release, cores, gpus):
    """With the shipped timings only."""
    with tempfile.TemporaryDirectory() as cache, mock.patch.object(host, "cores", lambda: cores):
        request = Request(release.tree, release.python, {**os.environ, "XDG_CACHE_HOME": cache}, files.catalogue())
        plan = gate.plan(replace(request, assumed={"gpus": gpus}))
    suites = [
        replace(each, start=launch(each.name), is_for_cpu=each.is_for_cpu and is_cpu_variant) for each in plan.suites
    ]
    return Machine(cores, 4 * cores * GB, gpus), replace(plan, suites=suites)


def whole_run(release, cores, gpus):
    machine, plan = plan_for(release, cores, gpus)
    return machine, [suite for suite in plan.suites if suite.name != KERNELS], scripts_for(machine)


def show_machines(release):
    for cores, gpus in MACHINES:
        machine, suites, scripts = whole_run(release, cores, gpus)
        seconds, (limit, bound) = simulate(machine, suites, scripts), lower_bound(machine, suites, scripts)
        print(
            f"{cores} cores, {gpus} GPUs: {seconds:.0f} s, {seconds / bound:.2f}x the lower bound of {bound:.0f} s "
            f"({limit}); model of run_test.py: {model_of_run_test(suites, scripts):.0f} s",
            flush=True,
        )


def show_budgets(release):
    for cores, gpus in WITH_BUDGET:
        machine, plan = plan_for(release, cores, gpus)
        scripts, kernels = scripts_for(machine, most_tests=10**6), plan.timings[KERNELS]
        names = [NAMES[column] for column in list(NAMES)[: 1 + bool(gpus)]]
        end = Ended("passed", seconds=kernels.seconds / kernels.tests)
        tests = {name.format(at): end for at in range(kernels.tests) for name in names}
        scripts[KERNELS] = Script(tests, listing=kernels.listing + IMPORT_SECONDS, can_fork=False)
        wanted = topics.assign([suite.name for suite in plan.suites], bool(gpus))
        node = Node(scripts, machine, timings=plan.timings, topics=wanted)
        results = run(node, plan.suites, budget=BUDGET, test_timeout=1200)
        ran = {suite.name for suite in results.suites.values() if suite.tests}
        missed = [topic.name for name, topic in wanted.items() if name not in ran]
        on_gpus = sum(is_gpu_variant(test) for suite in results.suites.values() for test in suite.tests)
        print(
            f"a budget of {BUDGET} s on {cores} cores and {gpus} GPUs: {node.clock.now:.0f} s, {len(ran)} suites, "
            f"{sum(results.tally().values())} tests, {on_gpus} GPU variants; subsystems missed: {missed or 'none'}",
            flush=True,
        )


def show_nodes(release):
    for cores, gpus in ((16, 0), (64, 4)):
        for count in NODES:
            seconds, suite = on_nodes(count, *whole_run(release, cores, gpus))
            print(f"{count} nodes of {cores} cores and {gpus} GPUs: {seconds:.0f} s, with {suite}", flush=True)


if __name__ == "__main__":
    parts = {"machines": show_machines, "budgets": show_budgets, "nodes": show_nodes}
    for part in sys.argv[2:] or parts:
        parts[part](Release(Path(sys.argv[1]).absolute()))
