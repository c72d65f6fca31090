"""Runs the selected suites on this machine."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from torchgate.model.results import Key, SuiteResult
from torchgate.runner import handler
from torchgate.runner.context import HANDLER, Context, RuledSuite
from torchgate.runner.model import Launch, Suite
from torchgate.runner.observer import Observer
from torchgate.runner.suite import SuiteRun
from torchgate.runner.tasks import Tasks


def key_of(suite: Suite) -> Key:
    """Of the record that stands for it until it has run."""
    return suite.name, None if isinstance(suite.start, Launch) else HANDLER


async def prepare_fork_server(context: Context, suites: Sequence[Suite]) -> None:
    """For the commonest way of starting those that are still to run."""
    if not (server := context.fork_server):
        return
    launches = [suite.start for suite, _ in _due(context, suites) if isinstance(suite.start, Launch)]
    keys = Counter(launch.import_key for launch in launches)
    commonest = max(launches, key=lambda launch: keys[launch.import_key], default=None)
    launch = commonest if context.may_fork else None
    if reason := await server.prepare(launch, context.pool.machine.gpus, context.settings.test_timeout):
        context.journal.note(f"the fork server cannot be used, so each suite imports everything itself: {reason}")


async def run_suites(context: Context, suites: Sequence[Suite]) -> None:
    """Those that are registered and not done."""
    due = _due(context, suites)
    observer = Observer(context, [suite for suite, _ in due])
    async with Tasks() as tasks:
        for suite, record in due:
            tasks.start(_run_suite(context, suite, record, observer))
        while tasks:
            observer.look()
            await tasks.wait(1)


def _due(context: Context, suites: Sequence[Suite]) -> list[tuple[Suite, SuiteResult]]:
    records = [(suite, context.journal.results.suites.get(key_of(suite))) for suite in suites]
    return [(suite, record) for suite, record in records if record and not record.done]


async def _run_suite(context: Context, suite: Suite, record: SuiteResult, observer: Observer) -> None:
    if isinstance(suite.start, Launch):
        await SuiteRun(RuledSuite(context, suite, suite.start, record)).run()
    else:
        await handler.run_handler(context, suite, suite.start, record)
    observer.finished.add(suite.name)
