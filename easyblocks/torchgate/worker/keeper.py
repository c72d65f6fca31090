"""The parent of each worker. It logs the worker's output, reports its end, and leaves none of its processes alive.

A keeper is a subreaper: whatever a test starts stays its descendant, even a daemon in a session of its own. It also
ends the tree when the supervisor dies. What the worker does is none of its business.
"""

from __future__ import annotations

import contextlib
import ctypes
import faulthandler
import os
import resource
import select
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Mapping
from pathlib import Path

from .channel import Channel
from .messages import hide_ends
from .protocol import Born, Exit, Setup, Stop

PR_SET_CHILD_SUBREAPER = 36
DUMP_STACKS = signal.SIGRTMIN + 5  # tests put their own handlers on the usual signals
LOG_LIMIT = 64 << 20
TAIL_BYTES = 4000
STACK_BYTES = 12000
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
SECRETS: dict[str, str] = {}  # in a worker


def split(control_fd: int, channel_fd: int) -> Channel:
    """Become a keeper, and fork its worker. Returns only in the worker."""
    control = Channel(control_fd)
    setup = control.receive(Setup)
    os.setsid()
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # which emulators and sandboxes may refuse
    output, worker_output = os.pipe()
    stacks = os.open(os.path.join(setup.scratch, ".stacks"), os.O_RDWR | os.O_CREAT | os.O_APPEND)
    worker = os.fork()
    if worker == 0:
        control.socket.close()
        os.close(output)
        _enter_worker(setup, worker_output, stacks)
        return Channel(channel_fd)
    try:
        os.close(channel_fd)
        os.close(worker_output)
        _keep(worker, control, Log(output, setup.log, setup.secrets), stacks)
    except ConnectionError:  # the supervisor has gone, and nobody is left to tell
        pass
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)


def _enter_worker(setup: Setup, output: int, stacks: int) -> None:
    os.setsid()
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.close(output)
    os.chdir(setup.cwd)
    os.environ.update(setup.env)
    SECRETS.update(setup.secrets)
    tempfile.tempdir = None
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError):  # the kernel may allow less than the hard limit says
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    _, largest_core = resource.getrlimit(resource.RLIMIT_CORE)
    resource.setrlimit(resource.RLIMIT_CORE, (0, largest_core))  # or each crash would write gigabytes
    faulthandler.enable(stacks)
    faulthandler.register(DUMP_STACKS, stacks)


class Log:
    """Copies a pipe to a file, without secrets, until the file reaches its limit. It remembers how the output ended."""

    def __init__(self, pipe: int, path: str, secrets: Mapping[str, str]) -> None:
        os.set_blocking(pipe, False)
        self.pipe = pipe
        self.open = True
        self.tail = b""
        self._file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
        self._dropped = 0
        self._marks = {os.fsencode(secret): mark.encode() for secret, mark in secrets.items()}
        self._held = b""  # the end of the output so far, which may be the start of a secret

    def pump(self) -> bool:
        try:
            data = os.read(self.pipe, 1 << 16)
        except BlockingIOError:
            return False
        self.open = bool(data)
        self._copy(self._without_secrets(data))
        return self.open

    def _without_secrets(self, data: bytes) -> bytes:
        data = self._held + data
        for secret, mark in self._marks.items():
            data = data.replace(secret, mark)
        cut = min((_start_of(secret, data) for secret in self._marks), default=len(data))
        self._held = data[cut:]
        pieces = data[:cut].split(b"...")  # as where pytest shortens a value
        return b"...".join(hide_ends(piece, self._marks, b"[hidden]") for piece in pieces)

    def _copy(self, data: bytes) -> None:
        self.tail = (self.tail + data)[-TAIL_BYTES:]
        if os.fstat(self._file).st_size < LOG_LIMIT:
            self.write(data)
        else:
            self._dropped += len(data)

    def finish(self) -> None:
        while self.pump():
            pass
        self._copy(self._held)
        if self._dropped:
            self.write(b"\n[torchgate: log cut, %d bytes left out; the output ended with]\n" % self._dropped)
            self.write(self.tail)

    def write(self, data: bytes) -> None:
        with contextlib.suppress(OSError):  # a full disk is the supervisor's to report
            os.write(self._file, data)


def _start_of(secret: bytes, data: bytes) -> int:
    """Where a secret that the data has only the first part of begins; or else the end of the data."""
    at = data.find(secret[:1], max(0, len(data) - len(secret)))
    while at >= 0 and not secret.startswith(data[at:]):
        at = data.find(secret[:1], at + 1)
    return at if at >= 0 else len(data)


def _keep(worker: int, control: Channel, log: Log, stacks: int) -> None:
    for number in STOP_SIGNALS:  # a batch system signals every process; the supervisor decides what follows
        signal.signal(number, signal.SIG_IGN)
    try:
        control.send(Born(worker))
        code, usage = _watch(worker, control, log)
    finally:
        with contextlib.suppress(OSError):
            os.killpg(worker, signal.SIGKILL)  # all that we can reach, if we are no subreaper
        end_descendants()
    log.finish()
    dump = os.pread(stacks, STACK_BYTES, 0) if code else b""
    log.write(dump)
    texts = dump.decode(errors="replace"), log.tail.decode(errors="replace")
    memory = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024  # also of those that it has left running
    control.send(Exit(code, *texts, cpu=usage.ru_utime + usage.ru_stime, memory=memory))


def _watch(worker: int, control: Channel, log: Log) -> tuple[int, resource.struct_rusage]:
    wakeup, wake = os.pipe2(os.O_NONBLOCK)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    orders = [control.socket.fileno()]
    if control.has_message:  # it came with the set-up, so the socket will not announce it
        _stop(worker, control)
    while True:
        pid, status, usage = os.wait4(-1, os.WNOHANG)
        if pid == worker:
            return os.waitstatus_to_exitcode(status), usage
        if pid:
            continue
        poller = select.poll()  # select() fails on the high descriptors that a suite's imports can leave us
        for fd in [wakeup, *orders, log.pipe] if log.open else [wakeup, *orders]:
            poller.register(fd, select.POLLIN)
        for fd, _ in poller.poll():
            if fd == wakeup:
                os.read(wakeup, 4096)
            elif fd == log.pipe:
                log.pump()
            else:
                orders = []
                _stop(worker, control)


def _stop(worker: int, control: Channel) -> None:
    with contextlib.suppress(EOFError, OSError):
        if control.receive(Stop).stacks:
            os.kill(worker, signal.SIGCONT)
            os.kill(worker, DUMP_STACKS)
            time.sleep(0.5)
    os.kill(worker, signal.SIGKILL)


def end_descendants() -> None:
    """Kill our children until there are none: the children of each one become ours as it dies."""
    patience = time.monotonic() + 10  # a process that is stuck in a driver cannot be killed
    with contextlib.suppress(ChildProcessError):
        while time.monotonic() < patience:
            if os.waitpid(-1, os.WNOHANG)[0]:
                continue
            for stat in Path("/proc").glob("[0-9]*/stat"):
                with contextlib.suppress(OSError, IndexError):
                    if int(stat.read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                        os.kill(int(stat.parent.name), signal.SIGKILL)
            time.sleep(0.01)


def flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        try:  # noqa: SIM105 - this runs for each test
            stream.flush()
        except Exception:  # a test may have closed or replaced it
            pass
