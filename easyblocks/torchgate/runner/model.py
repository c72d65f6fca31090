"""A suite, and how it is started."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Callable, NamedTuple, Protocol

from torchgate.model.results import SuiteResult
from torchgate.runner.schedule import GPU_SHARES, Need
from torchgate.worker.protocol import Command, Listed


@dataclass(frozen=True)
class Launch:
    function: str  # in worker/, which takes the command
    command: Command
    per_test: bool = False  # a process for each test

    @cached_property
    def import_key(self) -> Hashable:
        """Equal for launches whose imports come out the same, so that one fork server serves them."""
        return (
            self.command.cwd,
            frozenset(self.command.env.items()),
            tuple(self.command.args),
            tuple(self.command.flags),
        )

    def with_env(self, env: dict[str, str]) -> Launch:
        return replace(self, command=replace(self.command, env={**self.command.env, **env}))


class Handler(Protocol):
    """Code of the project's that prepares a suite, and starts it once or several times."""

    title: str  # what messages call it

    def launch(self, suite: str) -> Launch: ...

    def parse(self, command: Command) -> Launch: ...

    def is_duplicate(self, one: Launch, other: Launch) -> bool: ...

    def variant(self, launch: Launch, earlier: Sequence[Launch]) -> str | None: ...


class Candidates(NamedTuple):
    """The tests that a whole run of a suite would start now."""

    tests: list[str]  # in their order
    serial: Collection[str]  # those that need the machine to themselves
    listing: Listed
    launch: Launch
    record: SuiteResult


class Choice(NamedTuple):
    tests: list[str]  # in the order in which they are to run
    seconds: float = math.inf  # once they have taken so long, summed over their processes, no more of them start
    seconds_as_guests: float = math.inf  # the same for the tests for the CPU, if the suite is parted


@dataclass(frozen=True)
class Deadline:
    """Times on the clock for limits. They hold for first attempts only: a failure always gets its retries."""

    last_listing: float = math.inf  # after which the suite is not started
    last_start: float = math.inf  # after which no further test or group of tests is
    end: float = math.inf  # at which what still runs is stopped without a result, unless it has failed


def everything(candidates: Candidates) -> Choice:
    return Choice(candidates.tests)


@dataclass(frozen=True)
class Suite:
    name: str
    start: Launch | Handler
    need: Need = Need()
    divisible: bool = True
    in_order: bool = False  # whether its tests may rely on those before them; then it is not divisible either
    may_pollute: bool = True  # whether a test may fail because of those before it
    is_for_cpu: Callable[[str], bool] | None = None  # if it is parted by device: whether a test needs no GPU
    seconds: float = 1.0  # expected
    gpu_part: float = 1.0  # of those seconds, in which it holds its share of the GPUs
    urgency: float = 1.0  # the expected seconds of all the work that cannot start before it ends, its own included
    choose: Callable[[Candidates], Choice] = everything
    deadline: Deadline = Deadline()


def with_urgency(suites: Sequence[Suite], gpus: int) -> list[Suite]:
    """Suites that exclude each other form a queue, and each of them is as urgent as the whole queue is long.

    Those that take whole GPUs go first, the widest ahead, or GPUs would stand idle while they wait for the last share.
    """
    queues: dict[str | None, float] = defaultdict(float)
    for suite in suites:
        if suite.need.lock:
            queues[suite.need.lock] += suite.seconds

    whole = sum(suite.seconds for suite in suites)

    def held_up(need: Need) -> float:
        whole_gpus = min(need.gpus, gpus) if need.gpu_shares == GPU_SHARES else 0
        return queues[need.lock] + whole * whole_gpus

    return [replace(suite, urgency=suite.seconds + held_up(suite.need)) for suite in suites]
