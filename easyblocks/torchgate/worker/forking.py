"""Lets a process that has paid for its imports serve as the template of new workers."""

from __future__ import annotations

import contextlib
import gc
import os
import sys
import time
import warnings
from pathlib import Path

from . import keeper
from .channel import Channel, Message


def can_fork() -> bool:
    """Whether a copy of this process would work. Neither threads (OpenMP's too) nor a GPU context survive a fork."""
    for fd in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(OSError):
            if os.readlink(fd).startswith(("/dev/nvidia", "/dev/kfd", "/dev/dri/")):
                return False
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        return False
    # Libraries that are ready for forks, such as OpenBLAS, stop their threads when one happens.
    child = _fork()
    if child == 0:
        os._exit(0)
    os.waitpid(child, 0)
    for _ in range(3):  # a joined thread stays listed for a moment
        if len(os.listdir("/proc/self/task")) == 1:
            return True
        time.sleep(0.01)
    return False


def serve(channel: Channel) -> tuple[Channel, Message]:
    """Fork a worker for each request. Returns the first other message, in the process that it is meant for."""
    keepers: list[int] = []
    while "fork" in (message := channel.receive()):
        keepers = [pid for pid in keepers if not os.waitpid(pid, os.WNOHANG)[0]]
        control_fd, channel_fd = channel.fds
        channel.fds.clear()
        gc.freeze()  # or each collection in a child copies all of our memory
        keeper.flush()
        child = _fork()
        if child == 0:
            channel.socket.close()
            channel = keeper.split(control_fd, channel_fd)
            keepers = []
        else:
            keepers.append(child)
            os.close(control_fd)
            os.close(channel_fd)
    return channel, message


def _fork() -> int:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about threads, which can_fork() has looked into
        return os.fork()
