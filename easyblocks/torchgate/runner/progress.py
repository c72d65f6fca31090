"""Shows how far a run has come: a bar on a terminal, plain lines anywhere else, and a pulse in its folder.

It has a thread of its own, so it goes on while the event loop hashes a tree or waits for Slurm.
"""

from __future__ import annotations

import contextlib
import sys
import threading
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from torchgate.formats.reports.wording import clock, printable
from torchgate.runner.stopper import Stopper
from torchgate.store import pulse
from torchgate.store.pulse import Pulse

FIRST_LINE, LONGEST_SILENCE = 20, 50  # seconds; the pauses between plain lines double from one to the other


class Progress:
    def __init__(self, out: Path, stopper: Stopper) -> None:
        self._out, self._stopper, self._now = out, stopper, Pulse("preparing")
        self._due = float(FIRST_LINE)
        self._over, self._thread = threading.Event(), threading.Thread(target=self._beat, daemon=True)
        self._bar: Any = None

    def show(self, now: Pulse) -> None:
        self._now = now

    def __enter__(self) -> Progress:
        pulse.write(self._out, self._now)
        if sys.stderr.isatty():
            from rich import console, progress  # here, since it is slow to import

            columns = progress.BarColumn(20), progress.TextColumn("{task.description}", markup=False)
            terminal = console.Console(stderr=True)
            self._bar = progress.Progress(*columns, console=terminal, auto_refresh=False, transient=True)
            self._task = self._bar.add_task("", total=1)
            self._bar.start()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._over.set()
        self._thread.join()
        pulse.remove(self._out)
        if self._bar:
            self._bar.stop()

    def _beat(self) -> None:
        gone = 0.0
        while not self._over.wait(min(0.5 + gone / 60, 5)):
            gone = time.monotonic() - self._stopper.began
            pulse.write(self._out, now := replace(self._now, gone=gone, deadline=self._stopper.deadline))
            with contextlib.suppress(OSError):  # the terminal or the pipe is gone
                self._print(now)

    def _print(self, now: Pulse) -> None:
        if self._bar:
            share = 0 if now.left is None else now.gone / (now.gone + now.left)
            self._bar.update(self._task, completed=share, description=line(now, "\n"), refresh=True)
        elif now.gone >= self._due:
            self._due = now.gone + min(now.gone, LONGEST_SILENCE)
            print(f"torchgate: {line(now)}", file=sys.stderr, flush=True)


def line(now: Pulse, separator: str = "; ") -> str:
    counts = f"{now.finished}/{now.suites} suites, {now.tests} tests, {now.failing} failing" if now.suites else ""
    head = ", ".join(filter(None, [now.doing, counts, f"{clock(now.gone)} gone", now.time_left]))
    overdue = [str(each) for each in now.running if each.limit]
    more = [f"{len(overdue) - 2} more are overdue"] if overdue[2:] else []
    return separator.join(map(printable, [head, *overdue[:2], *more]))
