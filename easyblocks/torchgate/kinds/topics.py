"""Which of PyTorch's suites a budget serves first: those of the operators, and one for each subsystem."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from torchgate.model import coverage
from torchgate.runner.model import Suite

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


def assign(suites: Sequence[Suite], gpus: bool, source: Callable[[str], str]) -> list[Suite]:
    found = {suite.name: (OPERATORS, weight) for suite in suites if (weight := _for_operators(suite, source))}
    for topic, (weight, pattern) in {**SUBSYSTEMS, **(WITH_GPUS if gpus else {})}.items():
        if names := sorted(suite.name for suite in suites if re.fullmatch(pattern, suite.name)):
            found[min(names, key=len)] = topic, weight
    return [
        replace(suite, topic=found[suite.name][0], weight=found[suite.name][1]) if suite.name in found else suite
        for suite in suites
    ]


def _for_operators(suite: Suite, source: Callable[[str], str]) -> float:
    """Its weight as a suite of the operators, or 0."""
    text = "" if "/" in suite.name.removeprefix("nn/") else source(suite.name)
    if "@ops(" in text and coverage.references(text) >= LEAST_REFERENCES:
        return OPERATORS_WEIGHT * min(2, (suite.timing.pace or USUAL_PACE) / USUAL_PACE)
    return BY_DTYPE_WEIGHT * (text.count("@dtypes(") >= LEAST_DTYPES)
