"""Measures how fast everyday operations are, beside what this machine can do. The supervisor judges the figures.

Other jobs may share the node. So one thread is timed by its CPU time, all operations take turns, and each counts with
its best turn.
"""

from __future__ import annotations

import contextlib
import ctypes
import math
import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Callable, NamedTuple

from ... import speeds
from ...speeds import Speeds

SECONDS = 3  # for the turns of one check
LEAST_TURNS = 2
SIDE, GPU_SIDE = 768, 4096  # of a matrix
BATCH, GPU_BATCH = 4, 128
QUIET = 0.1  # cores that others may use while several threads are timed
# Independent multiply-adds on the widest vectors, with everything in registers.
PEAK = """
typedef float vector __attribute__((vector_size(__BIGGEST_ALIGNMENT__)));
double run(int rounds) {
    static volatile vector factor, result;
    vector x = factor + 0.5f, sums[12];
    for (int i = 0; i < 12; i++) sums[i] = x + (float)i;
    for (int round = 0; round < rounds; round++)
        _Pragma("GCC unroll 12") for (int i = 0; i < 12; i++) sums[i] = sums[i] * x + x;
    for (int i = 0; i < 12; i++) result = sums[i];
    return 24.0 * rounds * sizeof(vector) / sizeof(float);
}
"""
PEAK_ROUNDS = 2_000_000


class Operation(NamedTuple):
    name: str
    size: float  # in floating-point operations, or in elements
    run: Callable[[], object]


def with_one_thread() -> Speeds:
    import torch

    torch.set_num_threads(1)
    return _best([*_operations("cpu"), *_yardsticks()], time.process_time)


def on_gpu(device: str) -> Speeds:
    import torch

    def clock() -> float:
        torch.cuda.synchronize(device)
        return time.perf_counter()

    return _best(list(_operations(device)), clock)


def with_threads() -> Speeds:
    """How many threads work is seen on any node. How fast they are is known only if no other job has run meanwhile."""
    import torch

    found: Speeds = {speeds.THREADS: torch.get_num_threads()}
    operations = [each for each in _operations("cpu") if each.name in speeds.THREADED]
    found.update({speeds.working(each.name): _threads_at_work(each) for each in operations})
    began, by_others = time.perf_counter(), _seconds_of_others()
    rates = _best(operations, time.perf_counter)
    is_quiet = _seconds_of_others() - by_others < QUIET * (time.perf_counter() - began)
    return {**found, **rates} if is_quiet else found


def _threads_at_work(operation: Operation) -> float:
    operation.run()
    whole, own, end = time.process_time(), time.thread_time(), time.monotonic() + SECONDS / 10
    while time.monotonic() < end:
        operation.run()
    return (time.process_time() - whole) / (time.thread_time() - own)


def _seconds_of_others() -> float:
    """For how long our cores have worked for other processes or other virtual machines."""
    ours = {f"cpu{core}" for core in os.sched_getaffinity(0)}
    rows = [line.split() for line in Path("/proc/stat").read_text().splitlines()]
    ticks = sum(int(row[column]) for row in rows if row[0] in ours for column in (1, 2, 3, 8))  # with steal
    return ticks / os.sysconf("SC_CLK_TCK") - time.process_time()


def _best(operations: list[Operation], clock: Callable[[], float]) -> Speeds:
    """In billions per second."""
    seconds = dict.fromkeys((each.name for each in operations), math.inf)
    end, turns = time.monotonic() + SECONDS, 0
    while turns < LEAST_TURNS or time.monotonic() < end:
        turns += 1
        for name, _, run in operations:
            began = clock()
            run()
            seconds[name] = min(seconds[name], clock() - began)
    return {name: float(f"{size / seconds[name] / 1e9:.3g}") for name, size, _ in operations if seconds[name] > 0}


def _operations(device: str) -> Iterator[Operation]:
    import torch

    def random(*shape: int) -> Any:
        return torch.rand(shape, device=device) - 0.5

    F = torch.nn.functional
    side, batch = (SIDE, BATCH) if device == "cpu" else (GPU_SIDE, GPU_BATCH)
    matrix = random(side, side)
    name, other = (speeds.DOUBLE_PRODUCT, matrix.double()) if device == "cpu" else (speeds.HALF_PRODUCT, matrix.half())
    yield Operation(speeds.PRODUCT, 2 * side**3, lambda: matrix @ matrix)
    yield Operation(name, 2 * side**3, lambda: other @ other)

    images, filters = random(batch, 64, 30, 30), random(64, 64, 3, 3)
    yield Operation(speeds.CONVOLUTION, 2 * batch * 28**2 * filters.numel(), lambda: F.conv2d(images, filters))

    heads = random(batch, 4, 256, 64)
    attention = getattr(F, "scaled_dot_product_attention", lambda q, k, v: (q @ k.mT).softmax(-1) @ v)
    yield Operation(speeds.ATTENTION, 4 * 256 * heads.numel(), lambda: attention(heads, heads, heads))

    # Plain arithmetic, since kernels that call exp are at times 40 times slower in a sound 2.6.0 with AVX-512.
    result = torch.empty_like(matrix)
    yield Operation(speeds.ELEMENTWISE, matrix.numel(), lambda: torch._C._nn.hardswish(matrix, out=result))

    inputs = random(64 * batch, 512)
    weights = [(random(512, 512) / 10).requires_grad_() for _ in range(3)]

    def train() -> None:
        values = inputs
        for weight in weights:
            values = F.gelu(F.layer_norm(F.linear(values, weight), [512]))
        for weight, gradient in zip(weights, torch.autograd.grad(values.square().mean(), weights)):
            weight.data.add_(gradient, alpha=-1e-3)

    yield Operation(speeds.TRAINING, 8 * 2 * 512 * inputs.numel(), train)  # 3 products forward, and 5 backward


def _yardsticks() -> Iterator[Operation]:
    """None of them uses torch's BLAS or its vector loops, and each may be missing."""
    import torch

    matrix = torch.rand(SIDE, SIDE) - 0.5
    if torch.backends.mkldnn.is_available():
        with contextlib.suppress(RuntimeError):
            packed = matrix.to_mkldnn()
            torch.nn.functional.linear(packed, packed)
            yield Operation(speeds.ONEDNN, 2 * SIDE**3, lambda: torch.nn.functional.linear(packed, packed))
    with contextlib.suppress(ImportError):
        import numpy as np

        array = np.random.default_rng(0).random((SIDE, SIDE), "float32")
        result = np.empty_like(array)
        yield Operation(speeds.NUMPY_PRODUCT, 2 * SIDE**3, lambda: array @ array)
        yield Operation(speeds.NUMPY_EXP, array.size, lambda: np.exp(array, out=result))
    with contextlib.suppress(OSError, subprocess.CalledProcessError):
        peak = _compiled_peak()
        yield Operation(speeds.PEAK, peak(PEAK_ROUNDS), lambda: peak(PEAK_ROUNDS))


def _compiled_peak() -> Any:
    library = os.path.join(tempfile.mkdtemp(), "peak.so")
    native = "-march=native" if os.uname().machine == "x86_64" else "-mcpu=native"
    command = ["cc", "-O2", native, "-ffp-contract=fast", "-shared", "-fPIC", "-xc", "-", "-o", library]
    subprocess.run(command, input=PEAK, text=True, check=True)
    function = ctypes.CDLL(library).run
    function.restype = ctypes.c_double
    return function
