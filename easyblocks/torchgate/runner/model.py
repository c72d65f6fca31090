"""A suite, and how it is started."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Protocol, runtime_checkable

from torchgate.runner.schedule import Need
from torchgate.worker.channel import Message


@dataclass
class Site:
    """Where and how a project's tests are started."""

    cwd: str
    env: Mapping[str, str]
    args: Sequence[str]
    scratch: Path


@dataclass(frozen=True)
class Launch:
    """``[LAUNCHER] python FLAGS [-m pytest] SCRIPT ARGS``"""

    script: str
    cwd: str
    env: Mapping[str, str]
    args: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()
    launcher: tuple[str, ...] = ()
    bare_pytest: bool = False
    per_test: bool = False  # a process for each test
    shard: str = ""  # the part that run_test.py wanted; we run them all
    job: str = "suite"  # what the worker is asked to do
    together: tuple[str, ...] = ()  # its tests, if their own runner takes them all at once and keeps their time limits

    @cached_property
    def manner(self) -> Hashable:
        """Equal for launches whose imports of torch come out the same."""
        return self.cwd, frozenset(self.env.items()), self.args, self.flags


@runtime_checkable
class Handler(Protocol):
    """Code of the tree's that prepares a suite, and starts it once or several times."""

    cwd: str
    env: Mapping[str, str]
    args: Sequence[str]

    def parse(self, command: Message) -> Launch: ...

    def same(self, one: Launch, other: Launch) -> bool: ...

    def variant(self, launch: Launch, earlier: Sequence[Launch]) -> str | None: ...


@dataclass(frozen=True)
class Suite:
    name: str
    start: Launch | Handler
    need: Need = Need()
    divisible: bool = True
    seconds: float = 1.0  # expected
    urgency: float = 1.0  # the expected seconds of all the work that cannot start before it ends, its own included


def with_urgency(suites: Sequence[Suite], gpus: bool) -> list[Suite]:
    """Suites that exclude each other form a queue, and each of them is as urgent as the whole queue is long.

    One that takes all GPUs excludes every other. It goes first, or the GPUs would stand idle while it waits for one.
    """
    queues: dict[str | None, float] = defaultdict(float)
    for suite in suites:
        if suite.need.lock:
            queues[suite.need.lock] += suite.seconds

    def held_up(need: Need) -> float:
        return math.inf if gpus and need.all_gpus else queues[need.lock]

    return [replace(suite, urgency=suite.seconds + held_up(suite.need)) for suite in suites]
