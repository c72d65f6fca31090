"""Puts a finding into words."""

from __future__ import annotations

import contextlib

import numpy as np
import torch

from ...kernel_faults import Fault, Kernel, kernel_name
from . import arrays, exceptions, formulas, ways
from .blame import Finding
from .differences import LARGEST
from .ways import HERE, REFERENCE, SCALAR, Way

SHOWN = 3  # elements


def fault(finding: Finding, level: str) -> Fault:
    """The level is the vector level that torch has chosen."""
    kernel = Kernel(finding.call.kernel, finding.wrong.device.partition(":")[0], finding.dtype)
    where, evidence = _contrast(finding, level)
    call = ways.prepared(finding.call, finding.wrong)
    return Fault(kernel, where, size(finding), evidence, str(call), values(finding), _callees(finding))


def _contrast(finding: Finding, level: str) -> tuple[str, str]:
    """Which copy of the kernel is wrong, and what shows that."""
    wrong, right = finding.wrong, finding.right
    if wrong.device != "cpu":
        return f"GPU {wrong.device.partition(':')[2]}", f"right on the CPU, and on the GPU in {right.dtype}"
    if right.process == REFERENCE:
        return "every path", "the reference gives other values"
    if right.formula:
        return "every path", "a second formula gives other values"
    if wrong.dtype != right.dtype:
        return "scalar code", f"{right.dtype or finding.call.dtype} gives other values"
    if wrong.process != right.process:
        copy = _level(wrong, level)
        return copy, "right on the scalar path" if right.process == SCALAR else f"right with {_level(right, level)}"
    if wrong.threads != right.threads:
        return f"{wrong.threads} threads", "right with one thread"
    if wrong.onednn != right.onednn:
        return "oneDNN", "right with oneDNN off"
    strided = [array.strides for array in finding.call.arrays if array.strides]
    is_channels_last = any(len(strides) in (4, 5) and strides[1] == 1 for strides in strided)
    return "channels-last" if is_channels_last else "strided", "right on contiguous inputs"


def _level(way: Way, usual: str) -> str:
    name = usual if way.process == HERE else way.process.upper()
    return "scalar code" if name == SCALAR.upper() else name


def size(finding: Finding) -> str:
    actual, expected = finding.pair
    if actual.size != expected.size:
        return "wrong in its number of elements"
    share = 100 * float(np.mean(finding.difference.wrong))
    return f"wrong in {share:.0f}% of elements" if share >= 1 else f"wrong in {share:.1g}% of elements"


def worst_elements(finding: Finding) -> list[int]:
    """Those that are far from an overflow come first."""
    difference, expected = finding.difference, finding.pair[1]
    excess = np.where(difference.wrong, np.minimum(difference.errors / (difference.allowed + 1e-300), 1e300), 0)
    order = np.lexsort((-excess, ~(np.abs(expected * 1.0) < min(LARGEST.values())), ~difference.wrong))
    return [int(at) for at in order[:SHOWN] if difference.wrong[at]]


def values(finding: Finding) -> str:
    actual, expected = finding.pair
    if actual.size != expected.size:
        return f"expected {expected.size} elements, got {actual.size}"
    at = worst_elements(finding)[0]
    return f"at element {at}, expected {expected[at]} and got {actual[at]}"


def _callees(finding: Finding) -> tuple[str, ...]:
    """Only the profiler sees the calls that a kernel makes. A build may lack it."""
    call, names = ways.prepared(finding.call, finding.wrong), []
    args, kwargs = arrays.for_torch([call.args, call.kwargs], finding.wrong.device)
    with contextlib.suppress(Exception):
        with torch.autograd.profiler.profile() as profile:
            formulas.function(call.function)(*args, **kwargs)
        names = [kernel_name(event.name) for event in profile.function_events if event.name.startswith("aten::")]
    others = {name for name in names if name != call.kernel and not exceptions.LEFT_OUT.fullmatch(name)}
    return tuple(sorted(others))
