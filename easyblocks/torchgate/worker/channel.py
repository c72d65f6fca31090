"""A worker's end of its connection to the supervisor: one JSON object a line, and sometimes file descriptors.

Library functions are bound at import, since tests patch them and do not always put them back.
"""

from __future__ import annotations

import json
import os
import socket
from os import _exit, getpid
from socket import recv_fds
from typing import Any

Message = dict[str, Any]
LIKE_THE_PROGRAM = "_TORCHGATE_PYTEST_PROGRAM"  # a variable; unlike "python -m pytest", it does not import from here
_to_json, _from_json = json.JSONEncoder().encode, json.JSONDecoder().decode


def encode(message: Message) -> bytes:
    return _to_json(message).encode() + b"\n"


class Channel:
    def __init__(self, fd: int) -> None:
        os.set_inheritable(fd, False)
        self.socket = socket.socket(fileno=fd)
        self.socket.setblocking(True)
        self.fds: list[int] = []
        self._send = self.socket.sendall
        self._buffer = bytearray()
        self._owner = getpid()

    def exit_if_forked(self, code: int = 0) -> None:
        """A test forked, and its child fell back into the test loop. Only the original may take orders and report."""
        if getpid() != self._owner:
            _exit(code)

    def send(self, event: str, **fields: Any) -> None:
        self.exit_if_forked()
        self._send(encode({"event": event, **fields}))

    @property
    def has_message(self) -> bool:
        return b"\n" in self._buffer

    def receive(self) -> Message:
        self.exit_if_forked()
        while not self.has_message:
            data, fds, _, _ = recv_fds(self.socket, 1 << 16, 2)
            if not data:
                raise EOFError("the supervisor has gone")
            self._buffer += data
            self.fds += fds
        line, _, self._buffer = self._buffer.partition(b"\n")
        message: Message = _from_json(line.decode())
        return message
