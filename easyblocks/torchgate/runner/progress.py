"""Shows how far a run has come: a bar on a terminal, and a plain line now and then anywhere else."""

from __future__ import annotations

import sys
import time
from collections.abc import Sequence

from torchgate.formats.reports.wording import clock
from torchgate.model.results import Outcome
from torchgate.runner.context import Context
from torchgate.runner.model import Suite

FIRST_LINE, LONGEST_SILENCE = 15, 600  # seconds; the pauses between plain lines double from one to the other


class Progress:
    def __init__(self, context: Context, suites: Sequence[Suite]) -> None:
        self.finished = 0
        self._context = context
        self._weights = {suite.name: suite.seconds for suite in suites}
        self._began = time.monotonic()
        self._due = self._began + (0 if sys.stderr.isatty() else FIRST_LINE)

    def __enter__(self) -> Progress:
        if sys.stderr.isatty():
            from rich import console, progress  # here, since it is slow to import

            columns = progress.BarColumn(20), progress.TextColumn("{task.description}", markup=False)
            terminal = console.Console(stderr=True)
            self._bar = progress.Progress(*columns, console=terminal, auto_refresh=False, transient=True)
            self._task = self._bar.add_task("", total=1)
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if sys.stderr.isatty():
            self._bar.stop()

    def show(self, now: float) -> None:
        if now < self._due:
            return
        done = sum(self._weights[name] * part for name, part in self._context.progress.items())
        share = done / sum(self._weights.values())
        text = self._text(now - self._began, share)
        if sys.stderr.isatty():
            self._bar.update(self._task, completed=share, description=text, refresh=True)
            self._due = now + max(1, 50 * (time.monotonic() - now))  # counting a large run takes a while
        else:
            print(f"torchgate: {text}", file=sys.stderr, flush=True)
            self._due = now + min(now - self._began, LONGEST_SILENCE)

    def _text(self, seconds: float, share: float) -> str:
        tally = self._context.journal.results.tally()
        del tally[Outcome.NOT_RUN]
        failing = sum(count for outcome, count in tally.items() if outcome.counts)
        left = f", about {clock(seconds * (1 - share) / share)} left" if 0.02 < share < 1 else ""
        suites = f"{self.finished}/{len(self._weights)} suites"
        return f"{suites}, {sum(tally.values())} tests, {failing} failing, {clock(seconds)} gone{left}"
