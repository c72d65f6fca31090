"""The GPUs that a worker sees, and what it has done to them. Any kind of project may use them through torch."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from .protocol import Devices

LISTERS = {
    "cuda": ["nvidia-smi", "--query-gpu=name,compute_cap", "--format=csv,noheader"],
    "rocm": ["rocm_agent_enumerator"],
}


def listed_by_vendor(accelerator: str) -> Devices:
    command = LISTERS.get(accelerator, [""])
    said = subprocess.run(command, capture_output=True, text=True).stdout if shutil.which(command[0]) else ""
    gpus = [{"model": arch, "arch": arch} for arch in re.findall(r"^gfx(?!000)\w+", said, re.MULTILINE)]
    gpus += [{"model": name, "arch": f"sm_{a}{b}"} for name, a, b in re.findall(r"(.+), ([0-9]+)\.([0-9])", said)]
    visible = os.environ.get("HIP_VISIBLE_DEVICES", os.environ.get("CUDA_VISIBLE_DEVICES"))
    return Devices(gpus if visible is None else gpus[: len(re.findall(r"(?:^|,) *\w", visible))])


def are_open() -> bool:
    for fd in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(OSError):
            if os.readlink(fd).startswith(("/dev/nvidia", "/dev/kfd", "/dev/dri/")):
                return True
    return _has_context()


def are_broken() -> bool:
    """After a device-side error, every later GPU call of the process fails."""
    try:
        if _has_context():
            sys.modules["torch"].cuda.synchronize()
    except RuntimeError:
        return True
    return False


def _has_context() -> bool:
    return bool((torch := sys.modules.get("torch")) and torch.cuda.is_initialized())
