"""Gets a request for the gate out of ``runtest``. The shell evaluates the command, with only its program swapped."""

from __future__ import annotations

import contextlib
import json
import os
import re
import resource
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from torchgate.request import Request
from torchgate.rules.files import Configuration

DEFAULT = "cd test && %(python)s run_test.py"
CAPTURE = Path(__file__).with_name("capture.py")
SHELLS_OWN = {"_", "PWD", "OLDPWD", "SHLVL"}
_RUN_TEST = re.compile(r"(?:%\(python\)s|python[0-9.]*)(?:\s+-\w+)*\s+(?=\S*\brun_test\.py\b)")


def is_run_test(command: str) -> bool:
    """Whether it ends with the one call of run_test.py that it has. What came after it would be run too early."""
    parts = _RUN_TEST.split(command.replace("\\\n", " ").strip().rstrip(";"))
    return len(parts) == 2 and not re.search(r"&&|\|\||[;\n]", parts[1])


def capturing(command: str, file: Path) -> str:
    stand_in = shlex.join([str(CAPTURE), str(file)]) + " "
    if is_run_test(command):
        return _RUN_TEST.sub(lambda match: match[0] + stand_in, command)
    return f"%(python)s {stand_in}"


@dataclass(frozen=True)
class Captured:
    python: str
    argv: list[str]
    cwd: str
    environ: dict[str, str]
    stack: int

    @staticmethod
    def read(file: Path) -> Captured:
        return Captured(**json.loads(file.read_text()))

    def request(self, configuration: Configuration) -> Request:
        tree = Path(self.cwd, self.argv[0]).resolve().parent.parent if self.argv else Path(self.cwd)
        return Request(
            source=tree,
            python=self.python,
            environ=self.environ,
            configuration=configuration,
            run_test_args=self.argv[1:],
            repeat_prefix="".join(f"{name}={shlex.quote(value)} " for name, value in self._own_variables().items()),
        )

    def _own_variables(self) -> dict[str, str]:
        """Those that the command sets."""
        changed = {name: value for name, value in self.environ.items() if os.environ.get(name) != value}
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
