"""Suites that a handler starts through a launcher such as mpiexec: each test gets one launch, and every rank reports.

A launcher passes on no sockets, so the ranks read their orders from a file and write their events to others.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from .channel import Channel, Message, encode


def run(job: Message, test: str) -> list[tuple[str, str]]:
    """Run one test under the launcher. Returns what each rank made of it."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "job").write_bytes(encode({**job, "launcher": [], "may_fork": False, "test": test}))
        boot = Path(__file__).with_name("boot.py")
        code = subprocess.call([*job["launcher"], sys.executable, *job["flags"], boot, "--rank", folder])
        ends = [path.read_text() for path in Path(folder).glob("*.end")]
    outcomes = [(end["outcome"], end["message"]) for end in map(json.loads, filter(None, ends))]
    if code or not all(ends):
        outcomes.append(("error", f"A rank ended without a result; {job['launcher'][0]} gave exit code {code}."))
    return outcomes


def connect(folder: str) -> tuple[Channel, Message]:
    job = json.loads(Path(folder, "job").read_text())
    return _FileChannel(Path(folder, f"{os.getpid()}.end"), job["test"]), job


class _FileChannel(Channel):
    def __init__(self, path: Path, test: str) -> None:
        path.touch()
        self._path, self._owner = path, os.getpid()
        self._orders: list[Message] = [{"stop_at_failure": False, "is_retry": False}, {"test": test}, {"test": None}]

    def send(self, event: str, **fields: Any) -> None:
        self.exit_if_forked()
        if event == "end":
            self._path.write_bytes(encode(fields))

    def receive(self) -> Message:
        return self._orders.pop(0)
