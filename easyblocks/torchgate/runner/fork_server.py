"""The process that does the common imports once, for all the suites that are started alike."""

from __future__ import annotations

import functools

from torchgate.runner.model import Launch
from torchgate.runner.process import Process, ending
from torchgate.runner.workers import Workers
from torchgate.worker.protocol import Exit, Preload, Ready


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
