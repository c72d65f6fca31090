"""Looks at the suites of a run while they go on, and says which tests are running and how much time is left."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence

from torchgate.model.results import SuiteResult
from torchgate.runner import estimate
from torchgate.runner.clock import CLOCK
from torchgate.runner.context import HANDLER, Context
from torchgate.runner.model import Suite
from torchgate.store.pulse import Pulse, Running

LEAST_OVERDUE = 30  # seconds


class Observer:
    def __init__(self, context: Context, suites: Sequence[Suite]) -> None:
        self.finished: set[str] = set()
        self._context, self._suites = context, {suite.name: suite for suite in suites}
        self._began = self._due = time.monotonic()

    def look(self) -> None:
        """Less often as the run goes on."""
        if (show := self._context.show) and (now := time.monotonic()) >= self._due:
            show(self._pulse())
            self._due = now + min(0.5 + (now - self._began) / 60, 5)

    def _pulse(self) -> Pulse:
        running = sorted(self._running(), key=lambda each: -each[1].seconds)
        left = estimate.seconds_left(self._works(running), self._context.pool.machine)
        return Pulse(running=[each for _, each in running], left=left)

    def _running(self) -> Iterator[tuple[SuiteResult, Running]]:
        """Overdue is what has used a quarter of its limit, or longer than its whole suite should take."""
        busy = {process: each for process, each in self._context.active.items() if not process.idle_since}
        in_variant = {each.record.name for each in busy.values() if each.record.variant != HANDLER}
        for each in busy.values():
            record, is_handler = each.record, each.record.variant == HANDLER
            test, since = each.batch.current if each.batch else (None, each.since)
            limit = each.batch.limit(test) if each.batch else self._context.settings.test_timeout
            seconds, usual = CLOCK.now() - since, max(LEAST_OVERDUE, self._suites[record.name].seconds)
            if not (is_handler and record.name in in_variant):
                is_overdue = seconds > min(limit / 4, usual) and not is_handler
                yield record, Running(record.label, test or "", round(seconds, 1), limit if is_overdue else 0)

    def _works(self, running: list[tuple[SuiteResult, Running]]) -> list[estimate.Work]:
        context, spent = self._context, dict.fromkeys(self._suites, 0.0) | self._context.spent
        for process, each in context.active.items():
            if each.record.variant != HANDLER:
                spent[each.record.name] += (process.idle_since or time.monotonic()) - each.start
        longest = {record.name: each.seconds for record, each in reversed(running) if each.test}
        return [
            estimate.Work(
                suite,
                spent[name],
                1 if name in self.finished else context.progress.get(name, 0),
                longest.get(name, 0),
                name in self.finished,
            )
            for name, suite in self._suites.items()
        ]
