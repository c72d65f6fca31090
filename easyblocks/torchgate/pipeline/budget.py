"""Shares a budget among the suites, and closes the books when it is spent."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from torchgate.model.coverage import draw
from torchgate.model.results import EXIT, LISTING, UNLISTED, UNRUN, Outcome, Result, Results, Status, SuiteResult
from torchgate.model.verdict import some
from torchgate.pipeline.plan import Plan
from torchgate.runner.context import Context
from torchgate.runner.model import Suite
from torchgate.runner.run import run_suites
from torchgate.runner.sample import Budget
from torchgate.store import timings
from torchgate.store.journal import Journal

FILL = 0.85  # of the time is planned for; the rest is for retries, relatives and bad estimates
BRIEF = 0.02  # a subsystem that takes less than this part of the time goes before the others
START_UP = 10  # seconds, until the first suite can start
HUNG = 1 / 3  # a test that has run for this part of the budget when that ends counts as timed out
SLOW_LISTING = 3  # a listing must also have taken so many times as long as expected
NEEDS_ALL = "It ended badly in an earlier run, and only a resume without a budget can undo that."
NOT_CHOSEN = "not in the sample"
Required = Mapping[str, Collection[str]]


def required(plan: Plan, baseline: Results | None, earlier: Results) -> Required:
    """The tests that have failed in the baseline, at this site or in this folder, by their suites."""
    found = defaultdict(set, {name: set(tests) for name, tests in timings.failures(plan.timings_file).items()})
    for suite in baseline.suites.values() if baseline else ():
        found[suite.name].update(test for test, result in suite.failures().items() if result.outcome != Outcome.NOT_RUN)
        found[suite.name].update([LISTING] * (suite.status is Status.BROKEN))
    for suite in earlier.suites.values():
        found[suite.name].update(suite.required)
    return {name: tests for name, tests in found.items() if tests}


def share(suites: Sequence[Suite], seconds: float, cores: int, seed: int, musts: Required) -> list[Suite]:
    """The chosen suites, each with its quota as its expected seconds. Pure.

    A level rises until the time is used up. Each suite gets the level times its weight, on top of what it takes to run
    one test. One with a dear start joins later, by a seeded draw. So a larger budget takes more of all that it had.
    """
    capacity = FILL * max(seconds / 2, seconds - START_UP) * cores
    draws = {suite.name: 0.2 if suite.topic else draw(seed, suite.name) for suite in suites}

    def quota(suite: Suite, level: float) -> float:
        timing, must = suite.timing, musts.get(suite.name, ())
        if timing.tests is None:  # the clock will tell
            return min(level * suite.weight, 60 + 10 * suite.seconds) + 1e-6
        start = timing.listing + timing.pace * max(1, sum(map(timing.slowness, must)))
        if not must and (start > seconds / 2 or level * suite.weight < start * draws[suite.name]):
            return 0
        most = timing.seconds if suite.divisible else min(timing.seconds, FILL * seconds)
        return max(start, min(start + level * suite.weight, most))

    low, high = 1e-6, 1e9
    while high > 1.001 * low:
        level = (low * high) ** 0.5
        low, high = (level, high) if sum(quota(suite, level) for suite in suites) <= capacity else (low, level)

    def rank(suite: Suite) -> tuple[bool, bool, float, float]:
        """What matters most goes first, so that a slow machine loses breadth, and not a subsystem."""
        is_brief = bool(suite.topic) and suite.seconds < BRIEF * capacity
        return suite.name in musts, is_brief, suite.weight, -draws[suite.name]

    chosen = [replace(suite, seconds=part) for suite in suites if (part := quota(suite, low))]
    return [replace(suite, urgency=at) for at, suite in enumerate(sorted(chosen, key=rank))]


async def spend(context: Context, plan: Plan, began: float, baseline: Results | None) -> None:
    """Run a sample of what is left to run."""
    journal, seconds, cores = context.journal, plan.settings.budget or 0, plan.machine.cores
    records, musts = journal.results.by_name(), required(plan, baseline, journal.results)
    due = [suite for suite in plan.suites if not all(record.done for record in records[suite.name])]
    held = _hold(journal, [record for suite in due for record in records[suite.name]])
    chosen = share([suite for suite in due if suite.name not in held], seconds, cores, plan.settings.seed, musts)
    quotas = {suite.name: suite.seconds for suite in chosen}
    _close(journal, [suite for suite in due if suite.name not in quotas], {})
    end = began + 1.05 * seconds - 1  # the rest of the tenth is for ending the workers and for the reports
    context.budget = budget = Budget(end - max(1, 0.06 * seconds), cores, plan.settings.seed, quotas, musts)
    with contextlib.suppress(asyncio.TimeoutError):
        await asyncio.wait_for(run_suites(context, chosen), end - time.monotonic())
    _enter_cut_off(journal, budget, HUNG * seconds, {suite.name: suite.timing.listing for suite in chosen})
    _close(journal, chosen, musts)


def _hold(journal: Journal, records: Sequence[SuiteResult]) -> set[str]:
    """The suites that have ended badly. Any of their tests may be to blame, so a sample cannot clear them."""
    held = [record for record in records if EXIT in record.required]
    for record in (each for each in held if each.status is not Status.BROKEN and EXIT not in each.failures()):
        journal.status(record, Status.BROKEN, NEEDS_ALL)  # a resume had begun to repeat it
    if names := {record.name for record in held}:
        journal.note(f"only a resume without a budget repeats what ended badly: {some(sorted(names))}")
    return names


def _enter_cut_off(journal: Journal, budget: Budget, patience: float, listings: Mapping[str, float]) -> None:
    unknown = []
    for record, test, seconds in budget.cut_off:
        if seconds <= max(patience, SLOW_LISTING * listings[record.name] * (test == LISTING)):
            unknown.append(f"{record.label} {test or EXIT}")
        elif test == LISTING:
            if not record.tests:
                journal.status(
                    record, Status.BROKEN, f"It was not listed after {seconds:.0f} s, when the budget ended."
                )
        elif not (before := record.tests.get(test or EXIT, UNRUN)).attempts or not before.outcome.counts:
            message = f"Still running after {seconds:.0f} s, when the budget ended. A resumed run tries it again."
            journal.attempt(record, test or EXIT, Result(Outcome.TIMEOUT, round(seconds, 1), message))
    if unknown:
        journal.note(f"the end of the budget cut off, with no result: {some(unknown)}")


def _close(journal: Journal, suites: Sequence[Suite], musts: Required) -> None:
    """What has not run leaves the sample, unless it has failed before."""
    records = journal.results.by_name()
    for suite in suites:
        for record in (record for record in records[suite.name] if not record.done):
            if record.status is not Status.BROKEN or record.reason != UNLISTED:
                _close_listed(journal, record, {*record.required, *musts.get(suite.name, ())})
            elif not record.required:  # or else it stays broken
                tests = (suite.timing.tests or 0) * (len(records[suite.name]) == 1)
                fields = {"status": Status.EXCLUDED, "reason": NOT_CHOSEN, "log": None, "unchosen": tests}
                journal.update(record, **fields, is_partial=True, done=True)
                if suite.name in musts:
                    journal.note(f"the budget did not reach {suite.name}, in which tests have failed before")


def _close_listed(journal: Journal, record: SuiteResult, musts: Collection[str]) -> None:
    journal.unlist(record, [test for test, result in record.tests.items() if not result.attempts and test not in musts])
    journal.update(record, is_partial=True, done=True)
