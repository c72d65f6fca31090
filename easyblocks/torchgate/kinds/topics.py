"""Which of PyTorch's suites a budget serves first: the kernel check, and one for each subsystem."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from torchgate.worker.kernel_faults import KERNELS

# Each subsystem's weight, and what its suites are called. The shortest name that matches stands for it.
# Any other suite weighs 1.
SUBSYSTEMS = {
    "operators": (400, r"test_ops"),
    "linalg": (300, r"test_linalg"),
    "nn": (300, r"test_nn"),
    "FFT": (150, r"test_(spectral|fft).*"),
    "autograd": (100, r"test_autograd.*"),
    "gradients": (200, r"test_ops_gradients"),
    "sparse": (80, r"test_sparse.*"),
    "quantisation": (250, r"test_quantiz.*"),
    "serialisation": (30, r"test_serializ.*"),
    "data loading": (30, r"test_dataloader.*"),
    "JIT": (30, r"test_jit.*"),
    "compile": (120, r"inductor/test_torchinductor.*"),
    "C++ extensions": (200, r"test_cpp_extensions_jit.*"),
    "distributed": (60, r"distributed/test_c10d_gloo.*"),
}
WITH_GPUS = {"GPU": (200, r"test_cuda.*"), "distributed on GPUs": (60, r"distributed/test_c10d_nccl.*")}


class Topic(NamedTuple):
    """The part of the build that a suite stands for."""

    name: str = ""
    weight: float = 1.0


OF_KERNELS = Topic("kernels")  # it needs no weight, since it runs whole as far as the time allows


def assign(suites: Sequence[str], gpus: bool) -> dict[str, Topic]:
    found = {KERNELS: OF_KERNELS} if KERNELS in suites else {}
    for topic, (weight, pattern) in {**SUBSYSTEMS, **(WITH_GPUS if gpus else {})}.items():
        if names := sorted(suite for suite in suites if re.fullmatch(pattern, suite)):
            found[min(names, key=len)] = Topic(topic, weight)
    return found
