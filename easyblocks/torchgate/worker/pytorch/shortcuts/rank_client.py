"""Has a server fork the ranks of a distributed test. multiprocessing does all else as it does for ``spawn``."""

from __future__ import annotations

import contextlib
import ctypes
import itertools
import os
import socket
import sys
from collections.abc import Sequence
from multiprocessing import context, popen_spawn_posix, util
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any

from ...patching import replaced
from .rank_server import AGAIN, BOOT, SPAWNED, Request

START = ["def _start_processes(self, proc)", 'get_context("spawn").Process']
LOST = 255  # the exit code of a rank whose end nobody has seen


def fork_ranks(helpers: Any, folder: Path) -> None:
    """The server starts now, so that all the workers that are forked from here have it. It imports when it is asked."""
    door, its_door = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with its_door:
        its_door.set_inheritable(True)
        os.posix_spawn(sys.executable, [sys.executable, *BOOT, str(its_door.fileno()), str(folder)], os.environ)
    real_start = helpers.MultiProcessTestCase._start_processes

    def start(test: Any, *args: Any, **kwargs: Any) -> Any:
        with replaced(context.SpawnProcess, "_Popen", staticmethod(lambda process: _Rank(process, door))):
            return real_start(test, *args, **kwargs)

    helpers.MultiProcessTestCase._start_processes = start


def _limits() -> list[str]:
    """What a process inherits and a request does not carry."""
    with open("/proc/self/limits") as limits, open("/proc/self/status", errors="replace") as status:
        return [*limits, *(line for line in status if line.startswith(("Umask", "Cpus_allowed:")))]


USUAL_LIMITS = _limits()


class _Rank(popen_spawn_posix.Popen):
    def __init__(self, process: Any, door: socket.socket) -> None:
        self._door, self._spawn = door, util.spawnv_passfds
        self._line: Connection | None = None  # to the rank's parent, if that is not this process
        with replaced(util, "spawnv_passfds", self._start):
            super().__init__(process)

    def _start(self, path: Any, args: Sequence[Any], fds: Sequence[int]) -> int:
        if args[-1] == SPAWNED and _limits() == USUAL_LIMITS:  # multiprocessing starts a tracker too
            command = [os.fsdecode(arg) for arg in args]
            argv = [getattr(sys.modules["__main__"], "__file__", ""), *sys.argv[1:]]  # while a rank imports the suite
            request = Request(command, _environment(), os.getcwd(), argv, sys.path, [0, 1, 2, *fds])
            with contextlib.suppress(OSError, EOFError):
                line, answer = self._ask(request)
                if answer == AGAIN:
                    line, answer = self._ask(request)
                if isinstance(answer, int):
                    self._line = line
                    return answer
        return self._spawn(path, args, fds)

    def _ask(self, request: Request) -> tuple[Connection, object]:
        line, its_line = Pipe()
        with its_line:
            socket.send_fds(self._door, [b"."], [its_line.fileno(), *request.fds])
        line.send(request)
        return line, line.recv()

    def poll(self, flag: int = os.WNOHANG) -> int | None:
        if self._line is None:
            return super().poll(flag)
        if self.returncode is None and self._line.poll(0 if flag else None):
            self.returncode = LOST
            with contextlib.suppress(OSError, EOFError):
                self.returncode = self._line.recv()
        return self.returncode


def _environment() -> dict[str, str]:
    """What a new process would get. ``os.environ`` lacks what libraries have set."""
    table = ctypes.POINTER(ctypes.c_char_p).in_dll(ctypes.CDLL(None), "environ")
    entries = itertools.takewhile(bool, map(table.__getitem__, itertools.count()))
    return {name: value for name, _, value in (os.fsdecode(entry).partition("=") for entry in entries) if name}
