"""Finds shared libraries that are missing, or that come from somewhere else than they should."""

from __future__ import annotations

import contextlib
import filecmp
import importlib.util
import os
import re
import subprocess
from pathlib import Path

from . import Doubt, Skip, expect

MODULES = ("CUDA", "CUDNN", "NCCL", "RCCL", "MAGMA")  # EasyBuild's, as in $EBROOTCUDA
TORCHS_OWN = re.compile(r"lib(torch|c10|shm)")
ONLY_ONCE = re.compile(r"lib(cudart|cudnn|cublas|nccl|amdhip64|rccl|MIOpen)(?=\.so)")


def check() -> str:
    if not importlib.util.find_spec("torch"):
        raise Skip("torch is not installed")
    try:
        importlib.import_module("torch")
    except Exception:
        found = _missing() + _replaced(list(filter(None, _linked().values())))
        expect(not found, "; ".join(found))
        raise Skip("torch cannot be imported, but no library of its own is missing") from None
    replaced = _replaced(loaded())
    expect(not any(map(TORCHS_OWN.match, replaced)), "; ".join(replaced))
    if doubts := replaced + _doubled():
        raise Doubt("; ".join(doubts))
    return f"{len(loaded())} loaded, none in the place of another"


def clues() -> list[str]:
    """What may explain a failure in this process."""
    try:
        return _replaced(loaded()) + _doubled()
    except (OSError, ImportError, ValueError):
        return []


def loaded() -> list[Path]:
    maps = Path("/proc/self/maps").read_text(errors="surrogateescape")
    return sorted({Path(name) for name in re.findall(r" (/.*\.so(?:\.[0-9.]+)?)$", maps, re.MULTILINE)})


def _package() -> Path:
    spec = importlib.util.find_spec("torch")
    if not (spec and spec.origin):
        raise ImportError("torch is not installed")
    return Path(spec.origin).parent


def _intended() -> dict[str, Path]:
    """The libraries that torch brings, those of NVIDIA's wheels beside it, and those of the loaded modules."""
    roots = filter(None, (os.environ.get(f"EBROOT{name}") for name in MODULES))
    folders = [folder for root in roots for folder in Path(root).glob("lib*")]
    folders += [*_package().parent.glob("nvidia/*/lib"), _package() / "lib"]
    return {_soname(path): path for folder in folders for path in sorted(folder.glob("lib*.so*")) if path.is_file()}


def _soname(path: Path) -> str:
    return re.sub(r"(\.so\.[0-9]+)\..*", r"\1", path.name)


def _replaced(paths: list[Path]) -> list[str]:
    intended = _intended()
    pairs = ((path, intended[_soname(path)]) for path in paths if _soname(path) in intended)
    return [
        f"{_soname(path)} comes from {path} instead of {own}"
        for path, own in pairs
        if path.exists() and not path.samefile(own) and not filecmp.cmp(path, own)
    ]


def _doubled() -> list[str]:
    copies: dict[str, list[str]] = {}
    for path in loaded():
        if match := ONLY_ONCE.match(path.name):
            copies.setdefault(match[0], []).append(str(path))
    return [f"{name} is loaded from both {' and '.join(paths)}" for name, paths in copies.items() if len(paths) > 1]


def _linked() -> dict[str, Path | None]:
    """What the loader makes of torch's needs, without running any of it."""
    files = [*_package().glob("_C.*.so"), *_package().glob("lib/libtorch_global_deps.so")]
    output = ""
    with contextlib.suppress(OSError):
        output = subprocess.run(["ldd", *files], capture_output=True, text=True, errors="replace").stdout
    lines = re.findall(r"^\s*(\S+) => (?:not found|(/.*) \(0x\w+\))$", output, re.MULTILINE)
    return {name: Path(path) if path else None for name, path in lines}


def _missing() -> list[str]:
    return [f"{name} is missing" for name, path in _linked().items() if path is None]
