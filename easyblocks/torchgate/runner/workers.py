"""Starts workers, new or forked, each with a temporary folder and a port of its own."""

from __future__ import annotations

import asyncio
import functools
import itertools
import os
import shutil
import socket
import subprocess
from collections.abc import Mapping
from pathlib import Path

from torchgate import worker
from torchgate.runner.clock import CLOCK
from torchgate.runner.model import Launch
from torchgate.runner.process import Process, ending
from torchgate.store.scratch import Scratch
from torchgate.util.errors import UsageError
from torchgate.worker.protocol import Call, Exit, Preload, Ready, Setup

BOOT = Path(worker.__file__).with_name("boot.py")
OWN_VARIABLES = ("TMPDIR", "TEMP", "TMP", "MASTER_PORT")


class Workers:
    """Leaving its ``async with`` ends every process that it started, and removes the scratch space."""

    def __init__(self, python: str, secrets: Mapping[str, str] | None = None) -> None:
        """The secrets are to be kept out of the logs. Each has the text that takes its place."""
        self.python, self._secrets = python, secrets or {}
        self.stdin: int | None = subprocess.DEVNULL  # of new interpreters; None is our own, for a debugger
        self._temporary = Scratch()
        self.scratch = self._temporary.short
        self._clock = asyncio.ensure_future(CLOCK.watch())
        self._numbers = itertools.count()
        self._ports: dict[Process, int] = {}
        self._keepers: list[subprocess.Popen[bytes]] = []

    async def __aenter__(self) -> Workers:
        return self

    async def __aexit__(self, *_: object) -> None:
        ending = asyncio.gather(*(process.stop() for process in list(self._ports)))
        try:
            await asyncio.shield(ending)
        finally:  # a signal may come just now
            await ending
            for keeper in self._keepers:
                keeper.kill()
                keeper.wait()
            self._clock.cancel()
            self._temporary.remove()

    def start(self, launch: Launch, log: Path) -> Process:
        """A new interpreter that calls the launch's function. It has yet to be sent what that expects."""
        flags, env = launch.command.flags, launch.command.env
        process, control, channel = self._prepare({}, launch.command.cwd, log, forked=False)
        process.send(Call(launch.function))
        with control, channel:
            fds = [control.fileno(), channel.fileno()]
            command = [self.python, *flags, str(BOOT), *map(str, fds)]
            self._keepers = [keeper for keeper in self._keepers if keeper.poll() is None]
            # Python resolves an empty entry of PYTHONPATH at its start, which must not be where we happen to be.
            cwd = launch.command.cwd if os.path.isdir(launch.command.cwd) else None
            try:
                with log.open("ab") as output:
                    keeper = subprocess.Popen(
                        command, cwd=cwd, env=env, pass_fds=fds, stdin=self.stdin, stdout=output, stderr=output
                    )
            except (FileNotFoundError, PermissionError) as error:
                raise UsageError(f"cannot start the Python {self.python}: {error.strerror}") from None
        self._keepers.append(keeper)
        return process

    def fork(self, server: Process, env: Mapping[str, str], cwd: str, log: Path) -> Process:
        """The variables are set on top of the server's."""
        process, control, channel = self._prepare(env, cwd, log, forked=True)
        with control, channel:
            server.fork(control, channel)
        return process

    def _prepare(
        self, env: Mapping[str, str], cwd: str, log: Path, forked: bool
    ) -> tuple[Process, socket.socket, socket.socket]:
        scratch = self.scratch / str(next(self._numbers))
        scratch.mkdir()
        port = self._free_port()
        own = dict(zip(OWN_VARIABLES, [str(scratch)] * 3 + [str(port)]))
        (control, its_control), (channel, its_channel) = socket.socketpair(), socket.socketpair()
        log.parent.mkdir(parents=True, exist_ok=True)
        control.sendall(Setup({**env, **own}, cwd, str(scratch), str(log), self._secrets).encode())
        process = Process(control, channel, forked)
        self._ports[process] = port
        process.on_exit.append(lambda _: self._forget(process, scratch))
        return process, its_control, its_channel

    def _forget(self, process: Process, scratch: Path) -> None:
        del self._ports[process]
        shutil.rmtree(scratch, ignore_errors=True)

    def _free_port(self) -> int:
        while True:
            with socket.socket() as probe:
                probe.bind(("", 0))
                port: int = probe.getsockname()[1]
            if port not in self._ports.values():
                return port


class ForkServer:
    def __init__(self, workers: Workers, guess: Launch) -> None:
        """Starts on the imports at once, while the suites are still being discovered."""
        self._start = functools.partial(workers.start, log=workers.scratch / "fork-server.log")
        self._guess, self._process = guess, self._start(guess)
        self._launch: Launch | None = None

    async def prepare(self, launch: Launch | None, gpus: int, timeout: float) -> str:
        """Finish the imports that depend on the command line and the environment. Returns why it cannot serve them."""
        if launch is None:
            await self._process.stop()
            return ""
        if list(launch.command.flags) != list(self._guess.command.flags):
            await self._process.stop()
            self._process = self._start(Launch(self._guess.function, launch.command))
        self._process.send(Preload(gpus))
        self._process.send(launch.command)
        answer = await self._process.next(timeout)
        if isinstance(answer, Ready) and not answer.obstacle:
            self._launch = launch
            return ""
        await self._process.stop()
        if isinstance(answer, Exit):
            last = answer.output.strip().rpartition("\n")[2]
            return f"it ended with {ending(answer)}{last and ': '}{last[:300]}"
        return answer.obstacle if isinstance(answer, Ready) else f"its imports took more than {timeout:g} s"

    def process_for(self, launch: Launch) -> tuple[Process | None, str]:
        """Or else the reason, unless ``prepare`` has given one for all suites."""
        if self._launch is None:
            return None, ""
        if self._process.exit:
            return None, f"the fork server ended with {ending(self._process.exit)}"
        if launch.import_key != self._launch.import_key:
            return None, "the command line or the environment is not the fork server's"
        return self._process, ""
