"""The parent that imports torch once, for all the suites that are started alike."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from pathlib import Path

from torchgate.runner.model import Launch
from torchgate.runner.process import Process
from torchgate.runner.workers import Workers

FLAGS = ("-bb",)  # what run_test.py uses


class WarmParent:
    def __init__(self, workers: Workers, env: Mapping[str, str], folder: Path) -> None:
        """Starts on torch at once, while the suites are still being discovered."""
        self._start = functools.partial(workers.start, env=env, cwd=str(folder), log=workers.scratch / "warm.log")
        self._process = self._start(FLAGS)
        self._process.send(job="warm")
        self._launch: Launch | None = None

    async def prepare(self, launch: Launch | None, timeout: float) -> None:
        """Finish the imports that depend on the command line and the environment."""
        if launch and launch.flags != FLAGS:
            await self._process.stop()
            self._process = self._start(launch.flags)
            self._process.send(job="warm")
        if launch:
            self._process.send(env=launch.env, args=launch.args)
            if (await self._process.next(timeout)).get("can_fork"):
                self._launch = launch
                return
        await self._process.stop()

    def template_for(self, launch: Launch) -> Process | None:
        usable = self._launch and self._process.exit is None and launch.manner == self._launch.manner
        return self._process if usable else None
