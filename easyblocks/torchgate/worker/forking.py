"""Lets a process that has paid for its imports act as a fork server."""

from __future__ import annotations

import atexit
import contextlib
import gc
import os
import random
import stat
import sys
import tempfile
import time
import warnings
import weakref
from typing import Any

from . import gpus, keeper
from .channel import Channel, M
from .protocol import Fork, Message


class Imports:
    """Watches a suite's imports for state that its forked workers would share, or would lose."""

    def __init__(self) -> None:
        self._files = _open_files()
        self._random = random.getstate()
        self._has_drawn = self._has_exit_handler = False
        self._real_register, atexit.register = atexit.register, self._register

    def _register(self, *args: Any, **kwargs: Any) -> Any:
        """A library's handlers clean up for one process. Those of the tests may remove what other workers need."""
        caller = sys._getframe(1).f_code.co_filename
        self._has_exit_handler |= caller.startswith(os.getcwd()) and "-packages/" not in caller
        return self._real_register(*args, **kwargs)

    def end(self) -> str:
        """Returns why the workers cannot be forked from here, if so."""
        atexit.register = self._real_register
        self._has_drawn, self._random = random.getstate() != self._random, random.getstate()
        if _open_files() - self._files:
            return "the imports leave a file open"
        if _has_children():
            return "the imports start a process"
        return "the imports set an exit handler" if self._has_exit_handler else ""

    def restore(self) -> None:
        """A fork gives Python's generator a new seed, which is right only if the suite has not set its own."""
        if self._has_drawn:
            random.setstate(self._random)


def _has_children() -> bool:
    """A fork could not wait for them, and would take any exit code for 0."""
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def _open_files() -> set[tuple[int, int]]:
    """Those with a position or a peer, which all forks would have in common."""
    found = set()
    for fd in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            status = os.fstat(int(fd))
            if not stat.S_ISCHR(status.st_mode):
                found.add((status.st_dev, status.st_ino))
    return found


def obstacle() -> str:
    """Why a copy of this process would not work. Neither threads (OpenMP's too) nor a GPU context survive a fork."""
    if gpus.are_open():
        return "the imports open a GPU"
    lock = getattr(sys.modules.get("filelock"), "FileLock", None)
    if isinstance(lock, type) and any(type(each) is lock for each in gc.get_referrers(lock)):
        return "the imports make a file lock"  # which refuses to work in a copy
    # Libraries that are ready for forks, such as OpenBLAS, stop their threads when one happens.
    child = fork()
    if child == 0:
        os._exit(0)
    os.waitpid(child, 0)
    for _ in range(20):  # a joined thread stays listed for a moment, and for longer on a busy node
        if len(os.listdir("/proc/self/task")) == 1:
            return ""
        time.sleep(0.01)
    return "the imports leave threads running"


def serve(channel: Channel, expected: type[M]) -> tuple[Channel, M]:
    """Fork a worker for each request. Returns the first other message, in the process that it is meant for."""
    keepers: list[int] = []
    while not isinstance(message := channel.receive(Message), expected):
        assert isinstance(message, Fork)
        keepers = [pid for pid in keepers if not os.waitpid(pid, os.WNOHANG)[0]]
        control_fd, channel_fd = channel.fds
        channel.fds.clear()
        gc.freeze()  # or each collection in a child copies all of our memory
        keeper.flush()
        child = fork()
        if child == 0:
            channel.socket.close()
            _disown_folders()
            channel = keeper.split(control_fd, channel_fd)
            keepers = []
        else:
            keepers.append(child)
            os.close(control_fd)
            os.close(channel_fd)
    return channel, message


def _disown_folders() -> None:
    """Or our exit would remove the imports' temporary folders, which other workers need. They go with the server's."""
    for finalizer in list(weakref.finalize._registry):  # type: ignore[attr-defined]
        folder = (finalizer.peek() or [None])[0]
        if type(folder) is tempfile.TemporaryDirectory and folder.name.startswith(os.environ.get("TMPDIR", "")):
            finalizer.detach()
            atexit.unregister(folder.cleanup)


def fork() -> int:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about threads, which obstacle() has looked into
        return os.fork()
