"""What a process of the tested Python has loaded, and digests of what is installed, wherever and whenever that was."""

from __future__ import annotations

import ctypes
import hashlib
import importlib.metadata
import os
import sys
from collections.abc import Iterable, Iterator, Mapping

HELPERS = "torch/testing/_internal"  # patches to the tests change these, so they are no part of the build
ON_THE_PATH = "the code on Python's path"
PACKAGE = "the package "
RTLD_DI_LINKMAP = 2
STANDARD_LIBRARY = os.path.dirname(os.path.realpath(os.__file__)) + "/"


def without_this_torch(environ: Mapping[str, str]) -> dict[str, str]:
    """For another Python: without the paths that lead to the build under test."""
    env = {name: text for name, text in environ.items() if name not in ("PYTHONPATH", "PYTHONHOME", "EBPYTHONPREFIXES")}
    folders = env.pop("LD_LIBRARY_PATH", "").split(":")
    others = ":".join(folder for folder in folders if not folder.rstrip("/").endswith("torch/lib"))
    return {**env, "LD_LIBRARY_PATH": others} if others else env


def of_torch() -> str:
    records = [line for each in importlib.metadata.distributions(name="torch") for line in _record(each)]
    return _digest(_files("torch", HELPERS), records)


def of_the_rest() -> dict[str, str]:
    digests = {HELPERS: _digest(_files(HELPERS), [])}
    for each in importlib.metadata.distributions():
        if "Name" in (data := each.metadata):
            digests.setdefault(PACKAGE + data["Name"], _digest([], [data["Version"], *_record(each)]))
    return {**digests, ON_THE_PATH: of_path(sys.path)}


def libraries() -> set[str]:
    """The paths of the code that this process has mapped."""
    with open("/proc/self/maps", errors="surrogateescape") as maps:
        rows = (line.rstrip("\n").split(maxsplit=5) for line in maps)
        return {row[5] for row in rows if "x" in row[1] and row[5:] and row[5].startswith("/")}


def is_of_python(path: str) -> bool:
    """Whether it is a part of the standard library."""
    return path.startswith(STANDARD_LIBRARY) and "-packages/" not in path


def loaded() -> set[str]:
    """The libraries, packages and modules of this process, apart from torch, Python's own and ours."""
    paths = libraries()
    for name, module in list(sys.modules.items()):
        is_outermost = not _file_of(sys.modules.get(name.rpartition(".")[0]))  # a namespace package has no file
        if is_outermost and (file := _file_of(module)) and not name.startswith(("_torchgate", "__")):
            paths.add(os.path.realpath(os.path.dirname(file) if file.endswith("/__init__.py") else file))
    torch = tuple(f"{os.path.realpath(path)}/" for path in getattr(sys.modules.get("torch"), "__path__", ()))
    paths = {path for path in paths if not is_of_python(path) and not f"{path}/".startswith(torch)}
    return paths | {name for name in _opened_names() if os.path.realpath(name) in paths}


def _file_of(module: object) -> str:
    file = getattr(module, "__dict__", {}).get("__file__")
    return file if isinstance(file, str) else ""


class _LinkMap(ctypes.Structure):
    """The public start of the loader's record of a library."""

    _fields_ = (
        ("address", ctypes.c_void_p),
        ("name", ctypes.c_char_p),
        ("dynamic", ctypes.c_void_p),
        ("next", ctypes.c_void_p),
    )


def _opened_names() -> Iterator[str]:
    """The paths by which the loader found the libraries. A link among them may be switched to another library."""
    program, first = ctypes.PyDLL(None), ctypes.c_void_p()
    program.dlinfo(ctypes.c_void_p(program._handle), RTLD_DI_LINKMAP, ctypes.byref(first))
    address = first.value
    while address:
        library = _LinkMap.from_address(address)
        if os.path.isabs(name := os.fsdecode(library.name or b"")):
            yield os.path.normpath(name)
        address = library.next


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
        folders[:] = sorted(name for name in folders if name != "__pycache__" and f"{place}/{name}" not in left_out)
        for name in sorted(names):
            if os.path.isfile(path := os.path.join(folder, name)):
                yield f"{place}/{name}", path


def _digest(files: Iterable[tuple[str, str]], lines: list[str]) -> str:
    total = hashlib.sha256(repr(lines).encode())
    for name, path in files:
        total.update(repr((name, os.path.getsize(path))).encode())
        with open(path, "rb") as file:
            while data := file.read(1 << 20):
                total.update(data)
    return total.hexdigest()[:16]
