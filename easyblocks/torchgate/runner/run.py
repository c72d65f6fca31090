"""Runs the selected suites on this machine."""

from __future__ import annotations

import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from torchgate.model.results import SuiteResult
from torchgate.model.verdict import some
from torchgate.runner import handler
from torchgate.runner.confirm import suspects
from torchgate.runner.context import HANDLER, Context, log_name
from torchgate.runner.model import Launch, Suite
from torchgate.runner.observer import Observer
from torchgate.runner.suite import SuiteRun
from torchgate.runner.tasks import Tasks
from torchgate.store.journal import Journal
from torchgate.store.pulse import Pulse


def register(journal: Journal, suite: Suite, earlier: Sequence[SuiteResult], **fields: Any) -> None:
    """A new suite is entered as broken, which it stays until its tests have been listed."""
    for record in earlier:
        journal.update(record, **fields)
    if not earlier or not all(record.done for record in earlier):
        part = journal.results.parts.get(suite.name)
        log = log_name(suite.name, f"part{part[0] + 1}" if part else _variant(suite))
        journal.suite(suite.name, _variant(suite), log=log, done=False, **fields)


def _variant(suite: Suite) -> str | None:
    return None if isinstance(suite.start, Launch) else HANDLER


async def run_suites(context: Context, registered: Sequence[Suite]) -> None:
    entries = ((suite, context.journal.results.suites.get((suite.name, _variant(suite)))) for suite in registered)
    due = [(suite, record) for suite, record in entries if record and not record.done]
    suites = [suite for suite, _ in due]
    if server := context.fork_server:
        launch = _commonest(suites) if context.may_fork else None
        if reason := await server.prepare(launch, context.pool.machine.gpus, context.settings.test_timeout):
            context.journal.note(f"the fork server cannot be used, so each suite imports everything itself: {reason}")
    observer = Observer(context, suites)
    async with Tasks() as tasks:
        for suite, record in due:
            tasks.start(_run_suite(context, suite, record, observer))
        while tasks:
            observer.look()
            await tasks.wait(1)
    for what, names in sorted(context.fallbacks.items()):
        context.journal.note(f"{what}: {some(sorted(names))}" + f" ({len(names)} suites)" * (len(names) > 1))


async def confirm_the_rest(context: Context, suites: Sequence[Suite]) -> None:
    """The wrong results of finished suites that a budget's end, or an older release, has left unconfirmed."""
    variants = context.journal.results.by_name()
    async with Tasks() as tasks:
        for suite in suites:
            if any(record.done and suspects(record) for record in variants[suite.name]):
                tasks.start(_confirm(context, suite))
        while tasks:
            if context.show:
                context.show(Pulse("running wrong results again, to confirm them"))
            await tasks.wait(1)


async def _confirm(context: Context, suite: Suite) -> None:
    async def confirm(_: Context, suite: Suite, launch: Launch, variant: str | None, __: object = None) -> None:
        if record := context.journal.results.suites.get((suite.name, variant)):
            await SuiteRun(context, suite, launch, record).confirm()

    if isinstance(suite.start, Launch):
        await confirm(context, suite, suite.start, None)
        return
    # The handler has had its turn, so how it ends this time stays out of the results.
    with tempfile.TemporaryDirectory() as folder, Journal(Path(folder)) as aside:
        record = aside.suite(suite.name, HANDLER, log=log_name(suite.name, HANDLER))
        await handler.run_handler(replace(context, journal=aside), suite, suite.start, record, confirm)


def _commonest(suites: Sequence[Suite]) -> Launch | None:
    launches = [suite.start for suite in suites if isinstance(suite.start, Launch)]
    keys = Counter(launch.import_key for launch in launches)
    return max(launches, key=lambda launch: keys[launch.import_key], default=None)


async def _run_suite(context: Context, suite: Suite, record: SuiteResult, observer: Observer) -> None:
    if isinstance(suite.start, Launch):
        await SuiteRun(context, suite, suite.start, record).run()
    else:
        await handler.run_handler(context, suite, suite.start, record)
    observer.finished.add(suite.name)
