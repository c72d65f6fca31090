"""The GPUs that a worker sees, and what it has done to them. Any kind of project may use them through torch."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from .protocol import Devices, Table

LISTERS = {
    "cuda": ["nvidia-smi", "--query-gpu=name,compute_cap", "--format=csv,noheader"],
    "rocm": ["rocm_agent_enumerator"],
}


def listed_by_vendor(accelerator: str) -> Devices:
    command = LISTERS.get(accelerator, [""])
    said = subprocess.run(command, capture_output=True, text=True).stdout if shutil.which(command[0]) else ""
    gpus = [{"model": arch, "arch": arch} for arch in re.findall(r"^gfx(?!000)\w+", said, re.MULTILINE)]
    gpus += [{"model": name, "arch": f"sm_{a}{b}"} for name, a, b in re.findall(r"(.+), ([0-9]+)\.([0-9])", said)]
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if accelerator == "rocm":  # HIP chooses among those that the runtime below it shows
        gpus = _visible(gpus, os.environ.get("ROCR_VISIBLE_DEVICES"))
        listed = os.environ.get("HIP_VISIBLE_DEVICES", listed)
    return Devices(_visible(gpus, listed))


def _visible(gpus: list[Table], listed: str | None) -> list[Table]:
    """As the drivers read such a list: up to its first entry that names no device."""
    if listed is None:
        return gpus
    chosen = []
    for at, name in enumerate(map(str.strip, listed.split(","))):
        index = int(name) if name.isdecimal() else at if name.startswith(("GPU-", "MIG-")) else len(gpus)
        if index >= len(gpus):
            break
        chosen.append(gpus[index])
    return chosen


def are_open() -> bool:
    """A driver keeps its device files open from its first call on, well before there is a context."""
    for fd in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(OSError):
            if os.readlink(fd).startswith(("/dev/nvidia", "/dev/kfd", "/dev/dri/", "/dev/dxg")):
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
