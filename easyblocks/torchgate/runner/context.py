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
from torchgate.runner.fork_server import ForkServer
from torchgate.runner.pool import Pool
from torchgate.runner.process import Process
from torchgate.runner.sample import Budget
from torchgate.runner.schedule import Grant
from torchgate.runner.workers import Workers
from torchgate.store.journal import Journal
from torchgate.worker.protocol import Exit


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
        start = time.monotonic()

        def record(exit: Exit) -> None:
            end = process.idle_since or time.monotonic()
            times = (round(seconds, 3) for seconds in (start - self.began, end - start, exit.cpu))
            with contextlib.suppress(OSError):  # a full disk stops the run at its next result
                self.journal.span(suite, Span._make([*times, exit.memory]))

        process.on_exit.append(record)


def log_name(suite: str, variant: str | None) -> str:
    """A CTest test, and so a suite, can be called anything."""
    folders = "/".join(map(_plain, suite.split("/")[-8:]))
    return f"logs/{folders}{f'.{_plain(variant)}' if variant else ''}.log"


def _plain(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_=.-]+|^\.*$", "_", text)[:100]
