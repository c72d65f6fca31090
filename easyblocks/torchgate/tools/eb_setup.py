"""Asks the eb command how it is set up. It may run on another Python than ours, so nothing of it is imported."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from torchgate.util import disk
from torchgate.util.errors import UsageError, file_hint, prefixed

INCLUDE, ENTRY_POINTS = "include-easyblocks", "use-entrypoints"
HOOK = "torchgate.eb.hook"
NOT_SEARCHED = (".git", ".svn", "__archive__")


class Option(NamedTuple):
    level: str  # eb's letter for where it was set
    values: list[str]


def _eb(*args: str) -> str:
    folders = [os.environ.get("PATH", ""), os.path.dirname(sys.executable)]
    if not (program := shutil.which("eb", path=os.pathsep.join(folders))):
        raise UsageError("the eb command was not found")
    env = {**os.environ, "PATH": os.pathsep.join(folders)}
    if os.path.dirname(program) == folders[1]:  # in our own environment, which need not be active
        env.setdefault("EB_PYTHON", sys.executable)
    done = subprocess.run([program, *args], env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        last = (done.stderr.strip() or done.stdout.strip()).rpartition("\n")[2]
        raise UsageError(f"eb failed: {last[:500]}")
    return done.stdout


def _shown(*args: str) -> str:
    return _eb("--show-config", *args)


def _options(args: Sequence[str] = ()) -> dict[str, Option]:
    rows = re.findall(r"^(\S+) +\(([CDEF])\) = ?(.*)", _shown(*args), re.MULTILINE)
    return {name: Option(level, list(filter(None, text.split(", ")))) for name, level, text in rows}


def software_folder(args: Sequence[str]) -> Path:
    values = {name: ", ".join(option.values) for name, option in _options(args).items()}
    usual = Path(values["installpath"], values.get("subdir-software", "software"))
    return Path(values.get("installpath-software") or usual)


def find(easyconfig: Path, args: Sequence[str] = ()) -> Path:
    """A bare name that is not in the current folder is looked for along the robot's paths."""
    if easyconfig.exists() or easyconfig.parent != Path():
        return easyconfig
    with prefixed(f"there is no {easyconfig} in this folder, and eb's robot-paths cannot be searched"):
        folders = _options(args)["robot-paths"].values
    others = []
    for path in (path for folder in folders for path in disk.walk(Path(folder), NOT_SEARCHED.__contains__)):
        if path.name == easyconfig.name:
            return path
        others.append(path)
    places = f"this folder or in eb's robot-paths ({', '.join(folders)})"
    raise UsageError(f"there is no {easyconfig} in {places}{file_hint(easyconfig, others)}")


def uses_torchgate(args: Sequence[str], easyblock: str | None) -> tuple[bool, list[str]]:
    """Whether the class that eb takes with these options has torchgate's parameters, and what leads to that."""
    options = _options(args)
    chosen = options["easyblock"].values[0] if "easyblock" in options else easyblock or "EB_PyTorch"
    wants_hook = options.get(ENTRY_POINTS, Option("", [])).values == ["True"]
    if wants_hook and HOOK in _shown(*args) and chosen == "EB_PyTorch":
        return True, [f"easyblock = {chosen}", f"{ENTRY_POINTS} = True, and eb has torchgate's entry point"]
    is_ours = bool(re.search(r"^test_rules\b", _eb(*args, "--avail-easyconfig-params", "-e", chosen), re.MULTILINE))
    lines = [f"easyblock = {chosen}"]
    if INCLUDE in options:
        lines.append(f"{INCLUDE} = {','.join(options[INCLUDE].values)} ({_origin(options)})")
    if not is_ours and INCLUDE in options:
        lines.append("eb uses only this list. Its first pytorch.py must be the one from torchgate easyblock-path.")
    elif not is_ours:
        lines.append(f"{INCLUDE} is not set.")
    if not is_ours:
        lacking = f"{ENTRY_POINTS} is set, but torchgate is not installed in eb's Python."
        lines.append(lacking if wants_hook else f"To switch torchgate on, pass --{ENTRY_POINTS}.")
    if options.keys() & {f"{INCLUDE}-from-pr", f"{INCLUDE}-from-commit"}:
        lines.append("Easyblocks from GitHub were not checked. If they include a pytorch.py, eb uses that one.")
    return is_ours, lines


def _origin(options: dict[str, Option]) -> str:
    if (level := options[INCLUDE].level) != "F":
        return "EASYBUILD_INCLUDE_EASYBLOCKS" if level == "E" else "the command line"
    usual = _eb("--show-default-configfiles").strip().rpartition("\n")[2].split(", ")
    more, ignored = (options.get(name, Option("", [])).values for name in ("configfiles", "ignoreconfigfiles"))
    files = [Path(name) for name in (*usual, *more) if name not in ignored and os.path.isfile(name)]
    setting = (str(file) for file in reversed(files) if re.search(rf"(?m)^{INCLUDE}\s*[=:]", file.read_text()))
    return next(setting, "a configuration file")
