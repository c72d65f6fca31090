"""The supervisor's end of one worker and its keeper."""

from __future__ import annotations

import asyncio
import contextlib
import os
import signal
import socket
from collections import deque
from collections.abc import Sequence
from typing import Callable

from torchgate.runner.clock import CLOCK
from torchgate.worker.protocol import Born, Exit, Fork, Loaded, Message, Stop, decode

FROM_OUTSIDE = (signal.SIGTERM, signal.SIGKILL)
KILL_PATIENCE = 30  # seconds; a process that is stuck in a driver or on a dead file system cannot be killed
LONGEST_MESSAGE = 1 << 30  # bytes; the listing of 3 million tests has a fifth of that
_LOST = Exit(-signal.SIGKILL)


class Outbox:
    """Sends to a worker without ever waiting, since a worker that is busy sending to us does not read."""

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


class Process:
    """Gives a worker's events in order. The last one is always ``Exit``, and by then its whole tree has ended."""

    def __init__(self, control: socket.socket, channel: socket.socket, forked: bool) -> None:
        self.forked = forked
        self.exit: Exit | None = None
        self.idle_since: float | None = None  # for a fork server, which only waits to be forked
        self.loaded: set[str] = set()  # the libraries and packages that it has told of
        self.on_exit: list[Callable[[Exit], None]] = []
        self._loop = asyncio.get_running_loop()
        self._control, self._channel = control, channel
        self._outbox = Outbox(channel)
        self._buffers = {control: bytearray(), channel: bytearray()}
        self._events: deque[Message] = deque()
        self._wakeup = asyncio.Event()
        self._pid: int | None = None
        self._stopping = False
        for end in self._buffers:
            self._loop.add_reader(end, self._read, end)

    async def __aenter__(self) -> Process:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.stop()

    def send(self, message: Message) -> None:
        self._outbox.put(message.encode())

    def fork(self, control: socket.socket, channel: socket.socket) -> None:
        self._outbox.put(Fork().encode(), [os.dup(control.fileno()), os.dup(channel.fileno())])

    @property
    def has_events(self) -> bool:
        return bool(self._events or self.exit)

    def waiting(self) -> Message | None:
        """The next event, if it has come already."""
        return self._events.popleft() if self._events else None

    async def next(self, timeout: float) -> Message | None:
        """The next event, or None if it is late."""
        end = CLOCK.now() + timeout
        while not self._events and self.exit is None:
            self._wakeup.clear()
            timer = self._loop.call_later(timeout, self._wakeup.set)
            try:
                await self._wakeup.wait()
            finally:
                timer.cancel()
            if (timeout := end - CLOCK.now()) <= 0:
                break
        if not self._events and self.exit and -self.exit.code in FROM_OUTSIDE and not self._stopping:
            await asyncio.sleep(1)  # a batch system signals every process; if ours is on its way, this was no crash
        return self._events.popleft() if self._events else self.exit

    async def stop(self, stacks: bool = False) -> Exit:
        self._stopping = True
        if self.exit is None:
            with contextlib.suppress(OSError):
                self._control.sendall(Stop(stacks).encode())
        patience = CLOCK.now() + KILL_PATIENCE
        while self.exit is None:
            if await self.next(patience - CLOCK.now()) is None:
                self._finish(_LOST)
        return self.exit

    def _read(self, end: socket.socket) -> bool:
        try:
            data = end.recv(1 << 18, socket.MSG_DONTWAIT)
        except BlockingIOError:
            return False
        except OSError:
            data = b""
        if not data:
            self._loop.remove_reader(end)
            if end is self._control:
                self._finish(_LOST)
            return False
        self._buffers[end] += data
        if b"\n" in data:
            *lines, self._buffers[end] = self._buffers[end].split(b"\n")
            for line in lines:
                self._take(line, end is self._control)
        elif len(self._buffers[end]) > LONGEST_MESSAGE:
            self._buffers[end].clear()
            self._kill()
        return True

    def _take(self, line: bytearray, from_keeper: bool) -> None:
        try:
            event = decode(line)
            if from_keeper != isinstance(event, (Born, Exit)):
                raise ValueError(event)
        except (ValueError, KeyError, TypeError, RecursionError):
            # A test wrote to a descriptor that is not its own. What follows cannot be trusted.
            self._kill()
            return
        if isinstance(event, Born):
            self._pid = event.pid
        elif isinstance(event, Exit):
            self._finish(event)
        elif isinstance(event, Loaded):
            self.loaded.update(event.paths)
        else:
            self._events.append(event)
            self._wakeup.set()

    def _kill(self) -> None:
        if self._pid and self.exit is None:
            with contextlib.suppress(OSError):
                os.killpg(self._pid, signal.SIGKILL)

    def _finish(self, event: Exit) -> None:
        if self.exit is not None:
            return
        if event is _LOST:  # the keeper is gone, so its work falls to us
            self._kill()
        self.exit = event
        while self._read(self._channel):
            pass
        self._outbox.close()
        for end in self._buffers:
            self._loop.remove_reader(end)
            end.close()
        self._wakeup.set()
        for callback in self.on_exit:
            callback(event)


def ending(exit: Exit) -> str:
    """How a process ended, in words."""
    return f"exit code {exit.code}" if exit.code >= 0 else f"signal {-exit.code} ({signal.strsignal(-exit.code)})"


def evidence(exit: Exit) -> str:
    parts = [exit.stacks.strip(), exit.output.strip() and f"Its output ended with:\n{exit.output.strip()}"]
    return "".join(f"\n{part}" for part in parts if part)
