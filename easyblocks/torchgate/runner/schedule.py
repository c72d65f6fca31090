"""Decides what may start now. Pure: it knows neither processes nor clocks."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

GPU_SHARES = 3  # of a whole GPU; run_test.py puts at most this many processes on one
# Workers without a share that a GPU has room for. PyTorch's test helpers make a context even for tests on the CPU, and
# each context takes about half a GB of the GPU's memory.
GUESTS = 12
PORT = "port"  # how the locks begin that are for something of the node's, and not of the tree's


@dataclass(frozen=True)
class Machine:
    cores: int
    memory: int
    gpus: int = 0


@dataclass(frozen=True)
class Need:
    cores: int = 1
    memory: int = 0
    gpu_shares: float = 0  # of each of its GPUs
    gpus: float = 1  # infinite for all
    lock: str | None = None  # no two holders run together
    alone: bool = False
    is_guest: bool = False  # it has a context on one GPU, and is not expected to compute there


@dataclass(frozen=True)
class Grant:
    need: Need  # cut down to what the machine has
    gpus: tuple[int, ...] = ()


def as_guest(need: Need) -> Need:
    return replace(need, gpu_shares=0, gpus=1, is_guest=True)


@functools.cache
def cut_to(machine: Machine, need: Need) -> Need:
    """What a process with this need holds on this machine."""
    if need.alone:
        return replace(need, cores=machine.cores, memory=machine.memory, gpu_shares=GPU_SHARES, gpus=math.inf)
    # A quarter of the cores at most, or a small machine would stand half idle while a wide need waits.
    cores = min(need.cores, max(1, machine.cores // 4))
    return replace(need, cores=cores, memory=min(need.memory, machine.memory))


def choose(machine: Machine, running: Sequence[Grant], waiting: Iterable[Need]) -> Iterator[tuple[int, Grant]]:
    """Which of the waiting needs, most urgent first, can start, and on which GPUs.

    A need that is only too large for what is free keeps its claim, so that smaller ones cannot starve it. One that
    waits for a GPU claims only that, and leaves the cores to others. One that must be alone makes no claim: it runs
    when the machine has emptied by itself.
    """
    free = _Free(machine)
    for grant in running:
        free.take_gpus(grant)
        free.take(grant.need)
    for index, need in enumerate(waiting):
        if free.cores <= 0:
            return
        if need.lock in free.locks or (need.alone and free.cores < machine.cores):
            continue
        if not free.has_room_on_a_gpu(need):  # which saves placing each of hundreds that wait for one
            continue
        grant = free.place(need)
        if free.take_gpus(grant) and free.take(grant.need):
            yield index, grant


class _Free:
    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.cores, self.memory = machine.cores, machine.memory
        self.shares: list[float] = [GPU_SHARES] * machine.gpus
        self.guests: list[float] = [GUESTS] * machine.gpus
        self.locks: set[str] = set()

    def place(self, need: Need) -> Grant:
        machine = self.machine
        need = cut_to(machine, need)
        room = self._room(need)
        freest = sorted(range(machine.gpus if need.gpu_shares or need.is_guest else 0), key=lambda gpu: -room[gpu])
        return Grant(need, tuple(sorted(freest[: int(min(need.gpus, machine.gpus))])))

    def has_room_on_a_gpu(self, need: Need) -> bool:
        return not (need.gpu_shares or need.is_guest) or max(self._room(need), default=1) > 0

    def _room(self, need: Need) -> list[float]:
        return self.guests if need.is_guest else self.shares

    def take_gpus(self, grant: Grant) -> bool:
        """And the lock. Returns whether the GPUs were there."""
        room = self._room(grant.need)
        for gpu in grant.gpus:
            room[gpu] -= 1 if grant.need.is_guest else grant.need.gpu_shares
        if grant.need.lock:
            self.locks.add(grant.need.lock)
        return all(room[gpu] >= 0 for gpu in grant.gpus)

    def take(self, need: Need) -> bool:
        """Returns whether the cores and the memory were there."""
        self.cores -= need.cores
        self.memory -= need.memory
        return self.cores >= 0 and (self.memory >= 0 or not need.memory)


def part_of_gpus(machine: Machine, need: Need) -> float:
    """How much of all the machine's GPUs it holds, from 0 to 1."""
    return need.gpu_shares * min(need.gpus, machine.gpus) / (GPU_SHARES * machine.gpus or 1)
