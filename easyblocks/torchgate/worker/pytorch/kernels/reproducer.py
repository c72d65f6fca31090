"""Writes a short script that shows one fault, and needs only torch."""

from __future__ import annotations

import base64
import cmath
import platform
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ...kernel_faults import Fault
from .. import configuration
from . import arrays, ways, wording
from .arrays import INEXACT, Array, Symbol
from .blame import Case, Finding
from .calls import Call
from .ways import Way, Ways

SHORTER = (16, 32, 64, 128)  # elements, to which an element-wise call is cut
MOST_SPELT_OUT = 128  # elements; a larger input is encoded


def script(finding: Finding, fault: Fault, machine: Ways) -> str:
    finding = _shortened(finding, machine)
    head = [fault.line, *_build(), "It exits with 1 while the fault is there."]
    body = [*_setting(finding.wrong), *_computation(finding), *_comparison(finding)]
    imports = ["import torch", "import torch.nn.functional as F"][: 2 if "F." in finding.call.function else 1]
    modules = [name for name in ("base64", "sys") if any(f"{name}." in line for line in body)]
    level = [f'os.environ["ATEN_CPU_CAPABILITY"] = "{finding.wrong.process}"'] if finding.wrong.process else []
    modules = sorted({*modules, "os"}) if level else modules
    return "\n".join([*(f"# {line}" for line in head), f"import {', '.join(modules)}", *level, *imports, "", *body, ""])


def _shortened(finding: Finding, machine: Ways) -> Finding:
    """If all its tensors have the result's size, a few elements around a wrong one may show the fault too."""
    actual, expected = finding.pair
    sizes = {array.values.size for array in finding.call.arrays} - {1}
    if sizes != {actual.size} or expected.size != actual.size:
        return finding
    for size in SHORTER:
        start = wording.worst_elements(finding)[0] // size * size
        call = _cut(finding.call, slice(start, start + size))
        if shorter := Case(call, machine).finding(finding.wrong, finding.right):
            return shorter
    return finding


def _cut(call: Call, part: slice) -> Call:
    def cut(array: Array) -> Array:
        return replace(array, values=array.values.ravel()[part], strides=None) if array.values.size > 1 else array

    return call.with_arguments(lambda value: arrays.each_array(cut, value))


def _build() -> Iterator[str]:
    cpu = Path("/proc/cpuinfo").read_text(errors="replace")
    yield f"PyTorch {torch.__version__}, built with {configuration.compiler() or 'an unknown compiler'}"
    yield f"Flags: {' '.join(configuration.compiler_flags())}"
    yield "CPU: " + [*re.findall(r"^model name\s*: (.*)", cpu, re.M), platform.machine()][0]


def _setting(way: Way) -> Iterator[str]:
    yield f"torch.set_num_threads({way.threads})"
    if not way.onednn:
        yield "torch.backends.mkldnn.enabled = False"
    if way.device != "cpu":
        yield f"# GPU: {torch.cuda.get_device_name(way.device)}"
        yield "torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False"


def _computation(finding: Finding) -> Iterator[str]:
    """Where only another dtype disagrees, either may be at fault. So the script computes both."""
    call, device = ways.prepared(finding.call, finding.wrong), finding.wrong.device
    names = [f"x{number}" for number in range(len(call.arrays))]
    for name, array in zip(names, call.arrays):
        yield f"{name} = {_tensor(array, device)}"
    if _is_by_dtype(finding):
        other = ways.prepared(finding.call, finding.right)
        converted = [f"{name}.to(torch.{array.dtype}, copy=True)" for name, array in zip(names, other.arrays)]
        yield f"other = {_result(finding, other, converted)}"
    yield f"result = {_result(finding, call, names)}"


def _is_by_dtype(finding: Finding) -> bool:
    return finding.wrong.dtype != finding.right.dtype and finding.wrong.device == "cpu" and not finding.right.formula


class _Source(str):
    __repr__ = str.__str__


def _result(finding: Finding, call: Call, tensors: list[str]) -> str:
    left = iter(tensors)

    def source(leaf: Any) -> Any:
        if isinstance(leaf, Symbol):
            return finding.wrong.device if leaf == "device" else _Source(f"torch.{leaf}")
        return _Source(next(left)) if isinstance(leaf, Array) else _number(leaf)

    text = str(call.with_arguments(lambda value: arrays.mapped(source, value)))
    returned = ways.run(call, Way(device=finding.wrong.device))
    if isinstance(returned, (list, tuple)):
        return f"{text}[{(call.compared.start or 0) + finding.difference.result}].flatten()"
    return f"{text}.flatten()" if isinstance(returned, torch.Tensor) else f"torch.tensor([{text}])"


def _number(value: Any) -> Any:
    """Python has no literal for infinity or NaN."""
    if isinstance(value, (float, complex)) and not cmath.isfinite(value):
        return _Source(f"{type(value).__name__}('{value}')")
    return value


def _tensor(array: Array, device: str) -> str:
    memory = replace(array, is_conj=False, values=array.values.conj() if array.is_conj else array.values)
    shape, flat = list(array.values.shape), memory.memory()
    if flat.size <= MOST_SPELT_OUT:
        numbers = [_number(complex(str(each)) if np.iscomplexobj(each) else _short(each)) for each in flat]
        text = f"torch.tensor({numbers}, dtype=torch.{array.dtype})"
    else:
        data = base64.b64encode(arrays.raw(flat, array.dtype).tobytes()).decode()
        text = f'torch.frombuffer(bytearray(base64.b64decode("{data}")), dtype=torch.{array.dtype})'
    if device != "cpu":
        text += f'.to("{device}")'
    if array.strides:
        text += f".as_strided({shape}, {list(array.strides)})"
    elif len(shape) != 1:
        text += f".reshape({shape})"
    return f"{text}.conj()" if array.is_conj else text


def _short(number: Any) -> Any:
    """With no more digits than its dtype needs."""
    return float(str(number)) if number.dtype.kind == "f" else number.item()


def _comparison(finding: Finding) -> Iterator[str]:
    actual, expected = finding.pair
    if actual.size != expected.size:
        yield f'print("expected {expected.size} elements, got", len(result))'
        yield f"sys.exit(len(result) != {expected.size})"
        return
    places = wording.worst_elements(finding)
    is_exact = finding.actual[finding.difference.result].dtype not in INEXACT  # type: ignore[union-attr]
    right, wrong = ([_number(each) for each in values[places].tolist()] for values in (expected, actual))
    if _is_by_dtype(finding):
        other = "other.to(result.dtype)" if is_exact else "other"
        yield f"expected = [{other}[at].item() for at in {places}]  # it was {right}"
    else:
        yield f"expected = {expected[places].astype(actual.dtype).tolist() if is_exact else right}"
    yield f"actual = [result[at].item() for at in {places}]  # the faulty build gave {wrong}"
    yield 'print("expected", expected, "\\nactual  ", actual)'
    allowed = float(np.broadcast_to(finding.difference.allowed, actual.shape)[places[0]])
    yield f"is_right = abs(actual[0] - expected[0]) <= {allowed:.2g}"
    if not np.isfinite(expected[places[0]]):
        yield "is_right = is_right or str(actual[0]) == str(expected[0])"
    yield "sys.exit(0 if is_right else 1)"
