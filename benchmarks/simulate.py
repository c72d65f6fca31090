"""A simulation: the real runner and scheduler on a virtual clock, with workers that replay durations.csv.

Usage: python -m benchmarks.simulate RELEASE
"""

import asyncio
import csv
import heapq
import os
import selectors
import sys
import tempfile
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path
from unittest import mock

from torchgate.config.rules import excludes, files
from torchgate.config.rules.policy import Policy
from torchgate.config.settings import Settings
from torchgate.pipeline import gate
from torchgate.runner.context import Context
from torchgate.runner.model import Launch, with_urgency
from torchgate.runner.pool import Pool
from torchgate.runner.process import LATE
from torchgate.runner.schedule import GPU_SHARES, Machine, choose
from torchgate.runner.source import FORK_SECONDS
from torchgate.runner.suite import SuiteRun
from torchgate.slurm import shares
from torchgate.store.journal import Journal

from benchmarks.peers import Release

GB = 1 << 30
MACHINES = [Machine(cores, 4 * cores * GB, gpus) for cores, gpus in [(16, 0), (64, 0), (128, 0), (64, 4), (128, 8)]]
NODES = [2, 4, 8, 16, 32]
MOST_TESTS = 400  # a larger suite is replayed in this many pieces
IMPORT_SECONDS = 4.4  # what a new interpreter takes longer than a fork
ORDINARY = {"cause": "test", "case": "", "again": False}
EXIT = {"event": "exit", "code": 0, "stacks": "", "output": "", "cpu": 0, "memory": 0}


def recorded():
    """For each suite, the seconds of its listing and of its tests: the longest in the middle, and the rest alike."""
    with Path(__file__).with_name("durations.csv").open() as file:
        for row in csv.DictReader(line for line in file if not line.startswith("#")):
            count, total, longest = min(int(row["tests"]), MOST_TESTS), float(row["seconds"]), float(row["longest"])
            tests = [(total - longest) / max(1, count - 1)] * count
            if tests:
                tests[count // 2] = longest
            yield row["suite"], (float(row["listing"]), tests)


class Clock(selectors.DefaultSelector):
    now = 0.0

    def select(self, timeout=None):
        self.now += timeout and timeout + 1e-9
        return []


class Worker:
    def __init__(self, workers, suite=None):
        self.forked, self.exit, self.on_exit, self.suite = suite is not None, None, [], suite
        self._workers, self._events, self._busy_until = workers, [], time.monotonic()

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        await self.stop()

    def _after(self, delay, **event):
        self._busy_until = max(self._busy_until, time.monotonic()) + delay
        self._events.append((self._busy_until, event))

    def send(self, **message):
        if "job" in message:
            self.suite = message["script"]
            listing, tests = self._workers.durations[self.suite]
            names = [f"T.{at}" for at in range(len(tests))]
            forks = self._workers.forks
            fields = {"tests": names, "serial": [], "fixtures": [], "can_fork": forks}
            self._after(listing + IMPORT_SECONDS * (not forks), event="listed", **fields)
        elif test := message.get("test"):
            seconds = self._workers.durations[self.suite][1][int(test[2:])]
            self._after(0, event="start", test=test)
            self._after(seconds, event="end", outcome="passed", message="", seconds=seconds, **ORDINARY)
        elif "test" in message:
            self._after(FORK_SECONDS, **EXIT)

    async def next(self, timeout):
        # Nothing here hangs, so there is no need to wake before the event.
        if not self._events:
            return LATE
        due, event = self._events.pop(0)
        await asyncio.sleep(due - time.monotonic())
        return event

    async def stop(self, stacks=False):
        self.exit = EXIT
        return EXIT


class Workers:
    def __init__(self, durations, forks):
        self.durations, self.forks = durations, forks

    def start(self, *_):
        return Worker(self)

    def fork(self, template, *_):
        return Worker(self, template.suite)


def simulate(machine, suites, durations):
    async def run(out):
        policy, workers = Policy([], [], excludes.DisabledTests()), Workers(durations, forks=not machine.gpus)
        settings = Settings(test_timeout=1e6, suite_timeout=1e6)
        context = Context(settings, policy, Journal(out), Pool(machine), workers, None, out, lambda _: {}, [])
        records = [context.journal.suite(suite.name, log="log") for suite in suites]
        await asyncio.gather(*(SuiteRun(context, s, s.start, record).run() for s, record in zip(suites, records)))
        assert context.journal.results.tally() == {"passed": sum(len(durations[s.name][1]) for s in suites)}

    clock = Clock()
    with (
        tempfile.TemporaryDirectory() as out,
        mock.patch("time.monotonic", lambda: clock.now),
    ):
        asyncio.SelectorEventLoop(clock).run_until_complete(run(Path(out)))
    return clock.now


def on_nodes(count, machine, suites, durations):
    """The slowest task, with no time in the queue."""
    by_name = {suite.name: suite for suite in suites}
    loads = {suite.name: shares.load(suite, machine) for suite in suites}
    parts = [[by_name[name] for name in share] for share in shares.deal(loads, count)]
    return max(simulate(machine, with_urgency(part, bool(machine.gpus)), durations) for part in parts)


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
        request = gate.Request(release.tree, release.python, {**os.environ, "XDG_CACHE_HOME": cache}, files.catalogue())
        planned = [replace(suite, start=Launch(suite.name, "", {})) for suite in gate.plan(request).suites]
    print(f"SIMULATION of {len(planned)} suites; model of run_test.py: {model_of_run_test(planned, durations):.0f} s")
    for machine in MACHINES:
        suites = with_urgency(planned, bool(machine.gpus))
        seconds, (limit, bound) = simulate(machine, suites, durations), lower_bound(machine, suites, durations)
        print(
            f"{machine.cores} cores, {machine.gpus} GPUs: {seconds:.0f} s, "
            f"{seconds / bound:.2f}x the lower bound of {bound:.0f} s ({limit})",
            flush=True,
        )
    for machine in (MACHINES[0], MACHINES[3]):
        times = ", ".join(f"{count}: {on_nodes(count, machine, planned, durations):.0f} s" for count in NODES)
        print(f"nodes of {machine.cores} cores and {machine.gpus} GPUs, {times}", flush=True)
