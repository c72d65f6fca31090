"""Takes one suite from its listing, through first attempts, to its retries."""

from __future__ import annotations

import re
import time
from collections import Counter, deque
from dataclasses import replace
from typing import Callable

from torchgate.results import EXIT, UNRUN, Outcome, Result, Status, SuiteResult
from torchgate.rules.names import Names
from torchgate.rules.policy import Decision, overrule
from torchgate.runner.batch import Batch
from torchgate.runner.context import Context
from torchgate.runner.lanes import Budget, Lane, steal
from torchgate.runner.model import Launch, Suite
from torchgate.runner.pool import BEGUN, NEW, SPARE, Ticket
from torchgate.runner.schedule import GPU_SHARES, Grant
from torchgate.runner.source import Source
from torchgate.runner.tasks import Tasks
from torchgate.worker.channel import FINAL, Message

# Signs that a test failed because of its neighbours.
CROWDED = re.compile(
    r"ended with signal 9 |out of memory|OutOfMemoryError|MemoryError|can't allocate memory|address already in use",
    re.IGNORECASE,
)
ISOLATING_IMPORTS = 8  # for each suite: how often a retry may start a new interpreter just to get away from a failure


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
        self.alone: set[str] = set()
        self._shared_fixtures: set[str] = set()
        self._divisible = suite.divisible and not self.need.alone
        self._finished = 0
        self._pace = 0.0  # the seconds of the last few tests
        self._last_result = 0.0
        earlier = {test: result for test, result in record.failures().items() if result.attempts}
        anew = min(0, context.settings.retries - 1) if context.settings.only_failed else None
        self._retries = Counter({test: each.attempts - 1 if anew is None else anew for test, each in earlier.items()})
        self._timeouts = Counter(test for test, result in earlier.items() if result.outcome is Outcome.TIMEOUT)
        self._isolating_imports = ISOLATING_IMPORTS
        # Whether every process so far has died or been stopped in a test, or with an earlier runner.
        self._end_is_unseen = True if record.tests and EXIT not in record.tests else None
        self._forked_exits: list[str] | None = []  # tests that ran before a bad exit; None once a new process had one

    async def run(self) -> None:
        try:
            await self._first_attempts()
            self.budget = Budget(self.budget.limit)
            await self._retry(alone=False)
            await self.source.close()  # the wait for an empty machine can be long
            await self._retry(alone=True)
            await self._confirm_exit()
            await self._see_the_end()
            self.context.journal.update(self.record, done=True)
        finally:
            await self.source.close()

    def _ticket(self, rank: int, alone: bool = False) -> Ticket:
        return self.context.pool.ticket(replace(self.need, alone=alone or self.need.alone), (rank, self.suite.urgency))

    def _limit(self, test: str | None) -> float:
        rule = self.decisions.get(test or "", {}).get("timeout")
        return float(rule.value) if rule else self.context.settings.test_timeout

    # First attempts

    async def _first_attempts(self) -> None:
        ticket = self._ticket(NEW)
        async with ticket as grant:
            with self.budget.spending():
                event = await self.source.open(grant, min(self._limit(None), self.budget.left))
            tests = self._enrol(event)
            await self._share_out(deque(test for test in tests if test not in self.alone), ticket)
        if lane := deque(test for test in tests if test in self.alone):
            await self.source.close()
            await self._attempt(lane, self._ticket(BEGUN, alone=True), 0)

    def _enrol(self, event: Message) -> list[str]:
        """Record the listing. Returns the tests that are to run."""
        journal, globs = self.context.journal, self.context.tests
        if event["event"] != "listed":
            journal.status(self.record, Status(event["event"]), event["reason"])
            return []
        self.decisions = self.context.policy.for_tests(self.suite.name, event["tests"])
        names = Names(event["tests"] if globs else ())
        named = {test for glob in globs for test in names.select(glob)}
        tests = [test for test in event["tests"] if not globs or test in named]
        if not tests:
            journal.status(
                self.record, Status.DECLINED, "No test matches --test." if globs else "It has no tests here."
            )
            return []
        journal.listed(self.record, tests, event["files"])
        self.budget.limit = self._own_limit or self.context.settings.suite_limit(len(tests))
        self.alone = {*event["serial"], *(test for test, decision in self.decisions.items() if "serial" in decision)}
        self.alone.update(test for test, result in self.record.failures().items() if CROWDED.search(result.message))
        self._shared_fixtures = set(event["shared_fixtures"])
        for test, decision in self.decisions.items():
            if "skip" in decision and self.record.tests.get(test) is UNRUN:
                journal.attempt(self.record, test, Outcome.SKIPPED, overrule(decision, UNRUN).message)
        return [test for test, result in self.record.tests.items() if not result.attempts]

    async def _share_out(self, first: Lane, ticket: Ticket) -> None:
        """Run the tests in order, while workers that would be idle take over the ends of long lanes."""
        lanes, spare, listing_seconds = [first], None, self.budget.spent
        self._last_result = time.monotonic()
        async with Tasks() as crew:
            crew.start(self._attempt(first, ticket, 0))
            try:
                while crew:
                    longest = max(lanes, key=len)
                    mean = (self.budget.spent - listing_seconds) / (self._finished + 1)
                    # Slow tests come in runs, and one that is running is enough to call for help.
                    seconds = len(longest) * max(mean, self._pace, time.monotonic() - self._last_result)
                    worthwhile = self._divisible and len(longest) > 1 and seconds > 3 * self.source.cost
                    if spare and spare.granted.done():
                        lanes.append(steal(longest, self._shared_fixtures) if worthwhile else deque())
                        crew.start(self._attempt(lanes[-1], spare, len(lanes) - 1))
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

    async def _attempt(self, lane: Lane, ticket: Ticket, number: int) -> None:
        async with ticket as grant:
            trouble = await self._drain(lane, grant, number, new=False, isolate=lambda: False)
        while lane:
            self.context.journal.attempt(self.record, lane.popleft(), Outcome.NOT_RUN, trouble)

    # Retries

    async def _retry(self, alone: bool) -> None:
        """Retries run backwards, so that a test that spoils its process comes after its victims."""
        separated = False
        while self.budget.left > 0:
            due = [test for test in reversed(self.record.tests) if self._left(test) and (test in self.alone) == alone]
            if not due:
                return
            # A test's last retry waits for those of the others, so that one new interpreter serves them all.
            early = [test for test in due if self._left(test) > 1]
            forks = bool(early) and self.source.can_fork
            self._retries.update(early or due)
            async with self._ticket(BEGUN, alone) as grant:
                isolate = (lambda: False) if separated and not forks else self._may_isolate
                await self._drain(deque(early or due), grant, 0, new=not forks, isolate=isolate)
            separated |= forks

    def _left(self, test: str) -> int:
        """How many more retries the test may have."""
        outcome, retries = self.record.tests[test].outcome, self.context.settings.retries
        if not outcome.counts or outcome is Outcome.NOT_RUN or test == EXIT or self._timeouts[test] > 1:
            return 0
        if retries and (flaky := self.decisions.get(test, {}).get("flaky")):
            retries = max(retries, flaky.value)
        elif self.record.tests[test].message.endswith(FINAL):
            return 0
        left = max(0, retries - self._retries[test])
        return min(left, 1) if outcome is Outcome.TIMEOUT else left

    def _may_isolate(self) -> bool:
        return self._isolating_imports > 0

    async def _confirm_exit(self) -> None:
        """A bad exit that only forks had is tried once more, after the same tests, in a new interpreter."""
        if not self._forked_exits or EXIT not in self.record.tests:
            return
        batch = await self._run_to_exit(deque(dict.fromkeys(self._forked_exits)))
        if batch and batch.whole and not batch.lane:
            self.context.journal.attempt(self.record, EXIT, Outcome.PASSED)

    async def _see_the_end(self) -> None:
        """A crash in the last test must not hide a bad exit, or a second run of tests in the main block."""
        if self._end_is_unseen and self.budget.left > 0 and (batch := await self._run_to_exit(deque())):
            self._record_end(batch)

    async def _run_to_exit(self, lane: Lane) -> Batch | None:
        async with self._ticket(BEGUN) as grant:
            process = await self.source.get(grant, 0, self._limit(None), new=True)
            if process is None:
                return None
            batch = Batch(process, lane, self.budget, self._limit, lambda *_: None, together=bool(self.launch.together))
            with self.budget.spending():
                async with process:
                    await batch.run()
        return batch

    # Both

    async def _drain(self, lane: Lane, grant: Grant, number: int, new: bool, isolate: Callable[[], bool]) -> str:
        """Run a lane's tests in as many processes as that takes. Returns why any are left."""
        false_starts = 0
        with self.budget.spending():
            while lane and self.budget.left > 0:
                process = await self.source.get(grant, number, min(self._limit(None), self.budget.left), new)
                if process:
                    cheap = process.forked and self.source.can_fork
                    batch = Batch(
                        process, lane, self.budget, self._limit, self._report, together=bool(self.launch.together)
                    )
                    batch.most = 1 if self.launch.per_test else batch.most
                    batch.stop_at_failure = isolate()
                    self._isolating_imports -= batch.stop_at_failure and not cheap
                    async with process:
                        await batch.run()
                    self._review(batch)
                if not process or not batch.reported:
                    self.source.distrust_forks()
                    self._divisible = False  # more lanes would only fail to start too
                    false_starts += 1
                if false_starts > 2:
                    return f"The suite's process could not be started again. {self.source.trouble}"
        return f"The suite reached its limit of {self.budget.limit:g} s first."

    def _report(self, test: str, result: Result) -> None:
        outcome, message, retried = result.outcome, result.message, self.record.tests[test].attempts > 0
        if retried and outcome is Outcome.TIMEOUT and self.budget.left <= 0:
            return  # the time for retries is over, so its last outcome stands
        if not retried and (xfail := self.decisions.get(test, {}).get("xfail")):
            outcome, _, message, *_ = overrule(self.decisions[test], result)
            if outcome is Outcome.PASSED:
                self.context.journal.note(f"stale rule: {self.record.label} {test} passed despite xfail: {xfail}")
        if outcome is Outcome.TIMEOUT:
            self._timeouts[test] += 1 if self.budget.left > 0 else 2  # no retry for one that used up its suite's time
            self.source.distrust_forks()
        if outcome.counts and CROWDED.search(message):
            self.alone.add(test)
        self.context.journal.attempt(self.record, test, outcome, message, result.seconds)
        self._finished += 1
        self._pace, self._last_result = 0.75 * self._pace + 0.25 * result.seconds, time.monotonic()
        self.context.progress[self.suite.name] = min(1, self._finished / len(self.record.tests))

    def _review(self, batch: Batch) -> None:
        if batch.reported:
            self._end_is_unseen = self._end_is_unseen is not False and not (batch.whole or batch.bad_end)
            self._record_end(batch)
        elif batch.bad_end:
            self.source.trouble = batch.bad_end.message

    def _record_end(self, batch: Batch) -> None:
        end = batch.bad_end
        if end is None:
            return
        if end.outcome is Outcome.ERROR:
            self.context.journal.status(self.record, Status.BROKEN, end.message)
        else:
            self.context.journal.attempt(self.record, EXIT, end.outcome, end.message, end.seconds)
            doubtful = batch.process.forked and self._forked_exits is not None
            self._forked_exits = [*(self._forked_exits or []), *batch.reported] if doubtful else None
