#!/usr/bin/python3 -IS
"""Runs clang with PyTorch's large headers precompiled, which is where most of an unoptimised build's time goes."""

import fcntl
import hashlib
import subprocess
import sys
from pathlib import Path

ATEN = ["ATen/ATen.h", "ATen/NativeFunctions.h", "ATen/TensorIterator.h", "ATen/Parallel.h", "torch/library.h"]
KERNELS = [*ATEN, "ATen/cpu/vec/vec.h", "ATen/cpu/vec/functional.h"]
TORCH = [*ATEN, "torch/csrc/jit/ir/ir.h", "torch/csrc/jit/api/module.h", "torch/csrc/autograd/function.h"]
PYTHON = ["torch/csrc/python_headers.h", *TORCH, "torch/csrc/jit/python/pybind_utils.h"]


def headers_for(source, flags):
    if "-Dtorch_python_EXPORTS" in flags:
        return PYTHON
    if "-Dtorch_cpu_EXPORTS" not in flags:
        return None
    return KERNELS if "-DCPU_CAPABILITY=DEFAULT" in flags else TORCH if "/torch/csrc/" in source else ATEN


def precompiled(headers, flags):
    """None until these flags have been seen twice before, since some files have their own."""
    stem = Path("precompiled-" + hashlib.sha256(repr((headers, flags)).encode()).hexdigest()[:12])
    header, result = stem.with_suffix(".h"), stem.with_suffix(".pch")
    with stem.open("a") as uses:
        fcntl.flock(uses, fcntl.LOCK_EX)
        if stem.stat().st_size == 2:
            header.write_text("".join(f"#include <{name}>\n" for name in headers))
            subprocess.call([*flags, "-w", "-fpch-instantiate-templates", "-xc++-header", header, "-o", result])
        uses.write(".")
    return result if result.exists() else None


def main(command):
    flags = [word for word in command[: command.index("-MD")] if not word.startswith("-W")] if "-MD" in command else []
    headers = headers_for(command[-1], flags)
    path = headers and precompiled(headers, flags)
    if path and subprocess.run([*command, "-w", "-include-pch", path], capture_output=True).returncode == 0:
        return 0
    return subprocess.call([*command, "-w"])  # a few files do not get on with headers that they never asked for


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
