"""Runs the selected suites on this machine."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Sequence
from typing import Any

from torchgate.model.results import SuiteResult
from torchgate.runner import handler
from torchgate.runner.context import Context, log_name
from torchgate.runner.model import Handler, Launch, Suite
from torchgate.runner.progress import Progress
from torchgate.runner.suite import SuiteRun
from torchgate.runner.tasks import Tasks
from torchgate.store.journal import Journal


def enrol(journal: Journal, suite: Suite, earlier: Sequence[SuiteResult], **fields: Any) -> None:
    """A new suite is entered as broken, which it stays until its tests have been listed."""
    for record in earlier:
        journal.update(record, **fields)
    if not earlier or not all(record.done for record in earlier):
        journal.suite(suite.name, _variant(suite), log=log_name(suite.name, _variant(suite)), done=False, **fields)


def _variant(suite: Suite) -> str | None:
    return handler.VARIANT if isinstance(suite.start, Handler) else None


async def run(context: Context, enrolled: Sequence[Suite]) -> None:
    entries = ((suite, context.journal.results.suites.get((suite.name, _variant(suite)))) for suite in enrolled)
    due = [(suite, record) for suite, record in entries if record and not record.done]
    suites = [suite for suite, _ in due]
    if context.warm:
        await context.warm.prepare(_commonest(suites) if context.may_fork else None, context.settings.test_timeout)
    with Progress(context, suites) as progress:
        async with Tasks() as tasks:
            for suite, record in due:
                tasks.start(_run_suite(context, suite, record, progress))
            while tasks:
                await tasks.wait(1)
                progress.show(time.monotonic())


def _commonest(suites: Sequence[Suite]) -> Launch | None:
    launches = [suite.start for suite in suites if isinstance(suite.start, Launch)]
    manners = Counter(launch.manner for launch in launches)
    return max(launches, key=lambda launch: manners[launch.manner], default=None)


async def _run_suite(context: Context, suite: Suite, record: SuiteResult, progress: Progress) -> None:
    if isinstance(suite.start, Handler):
        await handler.run_handler(context, suite, suite.start, record)
    else:
        await SuiteRun(context, suite, suite.start, record).run()
    context.progress[suite.name] = 1
    progress.finished += 1
