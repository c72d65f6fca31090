"""A worker's end of its connection to the supervisor: one JSON object a line, and sometimes file descriptors."""

from __future__ import annotations

import json
import os
import socket
from typing import Any

Message = dict[str, Any]
LIKE_THE_PROGRAM = "_TORCHGATE_PYTEST_PROGRAM"  # a variable; unlike "python -m pytest", it does not import from here
FINAL = "\nNot tried again, since a fixture that other tests have used ended here."  # the end of a message


def encode(message: Message) -> bytes:
    return json.dumps(message).encode() + b"\n"


class Channel:
    def __init__(self, fd: int) -> None:
        os.set_inheritable(fd, False)
        self.socket = socket.socket(fileno=fd)
        self.socket.setblocking(True)
        self.fds: list[int] = []
        self._buffer = b""
        self._owner = os.getpid()

    def _end_if_stray(self) -> None:
        """A test forked, and its child fell back into the test loop. Only the original may take orders and report."""
        if os.getpid() != self._owner:
            os._exit(0)

    def send(self, event: str, **fields: Any) -> None:
        self._end_if_stray()
        self.socket.sendall(encode({"event": event, **fields}))

    @property
    def has_message(self) -> bool:
        return b"\n" in self._buffer

    def receive(self) -> Message:
        self._end_if_stray()
        while not self.has_message:
            data, fds, _, _ = socket.recv_fds(self.socket, 1 << 16, 2)
            if not data:
                raise EOFError("the supervisor has gone")
            self._buffer += data
            self.fds += fds
        line, _, self._buffer = self._buffer.partition(b"\n")
        message: Message = json.loads(line)
        return message
