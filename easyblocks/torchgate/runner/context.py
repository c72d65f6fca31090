"""What all the suites of a run share."""

from __future__ import annotations

import contextlib
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Callable

from torchgate.config.rules.policy import Decision, Policy
from torchgate.config.settings import Settings
from torchgate.model import events
from torchgate.model.results import Span, SuiteResult
from torchgate.model.verdict import some
from torchgate.runner.batch import BatchRun
from torchgate.runner.clock import CLOCK, TimeLimit
from torchgate.runner.model import Launch, Suite
from torchgate.runner.pool import Pool, Ticket
from torchgate.runner.process import Process
from torchgate.runner.schedule import GPU_SHARES, Grant
from torchgate.runner.workers import ForkServer, Workers
from torchgate.store.journal import Journal
from torchgate.store.pulse import Pulse
from torchgate.worker.protocol import Exit

HANDLER = "handler"  # the variant that stands for a handler itself, until it has ended well


@dataclass
class Activity:
    """What a process is there for."""

    record: SuiteResult
    start: float = field(default_factory=lambda: time.monotonic())
    since: float = field(default_factory=CLOCK.now)  # its start, on the clock for limits
    batch: BatchRun | None = None


@dataclass
class Context:
    settings: Settings
    policy: Policy
    journal: Journal
    pool: Pool
    workers: Workers
    fork_server: ForkServer | None
    out: Path
    gpu_env: Callable[[Grant], dict[str, str]]
    tests: list[str]  # globs; none means all
    began: float = field(default_factory=time.monotonic)
    progress: dict[str, float] = field(default_factory=dict)  # how much of each suite is done, from 0 to 1
    fallbacks: dict[str, set[str]] = field(default_factory=dict)  # the suites that were not forked, by the reason
    active: dict[Process, Activity] = field(default_factory=dict)
    spent: dict[str, float] = field(default_factory=dict)  # the seconds of each suite's processes that have ended
    gpu_parts: dict[str, float] = field(default_factory=dict)  # how much of those a parted suite held a GPU for
    show: Callable[[Pulse], None] | None = None
    note_loaded: Callable[[set[str]], None] | None = None  # gets the paths of what a process has loaded

    def note_fallbacks(self) -> None:
        for what, names in sorted(self.fallbacks.items()):
            count = f" ({len(names)} suites)" if len(names) > 1 else ""
            self.journal.note(f"{what}: {some(sorted(names))}{count}")

    @property
    def may_fork(self) -> bool:
        """A test can fail only because it was forked. So forking needs a retry, which runs in a new interpreter."""
        return self.settings.fork and self.settings.retries > 0

    @property
    def shortcuts(self) -> str:
        """Their folder, if they are on. Like forking, they need a retry that runs without them."""
        return str(self.workers.scratch / "shortcuts") if self.settings.shortcuts and self.settings.retries else ""

    def watch(self, process: Process, suite: SuiteResult) -> None:
        """Have the process's time and memory recorded when it ends."""
        self.active[process] = Activity(suite)
        start = self.active[process].start

        def record(exit: Exit) -> None:
            end = process.idle_since or time.monotonic()
            del self.active[process]
            if suite.variant != HANDLER:
                self.spent[suite.name] = self.spent.get(suite.name, 0) + end - start
            cpu = min(exit.cpu, end - start) if process.idle_since else exit.cpu  # a server's includes its forks'
            times = (round(seconds, 3) for seconds in (start - self.began, end - start, cpu))
            with contextlib.suppress(OSError):  # a full disk stops the run at its next result
                self.journal.add(events.ProcessEnded(suite.key, Span._make([*times, exit.memory])))
                if self.note_loaded:
                    self.note_loaded(process.loaded)

        process.on_exit.append(record)


class RuledSuite:
    """One start of a suite, with what the rules and settings say of it."""

    def __init__(self, context: Context, suite: Suite, launch: Launch, record: SuiteResult) -> None:
        policy = context.policy.for_suite(suite.name)
        self.context, self.suite, self.record = context, suite, record
        self.env = policy.env  # the variables that rules set
        self.launch = launch.with_env(self.env)
        self.need = replace(suite.need, alone=suite.need.alone or "serial" in policy.whole)
        if gpus := policy.whole.get("gpus"):
            self.need = replace(self.need, gpu_shares=GPU_SHARES, gpus=max(gpus.value, self.need.gpus))
        self.is_for_cpu = None if gpus else suite.is_for_cpu
        self._own_limit: float | None = policy.whole["timeout"].value if "timeout" in policy.whole else None
        self.time = TimeLimit(self._own_limit or context.settings.suite_limit(0))
        self.decisions: dict[str, Decision] = {}

    def take_listing(self, tests: Sequence[str]) -> None:
        self.decisions = self.context.policy.for_tests(self.suite.name, tests)
        settings = self.context.settings
        longer = [limit for limit in map(self.limit, self.decisions) if limit > settings.test_timeout]
        self.time.limit = self._own_limit or settings.suite_limit(len(tests), longer)

    def ruled(self, action: str) -> set[str]:
        return {test for test, decision in self.decisions.items() if action in decision}

    def limit(self, test: str | None) -> float:
        """For a test, or for the time outside any."""
        rule = self.decisions.get(test or "", {}).get("timeout")
        return float(rule.value) if rule else self.context.settings.test_timeout

    def allowed_retries(self, test: str) -> int:
        retries, flaky = self.context.settings.retries, self.decisions.get(test, {}).get("flaky")
        if not self.suite.may_pollute:  # the early retries are only for getting away from other tests
            retries = min(retries, 1)
        return max(retries, flaky.value) if retries and flaky else retries

    def ticket(self, rank: int, alone: bool = False) -> Ticket:
        need = replace(self.need, alone=alone or self.need.alone)
        return self.context.pool.ticket(need, (rank, self.suite.urgency))


def log_name(suite: str, variant: str | None) -> str:
    """A CTest test, and so a suite, can be called anything."""
    folders = "/".join(map(_plain, suite.split("/")[-8:]))
    return f"logs/{folders}{f'.{_plain(variant)}' if variant else ''}.log"


def _plain(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_=.-]+|^\.*$", "_", text)[:100]
