"""Prepares one suite of an earlier run as that run did, handler and all, and hands it over for trials."""

from __future__ import annotations

import functools
import sys
from collections.abc import Awaitable
from dataclasses import replace
from typing import Callable

from torchgate.config.request import Request
from torchgate.config.rules.files import Configuration
from torchgate.config.rules.model import Layer, Override, Rule
from torchgate.formats.reports.wording import printable
from torchgate.kinds import environment
from torchgate.model import events
from torchgate.model.results import LISTING, Outcome, Result, Results, Status, SuiteResult
from torchgate.model.verdict import some
from torchgate.pipeline import invocation, resume
from torchgate.pipeline import plan as planning
from torchgate.runner.context import Context
from torchgate.runner.handler import run_handler
from torchgate.runner.model import Launch, Suite
from torchgate.runner.pool import Pool
from torchgate.runner.trials import Trials
from torchgate.runner.workers import Workers
from torchgate.store import fingerprint
from torchgate.store.journal import Journal
from torchgate.tools.rerun.target import Target
from torchgate.util import secrets
from torchgate.util.errors import UsageError
from torchgate.worker import contents

Work = Callable[[Trials, Workers], Awaitable[Result]]
KEPT_ACTIONS = ("timeout", "gpus", "serial")  # a test that is asked for by name is neither skipped nor excused


async def with_trials(request: Request, results: Results, target: Target, work: Work) -> Result:
    """Where the test cannot be reached with today's tree and build, the result is not-run."""
    request = replace(request, configuration=_configuration(request, results, target.suite), promises=None)
    async with Workers(request.python, request.secrets.marks) as workers:
        try:
            plan = await planning.make(request, workers, also=[target.suite.name], only_those=True)
        except UsageError as error:
            return Result(Outcome.NOT_RUN, message=str(error))
        if not plan.suites:
            return Result(Outcome.NOT_RUN, message=plan.excluded.get(target.suite.name, "The tree has no such suite."))
        if changed := _changes(results, plan, request, workers):
            print(f"torchgate: changed since the run: {printable(some(changed))}", file=sys.stderr)
        gpu_env = functools.partial(environment.for_gpus, plan.facts, plan.env)
        with Journal(out := workers.scratch) as journal:
            context = Context(plan.settings, plan.policy, journal, Pool(plan.machine), workers, None, out, gpu_env, [])
            resume.register(journal, plan, plan.suites[0])
            return await _in_suite(context, plan.suites[0], target, work)


def _configuration(request: Request, results: Results, suite: SuiteResult) -> Configuration:
    env = invocation.moved(suite.env, results, request.source)
    hidden = {name for name, value in env.items() if secrets.has_mark(value)}  # which only today's rules can give
    env = {name: value for name, value in env.items() if name not in hidden}
    rules = [rule for rule in request.configuration.rules if rule.action in KEPT_ACTIONS]
    for rule in request.configuration.rules:
        if rule.action == "env":
            rules.append(replace(rule, value={name: rule.value[name] for name in hidden & rule.value.keys()}))
    rules.append(Rule(Layer.COMMAND_LINE, "rerun", ("*",), "env", "As in the run", value=env))
    once = Override(Layer.COMMAND_LINE, "rerun", {"expect": ()})
    return Configuration(rules, [*request.configuration.overrides, once])


def _changes(results: Results, plan: planning.Plan, request: Request, workers: Workers) -> list[str]:
    """The run kept digests, so this also names a variable whose value it could not keep. A shell has many others."""
    then = results.fingerprint.environment
    if then.get(planning.VERSION) != plan.surroundings[planning.VERSION]:
        return []
    variables = fingerprint.of_environment(
        plan.env, request.environ, [workers.scratch, *request.temporary], request.secrets
    )
    now = {**variables, **plan.surroundings}
    watched = {*invocation.influential(then), *invocation.influential(now), *plan.surroundings}
    watched.update(name for name in then if name.startswith(contents.PACKAGE))
    names = sorted(name for name in watched if then.get(name) != now.get(name))
    return names if plan.build == results.fingerprint.build else ["torch's files", *names]


async def _in_suite(context: Context, suite: Suite, target: Target, work: Work) -> Result:
    (own,) = context.journal.results.suites.values()
    if isinstance(suite.start, Launch):
        return await work(Trials(context, suite, suite.start, own), context.workers)
    found: list[Result] = []

    async def run_variant(_: Context, suite: Suite, launch: Launch, variant: str | None, __: SuiteResult) -> None:
        if variant == target.suite.variant:
            context.journal.add(events.Registered((suite.name, variant), "logs/trial.log"))
            record = context.journal.results.suites[suite.name, variant]
            found.append(await work(Trials(context, suite, launch, record), context.workers))

    await run_handler(context, suite, suite.start, own, run_variant)
    is_broken = own.done and own.status is Status.BROKEN
    if (target.suite.variant, target.test) == (own.variant, LISTING):  # the handler itself had failed
        outcome = Outcome.ERROR if is_broken else Outcome.SKIPPED if own.done else Outcome.PASSED
        return Result(outcome, message=own.reason)
    absent = own.reason if own.done else f"Its {suite.start.title} does not start this variant here."
    return found[0] if found else Result(Outcome.NOT_RUN, message=absent)
