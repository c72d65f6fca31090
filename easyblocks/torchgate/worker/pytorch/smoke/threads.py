"""Whether torch's threads share their work, and leave the job its cores."""

from __future__ import annotations

import os

from .. import configuration
from . import Doubt, expect

THREADS = 4
ELEMENTS = 1_000_003
ROUNDS = 20  # since threads that do the same work twice may hide each other's mistake
BINDS = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY")


def check(cores: int) -> str:
    import torch

    divide_work()
    torch.ones(256, 256) @ torch.ones(256, 256)  # the BLAS may load a runtime of its own
    if (child := os.fork()) == 0:
        os._exit(min(len(os.sched_getaffinity(0)), 255))
    left = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    expect(left > 0, f"a forked child ended with signal {-left}")
    doubts = runtime_doubts()
    if left < min(cores, 255):
        variables = "".join(f"; {name}={os.environ[name]}" for name in BINDS if name in os.environ)
        doubts.append(f"a forked child, such as a data loader's, is left {left} of {cores} cores{variables}")
    if doubts:
        raise Doubt("; ".join(doubts))
    return f"OpenMP runtime: {configuration.facts().get('openmp')}; a forked child keeps its cores"


def divide_work() -> None:
    """Each element must be worked on exactly once. The result is read without a kernel, which has the same threads."""
    import torch

    torch.set_num_threads(THREADS)
    counts = torch.frombuffer(memory := bytearray(ELEMENTS), dtype=torch.uint8)
    for done in range(1, ROUNDS + 1):
        counts += 1
        if wrong := ELEMENTS - memory.count(done):
            raise AssertionError(f"with {THREADS} threads, x += 1 is wrong in {wrong} of {ELEMENTS} elements{_clue()}")
    total = counts.sum().item()
    expect(total == ROUNDS * ELEMENTS, f"with {THREADS} threads, a sum is {total}, not {ROUNDS * ELEMENTS}{_clue()}")


def runtime_doubts() -> list[str]:
    runtimes = configuration.openmp_runtimes()
    return [f"{len(runtimes)} OpenMP runtimes are loaded: {', '.join(runtimes)}"] if runtimes[1:] else []


def _clue() -> str:
    starts = configuration.provider("GOMP_parallel")
    others = {configuration.provider(name) for name in ("omp_get_thread_num", "omp_get_num_threads")} - {starts}
    return f"; {starts} starts the threads, but {min(others)} numbers them" if starts and others else ""
