"""Suites whose tests run in ranks that are started first: each test gets one start of them, and every rank reports.

A handler may start the ranks through a launcher such as mpiexec, or the suite's main block may spawn them. A launcher
passes on no sockets, so the ranks read their orders from a file and write their events to others.
"""

from __future__ import annotations

import functools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..channel import Channel
from ..protocol import Batch, Call, Command, Ended, Message, Next, decode
from ..session import FAILURES, Session

SPAWNED = "_TORCHGATE_RANK"  # its number and its folder, in a rank that stands for one of the main block's
GRACE = 30  # seconds that the others get when a rank has failed, since they may wait for it for ever
Outcomes = list[tuple[str, str]]


def under_launcher(command: Command, test: str) -> Outcomes:
    with _orders(command, test) as (folder, rank):
        return _outcomes(folder, subprocess.call([*command.launcher, *rank]), command.launcher[0])


def follow_main_block(session: Session) -> None:
    """Up to 2.7, some main blocks end in ``torch.multiprocessing.spawn(SomeTest.run_rank, ...)``."""
    path = Path(session.command.script)
    if not path.is_file() or b".run_rank," not in path.read_bytes():
        return
    import torch.multiprocessing

    real_spawn, spawned = torch.multiprocessing.spawn, os.environ.pop(SPAWNED, "")

    def spawn(fn: Callable[..., None], args: Sequence[Any] = (), nprocs: int = 1, *more: Any, **options: Any) -> Any:
        if session.listed or getattr(fn, "__name__", "") != "run_rank":
            return real_spawn(fn, args, nprocs, *more, **options)
        if not spawned:
            session.run_elsewhere = functools.partial(_spawn, session.command, nprocs)
            return fn(0, *args)
        number, folder = spawned.split(maxsplit=1)
        # Each rank has run the main block, and has made a file of its own in which to meet the others.
        shared = [f"{folder}/rendezvous" if isinstance(arg, str) and os.path.isfile(arg) else arg for arg in args]
        return fn(int(number), *shared)

    torch.multiprocessing.spawn = spawn


def _spawn(command: Command, count: int, test: str) -> Outcomes:
    with _orders(command, test) as (folder, rank):
        ranks = [subprocess.Popen(rank, env={**os.environ, SPAWNED: f"{at} {folder}"}) for at in range(count)]
        patience: float = GRACE
        while patience > 0 and None in (codes := [each.poll() for each in ranks]):
            time.sleep(0.1)
            if any(codes) or any(end.outcome in FAILURES for end in _ends(folder)):
                patience -= 0.1
        for each in ranks:
            each.kill()
        return _outcomes(folder, max((each.wait() for each in ranks), key=abs), "it")


@contextmanager
def _orders(command: Command, test: str) -> Iterator[tuple[Path, list[str]]]:
    """Gives their folder, and the command that starts a rank."""
    own = replace(command, launcher=(), may_fork=False, shortcuts="")
    orders = Call("pytorch.suite.run"), own, Batch(), Next(test), Next(None)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "orders").write_bytes(b"".join(order.encode() for order in orders))
        yield (
            Path(folder),
            [sys.executable, *command.flags, str(Path(__file__).parents[1] / "boot.py"), "--rank", folder],
        )


def _ends(folder: Path) -> list[Ended]:
    lines = (path.read_bytes() for path in folder.glob("*.end"))
    return [end for line in lines if line.endswith(b"\n") and isinstance(end := decode(line), Ended)]


def _outcomes(folder: Path, code: int, starter: str) -> Outcomes:
    outcomes = [(end.outcome, end.message) for end in _ends(folder)]
    if code or len(outcomes) < len(list(folder.glob("*.end"))):
        outcomes.append(("error", f"A rank ended without a result; {starter} gave exit code {code}."))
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
