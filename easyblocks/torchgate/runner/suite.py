"""Takes one suite from its listing, through first attempts and retries, to the confirmation of its wrong results.

The decisions are made in shards.py, retries.py and exits.py. This module carries them out.
"""

from __future__ import annotations

import asyncio
import contextlib
import functools
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace

from torchgate.config.rules.names import Names
from torchgate.config.rules.policy import Decision, overrule
from torchgate.model.failures import was_wrong
from torchgate.model.results import EXIT, LISTING, UNRUN, Outcome, Result, Status, SuiteResult
from torchgate.runner import confirm, shards
from torchgate.runner.batch import BatchRun
from torchgate.runner.context import Context
from torchgate.runner.exits import Exits
from torchgate.runner.model import Launch, Suite
from torchgate.runner.pool import BEGUN, NEW, SPARE, Ticket
from torchgate.runner.retries import Retries, Round
from torchgate.runner.sample import Sample
from torchgate.runner.schedule import GPU_SHARES, Grant
from torchgate.runner.shards import Shard, Sharding
from torchgate.runner.spawner import Listing, Spawner
from torchgate.runner.tasks import Tasks
from torchgate.runner.time_limit import TimeLimit
from torchgate.worker.protocol import Batch, Broken, Listed


class SuiteRun:
    def __init__(self, context: Context, suite: Suite, launch: Launch, record: SuiteResult) -> None:
        policy, settings = context.policy.for_suite(suite.name), context.settings
        self._context, self._journal, self._suite, self._record = context, context.journal, suite, record
        self._launch = launch.with_env(policy.env)
        self._need = replace(suite.need, alone=suite.need.alone or "serial" in policy.whole)
        if gpus := policy.whole.get("gpus"):
            self._need = replace(self._need, gpu_shares=GPU_SHARES, gpus=max(gpus.value, self._need.gpus))
        self._own_limit: float | None = policy.whole["timeout"].value if "timeout" in policy.whole else None
        self._time = TimeLimit(self._own_limit or settings.suite_limit(0))
        self._spawner = Spawner(context, record, self._launch, policy.env)
        self._decisions: dict[str, Decision] = {}
        may_split = suite.divisible and not self._need.alone and (settings.retries > 0 or not suite.in_order)
        self._sharding = Sharding(may_split, in_order=suite.in_order)
        self._retries = Retries(self._allowed_retries)
        self._exits = Exits(may_replay=settings.retries > 0, is_seen=True)
        self._sightings = confirm.Sightings()
        self._last_result = 0.0
        self._sample = context.budget and Sample(context.budget, suite, launch, record, self._time)
        self._new: set[str] = set()  # tests that an earlier sample did not have

    async def run(self) -> None:
        try:
            if not await self._first_attempts():
                return
            self._time.renew()  # for the retries
            await self._retry_in_order()
            await self._retry_all()
            if self._sample and (rest := self._sample.rest()):
                await self._spawner.close()  # the wait can be long
                await self._add(rest, SPARE)
                await self._retry_all()
            await self.confirm()
            self._journal.update(self._record, done=True)
        finally:
            if self._sample:
                self._sample.close()
            await self._spawner.close()

    async def confirm(self) -> None:
        """Run the wrong results under other conditions. A flaky rule says that a test may be wrong by chance."""
        record, policy = self._record, self._context.policy
        if not (tests := confirm.suspects(record)):
            return
        decisions = self._decisions = self._decisions or policy.for_tests(record.name, list(record.tests))
        failed = [test for test in tests if record.tests[test].outcome.counts]
        flaky = [test for test in tests if not record.tests[test].outcome.counts]
        flaky = [test for test in flaky if "flaky" not in decisions.get(test, {})]
        if not (failed or flaky):
            return
        await self._spawner.close()
        self._time.renew()
        alone = not self._retries.exclusive.isdisjoint(tests) or not self._ruled("serial").isdisjoint(tests)
        async with self._ticket(BEGUN, alone) as grant:
            ruled = policy.for_suite(record.name).env
            await confirm.Confirmation(
                self._context, record, self._launch, ruled, grant, self._limit, self._time, self._sightings
            ).run(failed, flaky)

    async def _retry_in_order(self) -> None:
        if self._suite.in_order and self._sharding.was_split:
            self._sharding.is_allowed, left_out = False, {EXIT, *self._ruled("skip"), *self._retries.exclusive}
            if retry := self._retries.in_order([test for test in self._record.tests if test not in left_out]):
                await self._retry(retry)

    async def _retry_all(self) -> None:
        while self._time.left > 0:
            if self._sample and (relatives := self._sample.follow(self._confirmed())):
                await self._add(relatives, BEGUN)
            elif retry := self._retries.next_round(self._spawner.can_fork) or self._exits.next_round():
                await self._retry(retry)
            else:
                break

    def _confirmed(self) -> list[str]:
        failures = self._record.failures().items()
        return [test for test, result in failures if result.attempts > min(1, self._allowed_retries(test))]

    async def _add(self, tests: list[str], rank: int) -> None:
        """Run more tests of a sample."""
        record, skipped = self._record, self._ruled("skip")
        self._enter([*(test for test in record.tests if test != EXIT), *tests], record.unchosen - len(tests))
        for test in (test for test in tests if test in skipped):
            self._journal.attempt(record, test, overrule(self._decisions[test], UNRUN))
        await self._run_first(self._retries.add([test for test in tests if test not in skipped]), self._ticket(rank))

    def _ticket(self, rank: int, alone: bool = False) -> Ticket:
        need = replace(self._need, alone=alone or self._need.alone)
        return self._context.pool.ticket(need, (rank, self._suite.urgency))

    def _limit(self, test: str | None) -> float:
        rule = self._decisions.get(test or "", {}).get("timeout")
        return float(rule.value) if rule else self._context.settings.test_timeout

    def _allowed_retries(self, test: str) -> int:
        retries, flaky = self._context.settings.retries, self._decisions.get(test, {}).get("flaky")
        return max(retries, flaky.value) if retries and flaky else retries

    def _ruled(self, action: str) -> set[str]:
        return {test for test, decision in self._decisions.items() if action in decision}

    async def _first_attempts(self) -> bool:
        """Returns whether the budget, if there is one, had the time for the suite."""
        async with (ticket := self._ticket(NEW)) as grant:
            if self._sample and not self._sample.begin():
                return False
            with self._time.spending(), self._until_cut_off(lambda: (LISTING, self._time.spent)):
                listing = await self._spawner.open(grant, min(self._limit(None), self._time.left))
            first = self._plan(listing) if self._register(listing) and isinstance(listing, Listed) else Round()
            await self._run_first(first, ticket)
        return True

    async def _run_first(self, first: Round, ticket: Ticket) -> None:
        exclusive = self._retries.exclusive
        last = deque(test for test in first.tests if test in exclusive)
        async with ticket:
            await self._run_shards(first, deque(test for test in first.tests if test not in exclusive), ticket)
        if last:
            await self._spawner.close()
            await self._run_shard(first, last, self._ticket(BEGUN, alone=True), 0)

    def _register(self, listing: Listing) -> bool:
        """Record the listing. Returns whether it has any test that was asked for."""
        record, globs = self._record, self._context.tests
        if not isinstance(listing, Listed):
            self._journal.status(
                record, Status.BROKEN if isinstance(listing, Broken) else Status.DECLINED, listing.reason
            )
            return False
        self._decisions = self._context.policy.for_tests(self._suite.name, listing.tests)
        fixtures = listing.fixtures if self._suite.divisible else [(0, len(listing.tests) - 1)]
        self._sharding.groups = {} if self._launch.per_test else shards.groups(listing.tests, fixtures)
        names = Names(listing.tests if globs else ())
        named = {test for glob in globs for test in names.select(glob)}
        if tests := [test for test in listing.tests if not globs or test in named]:
            self._choose(listing, tests)
            self._time.limit = self._own_limit or self._context.settings.suite_limit(len(tests))
        else:
            self._journal.status(
                record, Status.DECLINED, "No test matches --test." if globs else "It has no tests here."
            )
        has_ended = EXIT in record.tests or any(result.settled for result in record.tests.values())
        self._exits.is_seen = has_ended or bool(globs and not tests)
        return bool(tests)

    def _choose(self, listing: Listed, tests: list[str]) -> None:
        record, chosen = self._record, tests
        if part := self._journal.results.parts.get(record.name):
            chosen, digest = shards.part(tests, self._sharding.groups, *part)
            self._journal.update(record, parts=[digest])
        if self._sample:
            chosen = self._sample.choose(
                listing, tests, {*listing.serial, *self._ruled("serial"), *self._ruled("skip")}
            )
            self._journal.unlist(record, self._sample.give_back(record.tests.keys() - {EXIT, *chosen}))
        self._new = set(chosen) - record.tests.keys() if record.is_partial else set()
        self._enter(chosen, len(set(tests) - {*chosen, *record.tests}))

    def _enter(self, tests: list[str], unchosen: int) -> None:
        self._journal.listed(self._record, tests)
        if unchosen or self._record.is_partial:
            self._journal.update(self._record, unchosen=unchosen, is_partial=bool(unchosen))

    def _admits(self, within: Round, test: str) -> bool:
        return not (self._sample and within.is_first) or self._sample.admits(test)

    def _plan(self, listing: Listed) -> Round:
        """The first attempts, less those whose results hold from before a resume."""
        record, skipped = self._record, self._ruled("skip")
        results = {test: result for test, result in record.tests.items() if test != EXIT}
        due = self._sharding.due(results, skipped, self._new)
        for test in (test for test in due if results[test].attempts and not results[test].has_failed):
            self._journal.forget(record, test)
        for test in (test for test in results if test in skipped and not results[test].attempts):
            self._journal.attempt(record, test, overrule(self._decisions[test], UNRUN))
        self._exits.resume(record.tests.get(EXIT), [test for test in results if test not in skipped])
        together = shards.groups(
            listing.tests, [(0, len(listing.tests) - 1)] if self._suite.in_order else listing.fixtures
        )
        self._retries.exclusive |= shards.with_groups({*listing.serial, *self._ruled("serial")}, together)
        return self._retries.first_round(results, due, self._context.settings.only_failed)

    async def _run_shards(self, attempts: Round, first: Shard, ticket: Ticket) -> None:
        """Run the tests in order, while workers that would be idle take over the ends of long shards."""
        running, spare, listing_seconds = [first], None, self._time.spent
        may_warm = attempts.is_first and not self._context.pool.machine.gpus  # which GPU it gets is not known yet
        self._last_result = time.monotonic()
        async with Tasks() as tasks:
            tasks.start(self._run_shard(attempts, first, ticket, 0))
            try:
                while tasks:
                    longest, spent = max(running, key=len), self._time.spent - listing_seconds
                    mean, silence = spent / (self._sharding.finished + 1), time.monotonic() - self._last_result
                    cost = self._spawner.import_seconds if attempts.new_interpreter else self._spawner.cost
                    worthwhile = self._sharding.is_worth_splitting(len(longest), mean, silence, cost)
                    if may_warm and len(running) > 1 and self._retries.are_due:  # nothing else waits for the cores
                        tasks.start(self._spawner.warm(Grant(self._need), self._limit(None)))
                        may_warm = False
                    if spare and spare.granted.done():
                        shard = self._sharding.split(longest) if worthwhile else deque()
                        tasks.start(self._run_shard(attempts, shard, spare, len(running)))
                        running, spare = running + [shard] * bool(shard), None
                        await tasks.wait(0.1)
                        continue
                    if worthwhile:
                        spare = spare or self._ticket(SPARE)
                        spare.priority = (SPARE, len(longest) * mean)
                    await tasks.wait(min(0.1 + spent / 50, 5), spare.granted if spare else None)
            finally:
                if spare:
                    spare.close()

    async def _run_shard(self, attempts: Round, shard: Shard, ticket: Ticket, number: int) -> None:
        async with ticket as grant:
            trouble = await self._drain(attempts, shard, grant, number)
        if self._sample and not trouble:
            self._journal.unlist(self._record, self._sample.give_back(shard))
            shard.clear()
        while shard and attempts.is_first:
            self._journal.attempt(self._record, shard.popleft(), Result(Outcome.NOT_RUN, message=trouble))

    async def _retry(self, retry: Round) -> None:
        if retry.exclusive:
            await self._spawner.close()  # the wait for an empty machine can be long
        if retry.is_replay and retry.tests and EXIT not in retry.retried:
            skipped = {EXIT, *self._ruled("skip")}
            rest = self._sharding.rest_of_group(retry.tests, self._record.tests)
            retry = replace(retry, tests=[*retry.tests, *(test for test in rest if test not in skipped)])
        async with (ticket := self._ticket(BEGUN, retry.exclusive)) as grant:
            if retry.is_replay or not retry.tests:
                await self._run_process(retry, deque(retry.tests), grant, 0)
            elif retry.exclusive:
                await self._drain(retry, deque(retry.tests), grant, 0)
            else:
                await self._run_shards(retry, deque(retry.tests), ticket)

    async def _drain(self, within: Round, shard: Shard, grant: Grant, number: int) -> str:
        """Run a shard's tests in as many processes as that takes. Returns why any are left, unless for a budget."""
        false_starts = 0
        while shard and self._time.left > 0:
            if not false_starts and not self._admits(within, shard[0]):
                return ""
            if not await self._run_process(within, shard, grant, number):
                self._spawner.stop_forking()
                self._sharding.is_allowed = False  # more shards would only fail to start too
                false_starts += 1
            if false_starts > 2:
                return f"The suite's process could not be started again. {self._spawner.trouble}"
        return f"The suite reached its limit of {self._time.limit:g} s first."

    async def _run_process(self, within: Round, shard: Shard, grant: Grant, number: int) -> bool:
        """Returns whether it got as far as a test."""
        with self._time.spending():
            patience = min(self._limit(None), self._time.left)
            if not (process := await self._spawner.get(grant, number, patience, within.new_interpreter)):
                return False
            isolate = self._retries.isolate_next(within, is_cheap=process.forked and self._spawner.can_fork)
            tests = list(shard) if self._launch.command.tests else []
            batch = Batch(isolate, bool(within.retried), tests, max(map(self._limit, tests), default=0))
            report, is_full = functools.partial(self._report, within), functools.partial(self._is_full, within)
            run = BatchRun(process, batch, shard, self._time, self._limit, report, is_full)
            async with process:
                if activity := self._context.active.get(process):
                    activity.batch = run
                with self._until_cut_off(lambda: run.at_work):
                    await run.run()
        if self._sample:
            self._sample.required.update(run.history)  # a replay has them all, also those with no result yet
        if run.reported or not within.tests:
            self._review(within, run)
        elif run.bad_end:
            self._spawner.trouble = run.bad_end.message
        return run.reported

    @contextlib.contextmanager
    def _until_cut_off(self, at_work: Callable[[], tuple[str | None, float]]) -> Iterator[None]:
        try:
            yield
        except asyncio.CancelledError:
            if self._context.budget:
                self._context.budget.cut_off.append((self._record, *at_work()))
            raise

    def _is_full(self, within: Round, last: str, following: str, seconds: float) -> bool:
        is_time = not within.is_replay and self._sharding.ends_process(last, following, seconds, self._spawner.cost)
        return is_time or self._launch.per_test or not self._admits(within, following)

    def _report(self, within: Round, test: str, attempt: Result, history: list[str]) -> None:
        record, before = self._record, self._record.tests[test]
        is_late = attempt.outcome is Outcome.TIMEOUT and self._time.left <= 0
        if is_late and before.attempts:
            return  # the time for retries is over, so its last outcome stands
        if (xfail := self._decisions.get(test, {}).get("xfail")) and not (before.attempts and before.outcome.counts):
            attempt = overrule(self._decisions[test], attempt)
            if attempt.outcome is Outcome.PASSED and not before.attempts:
                self._journal.note(f"stale rule: {record.label} {test} passed despite xfail: {xfail}")
        if attempt.outcome.counts and was_wrong(test, attempt):
            self._sightings.note(test, history, test in within.retried, forked=not within.new_interpreter)
        weighed = self._retries.weigh(test, attempt, before, history, within)
        self._journal.attempt(record, test, weighed or attempt, decisive=weighed is not None)
        if attempt.outcome is Outcome.TIMEOUT:
            self._spawner.stop_forking()
        if is_late:
            self._retries.give_up(test)  # it has used up its suite's time
        self._sharding.count(attempt.seconds)
        self._last_result = time.monotonic()
        self._context.progress[self._suite.name] = min(1, self._sharding.finished / len(record.tests))

    def _review(self, within: Round, run: BatchRun) -> None:
        journal, record, end = self._journal, self._record, run.bad_end
        if end and (end.outcome is Outcome.ERROR or record.status is Status.DECLINED):
            journal.status(record, Status.BROKEN, end.message)
            self._exits.is_seen = True
        elif end:
            journal.attempt(record, EXIT, end)
            self._exits.ended_badly(run.history, within)
        elif run.ended_well and self._exits.ended_well(run.history, within):
            journal.attempt(record, EXIT, Result(Outcome.PASSED))
        elif run.ended_well and within.is_first and not any(record.tests[test].needs_replay for test in run.history):
            journal.settle(record, [test for test in run.history if record.tests[test].attempts])
