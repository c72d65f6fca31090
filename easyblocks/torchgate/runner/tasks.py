"""A group of tasks that ends together, since Python 3.9 has no TaskGroup."""

from __future__ import annotations

import asyncio
from collections.abc import Coroutine
from typing import Any


class Tasks:
    def __init__(self) -> None:
        self._tasks: set[asyncio.Future[Any]] = set()

    def __bool__(self) -> bool:
        return bool(self._tasks)

    async def __aenter__(self) -> Tasks:
        return self

    async def __aexit__(self, *_: object) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def start(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(asyncio.ensure_future(work))

    async def wait(self, timeout: float, also: asyncio.Future[Any] | None = None) -> None:
        """Wait until a task ends, for so long at most. Raises what the task raised."""
        awaited = self._tasks | {also} if also else self._tasks
        done, _ = await asyncio.wait(awaited, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        for task in done & self._tasks:
            self._tasks.remove(task)
            task.result()
