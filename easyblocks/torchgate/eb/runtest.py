"""Gets a request for the gate out of ``runtest``. The shell evaluates the command, with only its program swapped."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import re
import resource
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torchgate.config import variables
from torchgate.config.request import Request
from torchgate.config.rules.files import Configuration
from torchgate.util import secrets
from torchgate.worker.protocol import LIKE_THE_PROGRAM

DEFAULTS = {"pytorch": "cd test && %(python)s run_test.py", "pytest": "%(python)s -m pytest"}
CAPTURE = Path(__file__).with_name("capture.py")
SHELLS_OWN = {"_", "PWD", "OLDPWD", "SHLVL"}
_PYTHON = r"(?:%\(python\)s|python[0-9.]*)(?:\s+-\w+)*?\s+"
_START = r"""(?:^|&&|;)\s*(?:\w+=(?:"[^"]*"|'[^']*'|\S*)\s+)*"""
# What is kept, and the program that is swapped.
_PROGRAMS = {
    "pytorch": re.compile(rf"({_PYTHON})()(?=\S*\brun_test\.py\b)"),
    "pytest": re.compile(rf"({_START}(?:{_PYTHON}(?=-m))?)(-m\s*pytest|pytest|py\.test)(?!\S)"),
    "ctest": re.compile(rf"({_START})(ctest)(?!\S)"),
}


def command_in(cfg: Any, kind: str) -> str:
    """With its templates unresolved. It is empty if the tests are switched off."""
    written = cfg.get_ref("runtest")
    if kind == "ctest" and written is not False:  # there it is a target of make's, or the arguments of test_cmd
        program, target = cfg.get_ref("test_cmd"), written if isinstance(written, str) else ""
        first, _, rest = target.strip().partition(" ")
        command = f"{program or 'make'} {target}" if program or first not in ("", "test") else f"ctest {rest}"
    else:
        command = written if isinstance(written, str) else DEFAULTS[kind] if written else ""
    # pretestopts may end in a wrapper such as xvfb-run, which the tests cannot do without.
    return f"{cfg.get_ref('pretestopts')} {command}".strip() if command and kind != "pytorch" else command


def is_ours(command: str, kind: str) -> bool:
    """Whether it ends with the one call of the kind's runner that it has. What came after would be run too early."""
    parts = _PROGRAMS[kind].split(command.replace("\\\n", " ").strip().rstrip(";"))
    return len(parts) == 4 and not re.search(r"&&|\|\||[;\n]", parts[-1])


def arguments(command: str) -> list[str]:
    """Those of run_test.py, as far as they can be told without the shell."""
    rest = _PROGRAMS["pytorch"].split(command.replace("\\\n", " "))[-1]
    try:
        words = shlex.split(rest, comments=True)[1:]
    except ValueError:  # the shell has the last word on its quotes
        return []
    return list(itertools.takewhile(lambda word: not re.match(r"[0-9&]?[|<>]", word), words))


def capturing(command: str, kind: str, file: Path) -> str:
    stand_in = shlex.join([str(CAPTURE), str(file)]) + " "

    def swap(match: re.Match[str]) -> str:
        is_program = match[2] and not match[2].startswith("-m")
        return match[1] + (f"{LIKE_THE_PROGRAM}=1 %(python)s " if is_program else "") + stand_in

    return _PROGRAMS[kind].sub(swap, command) if is_ours(command, kind) else f"%(python)s {stand_in}"


def _unwrapped(arg: str, kind: str) -> list[str]:
    """``make test`` takes CTest's arguments as ARGS."""
    return shlex.split(arg.removeprefix("ARGS=")) if kind == "ctest" and arg.startswith("ARGS=") else [arg]


@dataclass(frozen=True)
class Captured:
    python: str
    argv: list[str]
    cwd: str
    environ: dict[str, str]
    stack: int

    @staticmethod
    def read(file: Path) -> Captured:
        """Removes the file, which has the whole environment."""
        captured = Captured(**json.loads(file.read_text()))
        file.unlink()
        return captured

    def request(self, configuration: Configuration, kind: str) -> Request:
        script = self.argv[: kind == "pytorch"]
        return Request(
            source=Path(self.cwd, *script).resolve().parent.parent if script else Path(self.cwd),
            kind=kind,
            python=self.python,
            environ=self.environ,
            configuration=configuration,
            args=[word for arg in self.argv[len(script) :] for word in _unwrapped(arg, kind)],
            variables=variables.without_secrets(self._own_variables(), secrets.find(self.environ)),
        )

    def _own_variables(self) -> dict[str, str]:
        """Those that the command sets."""
        changed = variables.added(os.environ, self.environ)
        return {name: changed[name] for name in sorted(changed.keys() - SHELLS_OWN) if name.isidentifier()}

    @contextlib.contextmanager
    def limits(self) -> Iterator[None]:
        """EasyBuild puts ``ulimit -s`` before the command, and the workers inherit it from us."""
        own = resource.getrlimit(resource.RLIMIT_STACK)
        resource.setrlimit(resource.RLIMIT_STACK, (self.stack, own[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_STACK, own)
