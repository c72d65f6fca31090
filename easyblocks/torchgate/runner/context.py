"""What all the suites of a run share."""

from __future__ import annotations

import contextlib
import re
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Callable

from torchgate.config.rules.policy import Policy
from torchgate.config.settings import Settings
from torchgate.model.results import Span, SuiteResult
from torchgate.runner.batch import BatchRun
from torchgate.runner.clock import CLOCK
from torchgate.runner.fork_server import ForkServer
from torchgate.runner.pool import Pool
from torchgate.runner.process import Process
from torchgate.runner.sample import Budget
from torchgate.runner.schedule import Grant
from torchgate.runner.workers import Workers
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
    budget: Budget | None = None
    active: dict[Process, Activity] = field(default_factory=dict)
    spent: dict[str, float] = field(default_factory=dict)  # the seconds of each suite's processes that have ended
    show: Callable[[Pulse], None] | None = None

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
            self.spent[suite.name] = self.spent.get(suite.name, 0) + (end - start) * (suite.variant != HANDLER)
            cpu = min(exit.cpu, end - start) if process.idle_since else exit.cpu  # a server's includes its forks'
            times = (round(seconds, 3) for seconds in (start - self.began, end - start, cpu))
            with contextlib.suppress(OSError):  # a full disk stops the run at its next result
                self.journal.span(suite, Span._make([*times, exit.memory]))

        process.on_exit.append(record)


def log_name(suite: str, variant: str | None) -> str:
    """A CTest test, and so a suite, can be called anything."""
    folders = "/".join(map(_plain, suite.split("/")[-8:]))
    return f"logs/{folders}{f'.{_plain(variant)}' if variant else ''}.log"


def _plain(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_=.-]+|^\.*$", "_", text)[:100]
