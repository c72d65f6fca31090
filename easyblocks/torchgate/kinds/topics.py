"""Which of PyTorch's suites a budget serves first: those of the operators, and one for each subsystem."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from torchgate.model import coverage
from torchgate.store.timings import NOT_TIMED, Timing

OPERATORS, OPERATORS_WEIGHT = "operators", 900  # any other suite weighs 1
USUAL_PACE = 0.03  # seconds a test. The operators' suites weigh by their pace, so each gets about as many tests.
LEAST_REFERENCES = 2  # functions that hold each operator against a reference, for a suite of the operators
LEAST_DTYPES, BY_DTYPE_WEIGHT = 15, 50  # functions that run in several dtypes, for a suite of particular operators
# Each subsystem's weight, and what its suites are called. The shortest name that matches stands for it.
SUBSYSTEMS = {
    "linalg": (700, r"test_linalg"),
    "nn": (300, r"test_nn"),
    "FFT": (150, r"test_(spectral|fft).*"),
    "autograd": (100, r"test_autograd.*"),
    "gradients": (400, r"test_ops_gradients"),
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


def assign(
    suites: Sequence[str], gpus: bool, source: Callable[[str], str], timings: Mapping[str, Timing]
) -> dict[str, Topic]:
    weights = {suite: _for_operators(suite, source, timings.get(suite, NOT_TIMED)) for suite in suites}
    found = {suite: Topic(OPERATORS, weight) for suite, weight in weights.items() if weight}
    for topic, (weight, pattern) in {**SUBSYSTEMS, **(WITH_GPUS if gpus else {})}.items():
        if names := sorted(suite for suite in suites if re.fullmatch(pattern, suite)):
            found[min(names, key=len)] = Topic(topic, weight)
    return found


def _for_operators(suite: str, source: Callable[[str], str], timing: Timing) -> float:
    """Its weight as a suite of the operators, or 0."""
    text = "" if "/" in suite.removeprefix("nn/") else source(suite)
    if "@ops(" in text and coverage.references(text) >= LEAST_REFERENCES:
        return OPERATORS_WEIGHT * min(2, (timing.pace or USUAL_PACE) / USUAL_PACE)
    return BY_DTYPE_WEIGHT if text.count("@dtypes(") >= LEAST_DTYPES else 0
