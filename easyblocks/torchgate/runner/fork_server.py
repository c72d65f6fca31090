"""The process that does the common imports once, for all the suites that are started alike."""

from __future__ import annotations

import functools

from torchgate.runner.model import Launch
from torchgate.runner.process import Process
from torchgate.runner.workers import Workers
from torchgate.worker.protocol import Ready


class ForkServer:
    def __init__(self, workers: Workers, guess: Launch) -> None:
        """Starts on the imports at once, while the suites are still being discovered."""
        self._start = functools.partial(workers.start, log=workers.scratch / "fork-server.log")
        self._guess, self._process = guess, self._start(guess)
        self._launch: Launch | None = None

    async def prepare(self, launch: Launch | None, timeout: float) -> None:
        """Finish the imports that depend on the command line and the environment."""
        if launch and list(launch.command.flags) != list(self._guess.command.flags):
            await self._process.stop()
            self._process = self._start(Launch(self._guess.function, launch.command))
        if launch:
            self._process.send(launch.command)
            if await self._process.next(timeout) == Ready(can_fork=True):
                self._launch = launch
                return
        await self._process.stop()

    def process_for(self, launch: Launch) -> Process | None:
        usable = self._launch and self._process.exit is None and launch.import_key == self._launch.import_key
        return self._process if usable else None
