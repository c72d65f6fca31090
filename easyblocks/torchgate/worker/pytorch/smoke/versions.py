"""What torch was built with, against what it has loaded and what it runs on."""

from __future__ import annotations

import ctypes
import importlib.metadata
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Callable

from .. import facts
from . import Doubt, Skip, expect, libraries

Version = tuple[int, ...]


def check() -> str:
    import torch

    parts = [f"torch {torch.__version__}"]
    for each in importlib.metadata.distributions(name="torch", path=[str(Path(torch.__path__[0]).parent)]):
        same = _numbers(each.version)[:2] == _numbers(torch.__version__)[:2]
        expect(same, f"torch is installed as {each.version}, but it says that it is {torch.__version__}")
    for name, built, (running, path) in _libraries():
        parts.append(f"{name} built with {_text(built)}, loaded {_text(running) or 'in a form that does not tell'}")
        fits = not running or (running[0] == built[0] and (running >= built[:2] or name == "CUDA"))
        expect(fits, f"{parts[-1]} from {path}")  # within a major version, CUDA's runtime may be older
    return "; ".join(parts)


def _libraries() -> Iterator[tuple[str, Version, tuple[Version, Path | None]]]:
    import torch

    if torch.version.cuda:
        yield "CUDA", _numbers(torch.version.cuda), _ask("cudart", "cudaRuntimeGetVersion", _cuda)
    if torch.version.hip:
        yield "HIP", _numbers(torch.version.hip)[:2], _ask("amdhip64", "hipRuntimeGetVersion", _hip)
    if torch.version.cuda and torch.backends.cudnn.is_available():
        cudnn = torch._C._cudnn
        yield "cuDNN", cudnn.getCompileVersion(), (cudnn.getRuntimeVersion(), _path("cudnn"))
    if hasattr(torch._C, "_nccl_version"):
        name = "rccl" if torch.version.hip else "nccl"
        yield name.upper(), torch.cuda.nccl.version()[:3], _ask(name, "ncclGetVersion", _nccl)


def _ask(library: str, function: str, decode: Callable[[int], Version]) -> tuple[Version, Path | None]:
    """Nothing for a library that is linked statically, or that will not answer without a driver."""
    path, number = _path(library), ctypes.c_int()
    answered = path and getattr(ctypes.CDLL(str(path)), function)(ctypes.byref(number)) == 0
    return decode(number.value) if answered else (), path


def _path(library: str) -> Path | None:
    return next((path for path in libraries.loaded() if re.match(rf"lib{library}[.-]", path.name)), None)


def _cuda(number: int) -> Version:
    return number // 1000, number % 1000 // 10


def _hip(number: int) -> Version:
    return number // 10**7, number // 10**5 % 100


def _nccl(number: int) -> Version:
    scale = 10000 if number >= 20900 else 1000
    return number // scale, number % scale // 100, number % 100


def _numbers(text: str) -> Version:
    return tuple(map(int, re.findall("[0-9]+", text)))


def _text(version: Version) -> str:
    return ".".join(map(str, version))


def gpu_code() -> str:
    import torch

    if not (torch.version.cuda or torch.version.hip):
        raise Skip("this build is for the CPU")
    found, built = facts.devices(), f"the build has code for {' '.join(_built_for())}"
    if not found.gpus:
        raise Skip(f"torch can use no GPU ({found.error or 'it finds none'}); {built}")
    if others := sorted({gpu["arch"] for gpu in found.gpus if not has_code(gpu["arch"])}):
        raise Doubt(f"this node has {' '.join(others)}, but {built}")
    return built


def has_code(arch: str) -> bool:
    """Machine code runs on later GPUs of the same major version, and PTX on any later one."""
    if arch.startswith("gfx"):
        return arch in (each.partition(":")[0] for each in _built_for())
    own = int(arch[3:])
    return any(
        int(number) == own if suffix == "a" else int(number) <= own and (kind != "sm" or int(number) // 10 == own // 10)
        for kind, number, suffix in re.findall(r"(sm|compute)_([0-9]+)([a-z]?)", " ".join(_built_for()))
    )


def _built_for() -> list[str]:
    import torch

    return str(torch._C._cuda_getArchFlags() or "").split()  # torch.cuda's own list is empty without a GPU
