"""Takes one suite from its listing, through first attempts, to its retries."""

from __future__ import annotations

import functools
import time
from collections import deque
from dataclasses import replace

from torchgate.config.rules.names import Names
from torchgate.config.rules.policy import Decision, overrule
from torchgate.model.results import EXIT, UNRUN, Outcome, Result, Status, SuiteResult
from torchgate.runner import lanes
from torchgate.runner.batch import Batch
from torchgate.runner.context import Context
from torchgate.runner.lanes import Budget, Lane, steal
from torchgate.runner.model import Launch, Suite
from torchgate.runner.pool import BEGUN, NEW, SPARE, Ticket
from torchgate.runner.retries import Retries, Round
from torchgate.runner.schedule import GPU_SHARES, Grant
from torchgate.runner.source import Source
from torchgate.runner.tasks import Tasks
from torchgate.worker.channel import Message

ISOLATING_IMPORTS = 8  # for each suite: how often a retry may start a new interpreter just to get away from a failure
# A process of a suite that can be split ends after about this time, which bounds a replay and what a resume repeats.
PROCESS_SECONDS = 600


class SuiteRun:
    def __init__(self, context: Context, suite: Suite, launch: Launch, record: SuiteResult) -> None:
        policy = context.policy.for_suite(suite.name)
        self.context, self.suite, self.record = context, suite, record
        self.launch = replace(launch, env={**launch.env, **policy.env})
        self.need = replace(suite.need, alone=suite.need.alone or "serial" in policy.whole)
        if gpus := policy.whole.get("gpus"):
            self.need = replace(self.need, gpu_shares=GPU_SHARES, all_gpus=gpus.value > 1)
        self.source = Source(context, record, self.launch, policy.env)
        self._own_limit: float | None = policy.whole["timeout"].value if "timeout" in policy.whole else None
        self.budget = Budget(self._own_limit or context.settings.suite_limit(0))
        self.decisions: dict[str, Decision] = {}
        self._retries = Retries(self._allowed_retries)
        self._groups: lanes.Groups = {}
        self._divisible = suite.divisible and not self.need.alone
        self._finished = 0
        self._pace = 0.0  # the seconds of the last few tests
        self._last_result = 0.0
        self._isolating_imports = ISOLATING_IMPORTS
        self._has_seen_exit = EXIT in record.tests or any(result.settled for result in record.tests.values())

    async def run(self) -> None:
        try:
            await self._first_attempts()
            self.budget = Budget(self.budget.limit)
            await self._see_exit()
            while self.budget.left > 0 and (retry := self._retries.next_round(self.source.can_fork)):
                await self._retry(retry)
            self.context.journal.update(self.record, done=True)
        finally:
            await self.source.close()

    def _ticket(self, rank: int, alone: bool = False) -> Ticket:
        return self.context.pool.ticket(replace(self.need, alone=alone or self.need.alone), (rank, self.suite.urgency))

    def _limit(self, test: str | None) -> float:
        rule = self.decisions.get(test or "", {}).get("timeout")
        return float(rule.value) if rule else self.context.settings.test_timeout

    def _allowed_retries(self, test: str) -> int:
        retries, flaky = self.context.settings.retries, self.decisions.get(test, {}).get("flaky")
        return max(retries, flaky.value) if retries and flaky else retries

    # First attempts

    async def _first_attempts(self) -> None:
        ticket, exclusive = self._ticket(NEW), self._retries.exclusive
        async with ticket as grant:
            with self.budget.spending():
                event = await self.source.open(grant, min(self._limit(None), self.budget.left))
            first = self._retries.resume(self.record.tests, self._enrol(event), self.context.settings.only_failed)
            last = deque(test for test in first.tests if test in exclusive)
            await self._share_out(first, deque(test for test in first.tests if test not in exclusive), ticket)
        if last:
            await self.source.close()
            await self._attempt(first, last, self._ticket(BEGUN, alone=True), 0)

    def _enrol(self, event: Message) -> list[str]:
        """Record the listing. Returns the tests that are to run."""
        journal, globs = self.context.journal, self.context.tests
        if event["event"] != "listed":
            journal.status(self.record, Status(event["event"]), event["reason"])
            self._has_seen_exit = True
            return []
        self.decisions = self.context.policy.for_tests(self.suite.name, event["tests"])
        names = Names(event["tests"] if globs else ())
        named = {test for glob in globs for test in names.select(glob)}
        tests = [test for test in event["tests"] if not globs or test in named]
        if not tests:
            journal.status(
                self.record, Status.DECLINED, "No test matches --test." if globs else "It has no tests here."
            )
            self._has_seen_exit = bool(globs)
            return []
        journal.listed(self.record, tests)
        self.budget.limit = self._own_limit or self.context.settings.suite_limit(len(tests))
        self._retries.order = [test for test in self.record.tests if test != EXIT]
        self._retries.exclusive.update(
            event["serial"], (test for test, its in self.decisions.items() if "serial" in its)
        )
        fixtures = event["fixtures"] if self.suite.divisible else [(0, len(event["tests"]) - 1)]
        self._groups = {} if self.launch.per_test else lanes.groups(event["tests"], fixtures)
        return self._due(self._retries.order)

    def _due(self, tests: list[str]) -> list[str]:
        """After a resume, a result holds only if its process was seen to end, and so were those of its group."""
        journal, results, groups = self.context.journal, self.record.tests, self._groups
        skipped = {test for test, decision in self.decisions.items() if "skip" in decision}
        unsettled = (
            test for test in tests if not (results[test].attempts if test in skipped else results[test].settled)
        )
        stale = {groups.get(test, test) for test in unsettled}
        due = [test for test in tests if groups.get(test, test) in stale and test not in skipped]
        for test in (test for test in due if results[test].attempts):
            if results[test].outcome.counts:  # a failure is kept, and it must meet the same tests before it
                self._divisible &= not results[test].needs_replay
            elif results[test].outcome is not Outcome.FLAKY:
                journal.forget(self.record, test)
        for test in (test for test in tests if test in skipped and not results[test].attempts):
            journal.attempt(self.record, test, overrule(self.decisions[test], UNRUN))
        return due

    async def _share_out(self, attempts: Round, first: Lane, ticket: Ticket) -> None:
        """Run the tests in order, while workers that would be idle take over the ends of long lanes."""
        lanes, spare, listing_seconds = [first], None, self.budget.spent
        self._last_result = time.monotonic()
        async with Tasks() as crew:
            crew.start(self._attempt(attempts, first, ticket, 0))
            try:
                while crew:
                    longest = max(lanes, key=len)
                    mean = (self.budget.spent - listing_seconds) / (self._finished + 1)
                    # Slow tests come in runs, and one that is running is enough to call for help.
                    seconds = len(longest) * max(mean, self._pace, time.monotonic() - self._last_result)
                    worthwhile = self._divisible and len(longest) > 1 and seconds > 3 * self.source.cost
                    if spare and spare.granted.done():
                        lanes.append(steal(longest, self._groups) if worthwhile else deque())
                        crew.start(self._attempt(attempts, lanes[-1], spare, len(lanes) - 1))
                        lanes, spare = lanes if lanes[-1] else lanes[:-1], None
                        await crew.wait(0.1)
                        continue
                    if worthwhile:
                        spare = spare or self._ticket(SPARE)
                        spare.priority = (SPARE, len(longest) * mean)
                    patience = min(0.1 + (self.budget.spent - listing_seconds) / 50, 5)
                    await crew.wait(patience, spare.granted if spare else None)
            finally:
                if spare:
                    spare.close()

    async def _attempt(self, attempts: Round, lane: Lane, ticket: Ticket, number: int) -> None:
        async with ticket as grant:
            trouble = await self._drain(attempts, lane, grant, number)
        for test in lane:
            self.context.journal.attempt(self.record, test, Result(Outcome.NOT_RUN, message=trouble))
        lane.clear()

    async def _see_exit(self) -> None:
        """Neither an empty listing nor a crash in the last test may hide a bad exit, or a second run of tests."""
        if not self._has_seen_exit:
            async with self._ticket(BEGUN) as grant:
                with self.budget.spending():
                    await self._run_process(Round(), deque(), grant, 0)

    async def _retry(self, retry: Round) -> None:
        if retry.exclusive:
            await self.source.close()  # the wait for an empty machine can be long
        async with self._ticket(BEGUN, retry.exclusive) as grant:
            if not retry.is_replay:
                await self._drain(retry, deque(retry.tests), grant, 0)
                return
            with self.budget.spending():
                await self._run_process(retry, deque(retry.tests), grant, 0)

    async def _drain(self, within: Round, lane: Lane, grant: Grant, number: int) -> str:
        """Run a lane's tests in as many processes as that takes. Returns why any are left."""
        false_starts = 0
        with self.budget.spending():
            while lane and self.budget.left > 0:
                if not await self._run_process(within, lane, grant, number):
                    self.source.distrust_forks()
                    self._divisible = False  # more lanes would only fail to start too
                    false_starts += 1
                if false_starts > 2:
                    return f"The suite's process could not be started again. {self.source.trouble}"
        return f"The suite reached its limit of {self.budget.limit:g} s first."

    async def _run_process(self, within: Round, lane: Lane, grant: Grant, number: int) -> bool:
        """Returns whether it got as far as a test."""
        patience, was_empty = min(self._limit(None), self.budget.left), not lane
        process = await self.source.get(grant, number, patience, within.new_interpreter)
        if not process:
            return False
        isolate = within.isolate and self._isolating_imports > 0
        self._isolating_imports -= isolate and not (process.forked and self.source.can_fork)
        report, is_full = functools.partial(self._report, within), functools.partial(self._is_full, within)
        options = isolate, bool(within.retried), bool(self.launch.together)
        batch = Batch(process, lane, self.budget, self._limit, report, is_full, *options)
        async with process:
            await batch.run()
        if batch.reported or was_empty:
            self._review(within, batch)
        elif batch.bad_end:
            self.source.trouble = batch.bad_end.message
        return batch.reported

    def _is_full(self, within: Round, last: str, following: str, seconds: float) -> bool:
        if seconds < PROCESS_SECONDS or within.is_replay:
            return self.launch.per_test
        is_time = self._divisible and seconds > 50 * self.source.cost and lanes.can_cut(last, following, self._groups)
        return is_time or self.launch.per_test

    def _report(self, within: Round, test: str, attempt: Result, history: list[str]) -> None:
        journal, before = self.context.journal, self.record.tests[test]
        is_late = attempt.outcome is Outcome.TIMEOUT and self.budget.left <= 0
        if is_late and before.attempts:
            return  # the time for retries is over, so its last outcome stands
        if not (before.attempts and before.outcome.counts) and (xfail := self.decisions.get(test, {}).get("xfail")):
            attempt = overrule(self.decisions[test], attempt)
            if attempt.outcome is Outcome.PASSED and not before.attempts:
                journal.note(f"stale rule: {self.record.label} {test} passed despite xfail: {xfail}")
        weighed = self._retries.weigh(test, attempt, before, history, within)
        journal.attempt(self.record, test, weighed or attempt, decisive=weighed is not None)
        if attempt.outcome is Outcome.TIMEOUT:
            self.source.distrust_forks()
        if is_late:
            self._retries.give_up(test)  # it has used up its suite's time
        self._finished += 1
        self._pace, self._last_result = 0.75 * self._pace + 0.25 * attempt.seconds, time.monotonic()
        self.context.progress[self.suite.name] = min(1, self._finished / len(self.record.tests))

    def _review(self, within: Round, batch: Batch) -> None:
        journal, end, results = self.context.journal, batch.bad_end, self.record.tests
        self._has_seen_exit |= batch.whole or end is not None
        if end and (end.outcome is Outcome.ERROR or self.record.status is Status.DECLINED):
            journal.status(self.record, Status.BROKEN, end.message)
        elif end:
            journal.attempt(self.record, EXIT, end)
            self._retries.exited_badly(batch.history, within)
        elif batch.whole and self._retries.exited_well(batch.history, within):
            journal.attempt(self.record, EXIT, Result(Outcome.PASSED))
        elif batch.whole and within.is_first and not any(results[test].needs_replay for test in batch.history):
            journal.settle(self.record, [test for test in batch.history if results[test].attempts])
