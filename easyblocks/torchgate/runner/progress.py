"""Shows how far a run is, and names each failure: with colour and a bar on a terminal, and in plain lines elsewhere.

It has a thread of its own, so it goes on while the event loop hashes a tree or waits for Slurm. The thread also writes
the pulse in the run's folder.
"""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from torchgate.formats.reports import live
from torchgate.formats.reports.wording import clock, printable
from torchgate.model.results import Key, Results
from torchgate.runner.stopper import Stopper
from torchgate.store import pulse
from torchgate.store.pulse import Pulse
from torchgate.util.eessi import harmless

FIRST_LINE, LONGEST_SILENCE = 20, 50  # seconds; the pauses between plain lines double from one to the other
MOST_IN_SUITE, MOST_IN_RUN = 20, 200  # failures that are named
RED, YELLOW, NO_COLOUR = "\x1b[31m", "\x1b[33m", "\x1b[0m"


class Progress:
    def __init__(self, out: Path, stopper: Stopper, colour: bool = True) -> None:
        self._out, self._stopper, self._now = out, stopper, Pulse("preparing")
        self._failures: list[live.Failure] = []
        self._named = NamedFailures()
        self._due = float(FIRST_LINE)
        self._over, self._thread = threading.Event(), threading.Thread(target=self._beat, daemon=True)
        self._bar: Any = None
        # While eb shows its own bars, rich has replaced stderr, and prints our lines above them.
        self._stream = getattr(sys.stderr, "rich_proxied_file", sys.stderr)
        self._is_terminal = self._stream.isatty() and os.environ.get("TERM") not in ("dumb", "unknown")
        self._has_colour = colour and self._is_terminal and not os.environ.get("NO_COLOR")

    def show(self, now: Pulse, results: Results | None = None) -> None:
        if results:
            now = replace(now, **live.count(results)._asdict())
            self._failures = list(live.failures(results, is_going=True))
        self._now = replace(now, gone=time.monotonic() - self._stopper.began)

    def __enter__(self) -> Progress:
        pulse.write(self._out, self._now)
        if self._is_terminal and self._stream is sys.stderr:
            from rich import console, progress  # here, since it is slow to import

            columns = progress.BarColumn(20), progress.TextColumn("{task.description}", markup=False)
            terminal = console.Console(stderr=True, no_color=not self._has_colour)
            self._bar = progress.Progress(*columns, console=terminal, auto_refresh=False, transient=True)
            self._task = self._bar.add_task("", total=1)
            self._bar.start()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._over.set()
        self._thread.join()
        pulse.remove(self._out)
        with contextlib.suppress(OSError):
            self._name_failures()
            if self._bar:
                self._bar.stop()

    def _beat(self) -> None:
        gone = 0.0
        while not self._over.wait(min(0.5 + gone / 60, 5)):
            gone = time.monotonic() - self._stopper.began
            pulse.write(self._out, now := replace(self._now.at(gone), deadline=self._stopper.deadline))
            with contextlib.suppress(OSError):  # the terminal or the pipe is gone
                self._name_failures()
                self._print_counts(now)

    def _name_failures(self) -> None:
        for text, colour in self._named.news(self._failures):
            self._print(text, colour)

    def _print_counts(self, now: Pulse) -> None:
        if self._bar:
            share = 0 if now.left is None else now.gone / (now.gone + now.left)
            self._bar.update(self._task, completed=share, description=line(now, "\n"), refresh=True)
        elif now.gone >= self._due:
            self._due = now.gone + min(now.gone, LONGEST_SILENCE)
            self._print(line(now))

    def _print(self, text: str, colour: str = "") -> None:
        text = harmless(printable(text))
        if colour and self._has_colour:
            text = f"{colour}{text}{NO_COLOUR}"
        print(f"torchgate: {text}\n", end="", file=sys.stderr, flush=True)


class NamedFailures:
    """Gives a line for each new failure, and another when its retries have finished. There is a limit to both."""

    def __init__(self) -> None:
        self._is_final: dict[tuple[Key, str], bool] = {}  # of those that were named
        self._in_suite = Counter[str]()
        self._limits_told: set[str] = set()

    def news(self, failures: list[live.Failure]) -> Iterator[tuple[str, str]]:
        """Each line with its colour."""
        for failure in failures:
            key, suite = (failure.suite.key, failure.test), failure.suite.name
            if key not in self._is_final:
                if limit := self._limit_reached(suite):
                    if limit not in self._limits_told:
                        self._limits_told.add(limit)
                        yield f"{limit}; the others are only counted here, and the report has them all", ""
                    continue
                self._in_suite[suite] += 1
            elif self._is_final[key] or not failure.is_final:
                continue
            self._is_final[key] = failure.is_final
            yield str(failure), RED if failure.is_final and failure.result.outcome.counts else YELLOW

    def _limit_reached(self, suite: str) -> str:
        if len(self._is_final) >= MOST_IN_RUN:
            return f"there are more than {MOST_IN_RUN} failures"
        return f"{suite} has more than {MOST_IN_SUITE} failures" if self._in_suite[suite] >= MOST_IN_SUITE else ""


def line(now: Pulse, separator: str = "; ") -> str:
    counts = f"{now.finished}/{now.suites} suites, {now.tests} tests, {now.failing} failing" if now.suites else ""
    head = ", ".join(filter(None, [now.doing, counts, f"{clock(now.gone)} elapsed", now.time_left]))
    overdue = [str(each) for each in now.running if each.limit]
    more = [f"{len(overdue) - 2} more are overdue"] if overdue[2:] else []
    return separator.join(map(printable, [head, *overdue[:2], *more]))
