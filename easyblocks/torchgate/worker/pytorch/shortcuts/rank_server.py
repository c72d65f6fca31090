"""Imports torch and its test helpers as a rank would, and forks ranks that go on from there as spawned ones do.

It never imports the suite, so each rank still does that itself, and ends through the interpreter's usual exit. When a
test asks for a rank whose imports might come out differently, the server starts anew in that rank's surroundings.
"""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import hashlib
import importlib
import os
import signal
import socket
import sys
import tempfile
import threading
from multiprocessing import spawn
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Callable, NamedTuple, NoReturn

from ... import forking, keeper
from .. import driver

BOOT = (str(Path(__file__).parents[2] / "boot.py"), "--rank-server")
SPAWNED, AGAIN = "--multiprocessing-fork", "again"
TEMPORARY = ("TMPDIR", "TEMP", "TMP")
# Their values differ from test to test, and the server's imports do not keep them.
READ_LATE = (*TEMPORARY, "MASTER_PORT", "TEMP_DIR", "INIT_METHOD", "PYTEST_CURRENT_TEST", driver.SHARERS)
TEMPLATES = "torch.distributed.nn.jit.instantiator"  # its import makes a folder, which no two ranks may share
MOST_FDS = 253


class Request(NamedTuple):
    command: list[str]  # python FLAGS -c CODE --multiprocessing-fork
    env: dict[str, str]
    cwd: str
    argv: list[str]
    path: list[str]
    fds: list[int]  # the numbers that the rank is to have them under

    @property
    def key(self) -> str:
        env = sorted((name, "" if name in READ_LATE else value) for name, value in self.env.items())
        return hashlib.sha256(repr((self.command[:-3], env, self.cwd, self.argv, self.path)).encode()).hexdigest()


def main() -> None:
    door, folder, key = socket.socket(fileno=int(sys.argv[2])), sys.argv[3], "".join(sys.argv[4:])
    imports = None
    while fds := socket.recv_fds(door, 1, MOST_FDS)[1]:
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        line, request = Connection(fds.pop(0)), None
        with contextlib.suppress(OSError, EOFError):  # its worker may have been killed
            request = line.recv()
        if request and request.key != key:
            _start_anew(request, line, fds, [*BOOT, str(door.fileno()), folder, request.key])
        imports = imports or (request and _Imports(request, folder))
        if request and imports and not imports.obstacle and forking.fork() == 0:
            door.close()
            _mind_rank(line)
            _become_rank(request, fds, imports)
        _close(line, fds)


def _close(line: Connection, fds: list[int]) -> None:
    line.close()
    for fd in fds:
        os.close(fd)


def _start_anew(request: Request, line: Connection, fds: list[int], args: list[str]) -> NoReturn:
    with contextlib.suppress(OSError):
        line.send(AGAIN)
    _close(line, fds)
    os.chdir(request.cwd)
    os.execve(request.command[0], [*request.command[:-3], *args], request.env)


class _Imports:
    def __init__(self, request: Request, folder: str) -> None:
        self.limit_memory: Callable[[], None] = lambda: None
        sys.argv, sys.path = request.argv, list(request.path)
        try:
            self.obstacle = self._import(folder)
        except Exception as error:  # which a spawned rank will meet again
            self.obstacle = f"the imports raise {error!r}"
        if self.obstacle:
            print(f"[torchgate: ranks are new interpreters, since {self.obstacle}]", flush=True)

    def _import(self, folder: str) -> str:
        os.makedirs(folder, exist_ok=True)
        own, files = tempfile.mkdtemp(dir=folder), os.listdir("/proc/self/fd")  # the worker's folder ends before us
        os.environ.update(dict.fromkeys(TEMPORARY, own))
        os.environ.pop(driver.SHARERS, None)  # each rank sets that limit itself
        tempfile.tempdir = None
        importlib.import_module("torch")
        with contextlib.suppress(ModuleNotFoundError):
            importlib.import_module("torch._dynamo")
        with driver.spared(gpus := _count_gpus()):
            helpers = importlib.import_module(driver.HELPERS)
        self.limit_memory = driver.memory_limit(helpers if gpus else None)
        if templates := getattr(sys.modules.get(TEMPLATES), "_TEMP_DIR", None):
            templates._finalizer.detach()
        if len(os.listdir(own)) > bool(templates) or len(os.listdir("/proc/self/fd")) > len(files):
            return forking.obstacle() or "the imports leave files that the ranks would share"
        return forking.obstacle()

    def renew(self) -> None:
        """What the imports would have made for this rank alone."""
        tempfile.tempdir = None
        if hasattr(sys.modules.get(TEMPLATES), "_TEMP_DIR"):
            importlib.reload(sys.modules[TEMPLATES])
        driver.renew_generators()
        self.limit_memory()


def _count_gpus() -> int:
    """In a child, which alone starts the driver. The test may have hidden some GPUs from its ranks."""
    if (child := forking.fork()) == 0:
        try:
            cuda = sys.modules["torch"].cuda
            os._exit(1 + (cuda.device_count() if cuda.is_available() else 0))
        finally:
            os._exit(0)
    if (code := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) < 1:
        raise RuntimeError("the GPUs cannot be counted")
    return code - 1


def _mind_rank(line: Connection) -> None:
    """Returns only in a child. The worker's keeper cannot see the rank, so we end it and its own with the worker."""
    ctypes.CDLL(None).prctl(keeper.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    if (rank := forking.fork()) == 0:
        line.close()
        return
    try:
        os.closerange(3, line.fileno())  # the test learns of the rank's end when its pipes close
        os.closerange(line.fileno() + 1, max(map(int, os.listdir("/proc/self/fd"))) + 1)
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        line.send(rank)
        threading.Thread(target=lambda: line.send(_exit_code(rank)), daemon=True).start()
        line.poll(None)
    finally:
        keeper.end_descendants()
        os._exit(0)


def _exit_code(pid: int) -> int:
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def _become_rank(request: Request, fds: list[int], imports: _Imports) -> NoReturn:
    above = [fcntl.fcntl(fd, fcntl.F_DUPFD, max(*fds, *request.fds) + 1) for fd in fds]
    for fd in fds:
        os.close(fd)
    for fd, number in zip(above, request.fds):
        os.dup2(fd, number)
        os.close(fd)
    for name in TEMPORARY:
        del os.environ[name]
    os.environ.update({name: value for name, value in request.env.items() if name in READ_LATE})
    imports.renew()
    real_prepare = spawn.prepare

    def prepare(data: dict[str, Any]) -> None:
        real_prepare({**data, "sys_path": sys.path})  # the test's, with what the imports have added

    spawn.prepare, sys.argv = prepare, ["-c", SPAWNED]  # type: ignore[assignment]
    exec(request.command[-2], {})
    sys.exit()
