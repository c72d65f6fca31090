"""Runs the selected suites on this machine."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Sequence

from torchgate.results import SuiteResult
from torchgate.runner import handler
from torchgate.runner.context import Context, log_name
from torchgate.runner.progress import Progress
from torchgate.runner.suite import SuiteRun
from torchgate.runner.tasks import Tasks
from torchgate.suites.model import Handler, Launch, Suite


def enrol(context: Context, suites: Sequence[Suite]) -> list[SuiteResult]:
    """Enter every suite as broken, which it stays until its tests have been listed."""
    records = []
    for suite in suites:
        variant = handler.VARIANT if isinstance(suite.start, Handler) else None
        policy = context.policy.for_suite(suite.name)
        limit = policy.whole.get("max_failed")
        fields = {"log": log_name(suite.name, variant), "max_failed": limit.value if limit else None, "env": policy.env}
        records.append(context.journal.suite(suite.name, variant, **fields))
    return records


async def run(context: Context, suites: Sequence[Suite]) -> None:
    records = enrol(context, suites)
    if context.warm:
        await context.warm.prepare(_commonest(suites) if context.may_fork else None, context.settings.test_timeout)
    with Progress(context, suites) as progress:
        async with Tasks() as tasks:
            for suite, record in zip(suites, records):
                tasks.start(_run_suite(context, suite, record, progress))
            while tasks:
                await tasks.wait(1)
                progress.show(time.monotonic())
    for glob in filter(None, set(context.tests) - context.matched):
        context.journal.note(f"no listed test is called {glob}")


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
