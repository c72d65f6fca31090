"""Suites that a handler starts through a launcher such as mpiexec: each test gets one launch, and every rank reports.

A launcher passes on no sockets, so the ranks read their orders from a file and write their events to others.
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from ..channel import Channel
from ..protocol import Batch, Call, Command, Ended, Message, Next, decode


def run(command: Command, test: str) -> list[tuple[str, str]]:
    """Run one test under the launcher. Returns what each rank made of it."""
    own = replace(command, launcher=(), may_fork=False, shortcuts="")
    orders = Call("pytorch.suite.run"), own, Batch(), Next(test), Next(None)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "orders").write_bytes(b"".join(order.encode() for order in orders))
        boot = Path(__file__).parents[1] / "boot.py"
        code = subprocess.call([*command.launcher, sys.executable, *command.flags, boot, "--rank", folder])
        ends = [path.read_bytes() for path in Path(folder).glob("*.end")]
    outcomes = [(end.outcome, end.message) for end in map(decode, filter(None, ends)) if isinstance(end, Ended)]
    if code or not all(ends):
        outcomes.append(("error", f"A rank ended without a result; {command.launcher[0]} gave exit code {code}."))
    return outcomes


class FileChannel(Channel):
    def __init__(self, folder: str) -> None:
        self._buffer, self._owner = bytearray(Path(folder, "orders").read_bytes()), os.getpid()
        self._path = Path(folder, f"{self._owner}.end")
        self._path.touch()

    def send(self, message: Message) -> None:
        self.exit_if_forked()
        if isinstance(message, Ended):
            self._path.write_bytes(message.encode())
