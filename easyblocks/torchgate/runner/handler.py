"""Runs a suite that has a special handler in the tree: the handler prepares, and we run whatever it would start."""

from __future__ import annotations

from dataclasses import replace

from torchgate.model.results import Status, SuiteResult
from torchgate.runner.context import Context, log_name
from torchgate.runner.lanes import Budget
from torchgate.runner.model import Handler, Launch, Suite
from torchgate.runner.pool import BEGUN, NEW
from torchgate.runner.process import LATE, Process, ending, evidence
from torchgate.runner.schedule import Need
from torchgate.runner.suite import SuiteRun
from torchgate.worker.channel import Message

VARIANT = "handler"  # the entry that stands for the handler itself, until it has ended well


async def run_handler(context: Context, suite: Suite, handler: Handler, record: SuiteResult) -> None:
    # What a handler has built in the tree must last until its suite is over, so it holds the lock throughout.
    async with context.pool.ticket(Need(cores=0, lock=suite.need.lock), (NEW, suite.urgency)):
        suite = replace(suite, need=replace(suite.need, lock=None))
        process = None
        launches: list[Launch] = []
        variants: list[str | None] = [VARIANT]
        budget = Budget(context.settings.suite_limit(0))
        while True:
            async with context.pool.ticket(suite.need, (BEGUN if process else NEW, suite.urgency)):
                process = _go_on(context, suite, handler, record, process)
                event = await _next_event(process, context.settings.test_timeout, budget)
            if event["event"] != "launch":
                break
            launch = handler.parse(event)
            if not any(handler.same(launch, earlier) for earlier in launches):
                variant = handler.variant(launch, launches)
                while variant in variants:
                    variant = f"{variant or ''}+"
                launches.append(launch)
                variants.append(variant)
                await _run_variant(context, suite, launch, variant, record)
        _conclude(context, record, event, await process.stop(stacks=event is LATE), bool(launches))


def _go_on(context: Context, suite: Suite, handler: Handler, record: SuiteResult, process: Process | None) -> Process:
    if process:
        process.send()
        return process
    log = context.out / (record.log or "")
    log.parent.mkdir(parents=True, exist_ok=True)
    process = context.workers.start((), {**handler.env, **context.policy.for_suite(suite.name).env}, handler.cwd, log)
    context.watch(process, record)
    process.send(job="handler", suite=suite.name, args=handler.args, env={})
    return process


async def _next_event(process: Process, timeout: float, budget: Budget) -> Message:
    """Each command that the handler runs gets the time of a test, and all of them that of a suite."""
    with budget.spending():
        while budget.left > 0:
            if (event := await process.next(min(timeout, budget.left)))["event"] != "busy":
                return event
    return LATE


async def _run_variant(context: Context, suite: Suite, launch: Launch, variant: str | None, own: SuiteResult) -> None:
    log = log_name(suite.name, variant)
    record = context.journal.suite(suite.name, variant, log=log, max_failed=own.max_failed, env=own.env)
    if not record.done:
        await SuiteRun(context, suite, launch, record).run()


def _conclude(context: Context, record: SuiteResult, event: Message, exit: Message, launched: bool) -> None:
    if event is LATE:
        trouble = "Its handler in run_test.py ran past the limit of a test in one step, or past that of a suite in all."
    elif event["event"] == "exit":
        trouble = f"Its handler in run_test.py ended with {ending(exit)}."
    else:
        trouble = event["failure"] and f"Its handler in run_test.py says: {event['failure']}"
    if trouble:
        context.journal.update(record, status=Status.BROKEN, reason=trouble + evidence(exit), done=True)
    elif launched:
        context.journal.drop(record)
    else:
        reason = "Its handler in run_test.py started no file of tests."
        context.journal.update(record, status=Status.DECLINED, reason=reason, done=True)
