"""Sends to a worker without ever waiting, since a worker that is busy sending to us does not read."""

from __future__ import annotations

import asyncio
import os
import socket
from collections import deque
from collections.abc import Sequence


class Outbox:
    def __init__(self, end: socket.socket) -> None:
        self._socket, self._loop = end, asyncio.get_running_loop()
        self._queue: deque[tuple[memoryview, Sequence[int]]] = deque()
        self._is_waiting = False
        end.setblocking(False)

    def put(self, data: bytes, fds: Sequence[int] = ()) -> None:
        """It closes the descriptors."""
        self._queue.append((memoryview(data), fds))
        if not self._is_waiting:
            self._flush()

    def _flush(self) -> None:
        while self._queue:
            data, fds = self._queue[0]
            try:
                sent = socket.send_fds(self._socket, [data], fds) if fds else self._socket.send(data)
            except BlockingIOError:
                self._is_waiting = True
                self._loop.add_writer(self._socket, self._flush)
                return
            except OSError:  # it has died, and its exit event will say so
                sent = len(data)
            self._drop_first()
            if sent < len(data):
                self._queue.appendleft((data[sent:], ()))
        self.close()

    def _drop_first(self) -> None:
        for fd in self._queue.popleft()[1]:
            os.close(fd)

    def close(self) -> None:
        while self._queue:
            self._drop_first()
        if self._is_waiting:
            self._is_waiting = False
            self._loop.remove_writer(self._socket)
