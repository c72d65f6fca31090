"""What a test of PyTorch's is about, from its name and its traceback. Pure."""

from __future__ import annotations

import re
from typing import NamedTuple

_DTYPE = r"bool|(?:b?float|complex|q?u?int)[0-9]+(?:_e[0-9]m[0-9][a-z]*)?"
_DEVICE = r"cpu|cuda|xpu|mps|meta"
# The device comes last but for the types, of which there may be several.
_NAME = re.compile(rf"(.*?)(?:_({_DEVICE}))?(?:_({_DTYPE})(?:_(?:{_DTYPE})){{0,3}})?")
_FUNCTION = re.compile(r" test(?:(?<= in test)|(?<=def test))\w+")  # a plain start makes the search fast
# Signs of a test that is made for each operator or module: in Python's tracebacks a frame, and in pytest's the source.
_FOR_EACH = (" test_wrapper", "@ops(", "@modules(", "\nop = ", "\nmodule_info = ", "Caused by sample input")
# PyTorch adds the device to the names of both the class and the test. Inductor has its own words for the class.
_GPU_VARIANT = re.compile(r"\w*(?:CUDA|GPUTests?|CudaTests?|GpuTests?|GpuWrapper)\.\S*_cuda(?![a-z])")
_CPU_VARIANT = re.compile(r"\w*(?:CPU|CpuTests?|CppWrapper\w*)\.\S*_cpu(?![a-z])")
LONGEST_NAME = 200


class Subject(NamedTuple):
    operator: str  # or, for a test that is not generated for each operator, its name without "test_"
    dtype: str = ""
    device: str = ""


def parts(test: str) -> tuple[str, str, str]:
    """The name of a test's method without its device and its dtype, and those two."""
    method = test.partition("[")[0].rpartition(".")[2].partition("#")[0][:LONGEST_NAME]
    found = _NAME.fullmatch(method)
    return (found[1], found[2] or "", found[3] or "") if found else (method, "", "")


def is_gpu_variant(test: str) -> bool:
    """Whether it is the copy for the GPU of a test that is written for any device. ROCm's are called CUDA too."""
    return "_cuda" in test and bool(_GPU_VARIANT.match(test))


def is_cpu_variant(test: str) -> bool:
    """Whether it is the copy for the CPU of a test that is written for any device."""
    return "_cpu" in test and bool(_CPU_VARIANT.match(test))


def names_no_gpu(text: str) -> bool:
    return not re.search("cuda|gpu", text, re.IGNORECASE)


def half_type(test: str) -> str:
    """The half precision type that a name has anywhere, as under @parametrize."""
    words = set(re.split(r"[^a-z0-9]+", test[:LONGEST_NAME].lower()))
    if words & {"bfloat16", "bf16"}:
        return "bfloat16"
    return "float16" if words & {"float16", "fp16", "half"} else ""


def subject(test: str, message: str) -> Subject:
    """A generated name is FUNCTION_OPERATOR_DEVICE_DTYPE, and only the traceback shows where the function ends."""
    name, device, dtype = parts(test)
    functions = [each.strip() for each in _FUNCTION.findall(message)]
    function = max((each for each in functions if f"{name}_".startswith(f"{each}_")), key=len, default=name)
    if function != name and any(sign in message for sign in _FOR_EACH):
        return Subject(name[len(function) + 1 :].removeprefix("_refs_"), dtype, device)
    return Subject(function.removeprefix("test_") or test[:LONGEST_NAME], dtype, device)
