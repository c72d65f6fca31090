"""Runs a suite that has a special handler: the handler prepares, and we run whatever it would start."""

from __future__ import annotations

from collections.abc import Awaitable
from dataclasses import replace
from typing import Callable, Optional

from torchgate.model import events
from torchgate.model.results import LISTING, SuiteResult
from torchgate.runner.clock import CLOCK, TimeLimit
from torchgate.runner.context import HANDLER, Context, RuledSuite, log_name
from torchgate.runner.model import Handler, Launch, Suite
from torchgate.runner.pool import BEGUN, NEW
from torchgate.runner.process import Process, ending, evidence
from torchgate.runner.schedule import Need
from torchgate.runner.suite import SuiteRun
from torchgate.worker.protocol import Busy, Command, Exit, Handled, Message, Next

RunVariant = Callable[[Context, Suite, Launch, Optional[str], SuiteResult], Awaitable[None]]


async def run_handler(
    context: Context, suite: Suite, handler: Handler, record: SuiteResult, run_variant: RunVariant | None = None
) -> None:
    # What a handler has built in the tree must last until its suite is over, so it holds the lock throughout.
    async with context.pool.ticket(Need(cores=0, lock=suite.need.lock), (NEW, suite.urgency)):
        suite = replace(suite, need=replace(suite.need, lock=None))
        process = None
        launches: list[Launch] = []
        variants: list[str | None] = [HANDLER]
        limit = TimeLimit(context.settings.suite_limit(0))
        while True:
            async with context.pool.ticket(suite.need, (BEGUN if process else NEW, suite.urgency)):
                if not process and CLOCK.now() > suite.deadline.last_listing:
                    return
                process = _go_on(context, suite, handler, record, process)
                event = await _next_event(process, context.settings.test_timeout, limit, suite.deadline.end)
            if event is None and CLOCK.now() >= suite.deadline.end:
                await process.stop()
                context.journal.add(events.CutOff(record.key, LISTING, round(limit.spent, 1)))
                return
            if not isinstance(event, Command):
                break
            launch = handler.parse(event)
            if not any(handler.is_duplicate(launch, earlier) for earlier in launches):
                variant = handler.variant(launch, launches)
                while variant in variants:
                    variant = f"{variant or ''}+"
                launches.append(launch)
                variants.append(variant)
                await (run_variant or _run_variant)(context, suite, launch, variant, record)
        trouble = _trouble(event, await process.stop(stacks=event is None))
    if launches and not trouble:
        context.journal.add(events.Dropped(record.key))
        return
    if trouble:
        context.journal.add(events.Broke(record.key, f"Its {handler.title} {trouble}"))
    else:
        context.journal.add(events.Declined(record.key, f"Its {handler.title} started no file of tests."))
    context.journal.add(events.Finished(record.key))


def _go_on(context: Context, suite: Suite, handler: Handler, record: SuiteResult, process: Process | None) -> Process:
    if process:
        process.send(Next(None))
        return process
    launch = handler.launch(suite.name).with_env(context.policy.for_suite(suite.name).env)
    process = context.workers.start(launch, context.out / (record.log or ""))
    context.watch(process, record)
    process.send(replace(launch.command, env={}))
    return process


async def _next_event(process: Process, timeout: float, limit: TimeLimit, end: float) -> Message | None:
    """Each command that the handler runs gets the time of a test, and all of them that of a suite."""
    with limit.spending():
        while limit.left > 0:
            if not isinstance(event := await process.next(min(timeout, limit.left, end - CLOCK.now())), Busy):
                return event
    return None


async def _run_variant(context: Context, suite: Suite, launch: Launch, variant: str | None, own: SuiteResult) -> None:
    key = suite.name, variant
    context.journal.add(events.Registered(key, log_name(*key), own.max_failed, own.env, own.topic))
    if not (record := context.journal.results.suites[key]).done:
        await SuiteRun(RuledSuite(context, suite, launch, record)).run()


def _trouble(event: Message | None, exit: Exit) -> str:
    if isinstance(event, Handled):
        return event.failure and f"says: {event.failure}{evidence(exit)}"
    late = "ran past the limit of a test in one step, or past that of a suite in all"
    return f"{f'ended with {ending(exit)}' if event else late}.{evidence(exit)}"
