"""Digests of what is installed in the tested Python, which do not depend on where or when it was installed."""

from __future__ import annotations

import hashlib
import importlib.metadata
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

HELPERS = "torch/testing/_internal"  # patches to the tests change these, so they are no part of the build
ON_THE_PATH = "the code on Python's path"
SANDCASTLE = "SANDCASTLE"
SAMPLE = 1 << 20  # bytes from each end of a library; the whole is gigabytes, and pip's record covers it


def of_torch() -> str:
    records = [line for each in importlib.metadata.distributions(name="torch") for line in _record(each)]
    return _digest(_files("torch", HELPERS), records)


def of_the_rest() -> dict[str, str]:
    digests = {HELPERS: _digest(_files(HELPERS), [])}
    for each in importlib.metadata.distributions():
        if "Name" in (data := each.metadata):
            digests.setdefault(f"the package {data['Name']}", _digest([], [data["Version"], *_record(each)]))
    # Releases before 0.3.0 always set it and kept no digest of it, so it is its absence that is recorded.
    if os.environ.get(SANDCASTLE) != "1" and _helpers_read(SANDCASTLE):
        digests[SANDCASTLE] = "off"
    return {**digests, ON_THE_PATH: of_path(sys.path)}


def _helpers_read(variable: str) -> bool:
    helpers = (path for name, path in _files(HELPERS) if name == f"{HELPERS}/common_utils.py")
    return any(variable.encode() in Path(path).read_bytes() for path in helpers)


def of_path(entries: Iterable[str]) -> str:
    """What PYTHONPATH and editable installations add. No package's record covers it."""
    return _digest(_loose_code(entries), [])


def _loose_code(entries: Iterable[str]) -> Iterator[tuple[str, str]]:
    known = (f"{os.getcwd()}/", f"{sys.base_prefix}/lib", f"{sys.prefix}/lib")
    for root in (os.path.abspath(entry) for entry in entries if not entry.rstrip("/").endswith("-packages")):
        for folder, folders, names in os.walk(root) if not f"{root}/".startswith(known) else ():
            is_package = folder == root or "__init__.py" in names
            folders[:] = sorted(name for name in folders if is_package and name.isidentifier() and name != "torch")
            paths = (os.path.join(folder, name) for name in sorted(names) if name.endswith((".py", ".so")))
            yield from ((os.path.relpath(path, root), path) for path in paths if os.access(path, os.R_OK))


def _record(distribution: importlib.metadata.Distribution) -> list[str]:
    lines = (distribution.read_text("RECORD") or "").splitlines()
    steady = (line for line in lines if ".dist-info/" not in line and ".pyc," not in line)
    return sorted(line for line in steady if not line.startswith(("..", HELPERS)))


def _files(package: str, *left_out: str) -> Iterator[tuple[str, str]]:
    if "torch" not in sys.modules:
        return
    site = os.path.dirname(sys.modules["torch"].__path__[0])
    for folder, folders, names in os.walk(os.path.join(site, package)):
        place = os.path.relpath(folder, site)
        folders[:] = sorted(name for name in folders if f"{place}/{name}" not in ("torch/include", *left_out))
        code = (name for name in sorted(names) if name.endswith(".py") or ".so" in name)
        yield from ((f"{place}/{name}", path) for name in code if os.path.isfile(path := os.path.join(folder, name)))


def _digest(files: Iterable[tuple[str, str]], lines: list[str]) -> str:
    total = hashlib.sha256(repr(lines).encode())
    for name, path in files:
        size = os.path.getsize(path)
        with open(path, "rb") as file:
            total.update(repr((name, size)).encode() + file.read(SAMPLE))
            file.seek(max(SAMPLE, size - SAMPLE))
            total.update(file.read())
    return total.hexdigest()[:16]
