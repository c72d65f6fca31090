"""Finds programs and libraries that torch ships and needs only later, and that are missing or cannot run."""

from __future__ import annotations

import ctypes
import importlib.metadata
import re
import subprocess
from pathlib import Path

from . import Doubt, Skip, expect

SHM_MANAGER = "bin/torch_shm_manager"  # data loaders start it, to share tensors through the file system
NEEDED = re.compile(rf"{SHM_MANAGER}|lib/lib(c10(_cuda|_hip)?|shm|caffe2_nvrtc|torch(_\w+)?)\.so")  # not tests or tools
DRIVER = re.compile(r"libcuda\.so|libnvidia-")  # which only a node with a GPU has


def check() -> str:
    import torch

    package = Path(torch.__path__[0])
    if not (package / "lib").is_dir():
        raise Skip("this torch has no folder of libraries")
    names = dict.fromkeys([*_recorded(package), SHM_MANAGER, "include/ATen/ATen.h"])
    missing = [name for name in names if not (package / name).exists()]
    said = "; ".join(f"{name} is missing" for name in missing)
    expect(not any(map(NEEDED.fullmatch, missing)), said)
    needed = [path for path in sorted(package.glob("lib/*.so")) if NEEDED.fullmatch(f"lib/{path.name}")]
    for path in needed:
        _load(path)
    _start(package / SHM_MANAGER)
    if missing:
        raise Doubt(said)
    return f"{len(needed)} libraries load, and {SHM_MANAGER} starts"


def _recorded(package: Path) -> list[str]:
    found = importlib.metadata.distributions(name="torch", path=[str(package.parent)])
    records = "\n".join(each.read_text("RECORD") or "" for each in found)
    return re.findall(r"^torch/(lib/[^/,]+\.so[.0-9]*|bin/[^/,]+),", records, re.MULTILINE)


def _load(library: Path) -> None:
    try:
        ctypes.CDLL(str(library.resolve()))
    except OSError as error:
        expect(DRIVER.match(str(error)), f"{library.name} cannot be loaded: {error}")


def _start(manager: Path) -> None:
    """It prints the path of its socket, and then waits."""
    with subprocess.Popen([manager], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        said = process.stdout.readline().strip() if process.stdout else ""
        process.kill()
    expect(
        said.startswith("/") and Path(said).is_socket(), f"{SHM_MANAGER} does not start: {said or 'it says nothing'}"
    )
