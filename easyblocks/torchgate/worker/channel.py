"""A worker's end of its connection to the supervisor."""

from __future__ import annotations

import importlib
import os
import socket
from os import _exit, getpid  # bound here, out of reach of tests that patch them
from socket import recv_fds
from typing import Any, TypeVar

from .protocol import Call, Message, decode

M = TypeVar("M", bound=Message)


class Channel:
    def __init__(self, fd: int) -> None:
        os.set_inheritable(fd, False)
        self.socket = socket.socket(fileno=fd)
        self.socket.setblocking(True)
        self.fds: list[int] = []
        self._send = self.socket.sendall
        self._buffer = bytearray()
        self._owner = getpid()

    @property
    def is_ours(self) -> bool:
        return getpid() == self._owner

    def exit_if_forked(self, code: int = 0) -> None:
        """A test forked, and its child fell back into the test loop. Only the original may take orders and report."""
        if not self.is_ours:
            _exit(code)

    def send(self, message: Message) -> None:
        self.exit_if_forked()
        self._send(message.encode())

    @property
    def has_message(self) -> bool:
        return b"\n" in self._buffer

    def receive(self, expected: type[M]) -> M:
        self.exit_if_forked()
        while not self.has_message:
            data, fds, _, _ = recv_fds(self.socket, 1 << 16, 2)
            if not data:
                raise EOFError("the supervisor has gone")
            self._buffer += data
            self.fds += fds
        line, _, self._buffer = self._buffer.partition(b"\n")
        if not isinstance(message := decode(line), expected):
            raise TypeError(f"expected {expected.__name__}, not {message}")
        return message

    def dispatch(self, call: Call) -> None:
        module, _, name = call.function.rpartition(".")
        getattr(load(module), name)(self)


def load(module: str) -> Any:
    """Most workers need only one of our modules, and pytest may not be installed."""
    return importlib.import_module(f"{__package__}.{module}")
