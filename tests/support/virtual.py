"""The real runner, journal and resume on a virtual clock, with workers that follow a script and start no process."""

import asyncio
import contextlib
import math
import selectors
from collections import deque
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import Callable, NamedTuple
from unittest import mock

from torchgate.config.rules.policy import Policy
from torchgate.config.settings import Settings
from torchgate.model import events
from torchgate.model.results import Fingerprint, Limits, Origin, Selection
from torchgate.pipeline import budget, resume
from torchgate.runner.clock import CLOCK
from torchgate.runner.context import Context
from torchgate.runner.model import Launch, Suite
from torchgate.runner.pool import Pool
from torchgate.runner.run import run_suites
from torchgate.runner.schedule import Machine
from torchgate.runner.spawner import FORK_SECONDS
from torchgate.store.journal import Journal
from torchgate.worker.protocol import Command, Ended, Exit, Listed, Next, Started

HANGS = None  # in place of an exit code
PASSES, SKIPS, FAILS = Ended("passed", seconds=1), Ended("skipped", "No"), Ended("failed", "AssertionError", 1)
TEARDOWN_FAILS = Ended("error", "OSError", 1, cause="teardown")
CRASHES, NEVER_ENDS = Exit(-11), Ended("passed", seconds=math.inf)


class Script(NamedTuple):
    """A suite. A test is how it ends, or a function that tells so from the tests that its process has run before."""

    tests: dict
    exit: Callable = lambda history: 0
    fixtures: tuple = ()
    serial: tuple = ()
    listing: float = 1.0  # seconds
    can_fork: bool = True
    teardown: object = None  # how the last test of each process ends, if a shared teardown is bad


def in_turn(*ends):
    """A test whose attempts end like these. The last one repeats."""
    left = deque(ends)
    return lambda history: left.popleft() if len(left) > 1 else left[0]


def after(test, end):
    """A test that passes, unless that one ran earlier in its process."""
    return lambda history: end if test in history else PASSES


class Clock(selectors.SelectSelector):
    """Where an event loop would wait, it jumps."""

    def __init__(self, limit):
        super().__init__()
        self.now, self._limit = 0.0, limit

    def select(self, timeout=None):
        assert timeout is not None and self.now < self._limit, "the run does not end"
        self.now += timeout and timeout + 1e-9
        return []

    def run(self, work):
        with (
            mock.patch("time.monotonic", lambda: self.now),
            contextlib.closing(asyncio.SelectorEventLoop(self)) as loop,
        ):
            loop.run_until_complete(work)


class Worker:
    """Stands for runner.process.Process, and answers as worker.session.Session does."""

    def __init__(self, node, suite, forked, is_guest):
        self.suite, self.forked, self.is_guest, self.history = suite, forked, is_guest, []
        self.exit, self.idle_since, self.on_exit, self.loaded = None, None, [], set()
        self.began, self.ended = node.clock.now, None
        self._node, self._script, self._inbox = node, node.scripts[suite], deque()
        self._life, self._pending = self._live(), None

    def _live(self):
        """Gives each event with the seconds that lead up to it."""
        script, has_failed = self._script, False
        if not self.forked:
            can_fork = self._inbox.popleft().may_fork and script.can_fork
            yield script.listing, Listed(list(script.tests), script.serial, script.fixtures, can_fork)
        self._inbox.popleft()  # the batch
        while (test := self._inbox.popleft().test) is not None:
            end = script.tests[test]
            end = end(list(self.history)) if callable(end) else end
            self.history.append(test)
            yield 0, Started(test)
            if script.teardown and self._inbox[0].test is None:
                end = script.teardown
            again = has_failed and end is SKIPS
            yield getattr(end, "seconds", 0), Ended(end.outcome, again=True) if again else end
            has_failed |= end.outcome in ("failed", "error")
        code = script.exit(self.history)
        yield math.inf if code is HANGS else FORK_SECONDS, Exit(code)

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        await self.stop()

    def send(self, message):
        assert not isinstance(message, Next) or message.test is None or message.test in self._script.tests
        self._inbox.append(message)

    has_events = False

    def waiting(self):
        return None

    async def next(self, timeout):
        if self.exit:
            return self.exit
        if not self._pending:
            seconds, event = next(self._life)
            self._pending = self._node.clock.now + seconds, event
        due, event = self._pending
        if self._node.has_timeouts and due > self._node.clock.now + timeout:
            return await asyncio.sleep(timeout)
        await asyncio.sleep(due - self._node.clock.now)
        self._pending = None
        return self._finish(event) if isinstance(event, Exit) else event

    async def stop(self, stacks=False):
        return self.exit or self._finish(Exit(-9))

    def _finish(self, exit):
        self.exit, self.ended = exit, self._node.clock.now
        for callback in self.on_exit:
            callback(exit)
        return exit


@dataclass
class Node:
    """Stands for runner.workers.Workers. After a run, it has that run's clock and processes."""

    scripts: dict
    machine: Machine = Machine(cores=1, memory=1 << 40)
    has_timeouts: bool = True  # without them a long run is simulated much faster
    longest_run: float = 1e5
    show: Callable = None  # gets each pulse
    timings: dict = field(default_factory=dict)  # for a budget, by the suites' names
    topics: dict = field(default_factory=dict)
    scratch = Path("unused")

    def start(self, launch, log):
        self.processes.append(Worker(self, launch.command.script, forked=False, is_guest=".cpu" in log.suffixes))
        return self.processes[-1]

    def fork(self, server, env, cwd, log):
        assert not server.exit and not server.history
        self.processes.append(Worker(self, server.suite, forked=True, is_guest=server.is_guest))
        return self.processes[-1]

    def histories(self):
        """The tests of each process that ran any."""
        return [process.history for process in self.processes if process.history]

    def run(self, out, suites=None, rules=(), files=None, **settings):
        """Runs all scripts, or goes on from the journal that the folder has. Returns the results."""
        self.clock, self.processes = Clock(self.longest_run), []
        suites = suites or [Suite(name, launch(name)) for name in self.scripts]
        names, settings = [suite.name for suite in suites], Settings(**{"test_timeout": 10, **settings})
        policy = Policy(rules, names)
        plan = SimpleNamespace(settings=settings, policy=policy, suites=suites, names=names, excluded={})
        plan.machine, plan.timings_file = self.machine, out / "no-timings"
        plan.timings, plan.topics = self.timings, self.topics
        with Journal(out) as journal:
            journal.load()
            journal.add(events.Began(Origin(), Limits(max_failed_tests=0), Selection(wanted=names)))
            resume.prepare(journal, plan, Fingerprint(files=files or {}, retries=settings.retries))
            pool = Pool(self.machine)
            context = Context(settings, policy, journal, pool, self, None, out, _no_env, [], 0, show=self.show)
            sample = settings.budget and budget.Budget(context, plan, -CLOCK.suspended, None)
            self.clock.run(sample.spend() if sample else run_suites(context, suites))
            journal.add(events.Ended(self.clock.now))
        assert all(each.exit for each in self.processes), "one outlived it"
        return journal.results


def launch(suite):
    return Launch("scripted", Command(suite, may_fork=True))


def _no_env(grant):
    return {}
