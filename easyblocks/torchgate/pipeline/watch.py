"""What goes on beside the backend: it keeps the summary fresh, and stops a run under fail_fast."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from dataclasses import replace

from torchgate.config.host import Facts
from torchgate.model import unfinished
from torchgate.model.results import Results, State
from torchgate.model.verdict import limits_passed
from torchgate.pipeline import baseline
from torchgate.pipeline.run import Run
from torchgate.store import folder


async def _now_and_then(run: Run, least: float) -> AsyncIterator[Results]:
    """The results so far. Going through those of a large run takes a while, so that gets a hundredth of the time."""
    pause = least
    while True:
        await asyncio.sleep(pause)
        start = time.process_time()
        if results := run.results_so_far():
            yield results
            pause = max(least, 100 * (time.process_time() - start))


async def refresh_summary(run: Run) -> None:
    async for results in _now_and_then(run, 10):
        with contextlib.suppress(OSError):  # a full disk stops the run at its next result
            folder.save(run.out, unfinished.shown(results, State.WAS_GOING), [folder.SUMMARY])


async def fail_fast(run: Run, old: Results | None) -> None:
    async for results in _now_and_then(run, 0.5):
        settings = run.request.configuration.settings_for(Facts(**results.origin.facts))
        if not settings.fail_fast:
            return
        is_baseline = settings.baseline == run.request.early_settings.baseline
        if reasons := certain(results, old if is_baseline else None):
            run.stopper.stop(f"fail_fast ended it at {reasons[0]}")
            return


def certain(results: Results, old: Results | None = None) -> list[str]:
    """The reasons for a rejection that nothing still to come can take back. None once there is nothing to come."""
    going = {suite.name for suite in results.suites.values() if not suite.done}
    if not going:
        return []
    final = unfinished.beyond_retries(results)
    if not old:  # a reference has its say only at the end
        return limits_passed(replace(final, limits=replace(final.limits, max_regressions=None)))
    finished = replace(old, suites={key: suite for key, suite in old.suites.items() if suite.name not in going})
    final.baseline = baseline.compare(finished, final, "")
    final.baseline["ran"] += sum(len(suite.tests) for suite in old.suites.values() if suite.name in going)
    return limits_passed(final)
