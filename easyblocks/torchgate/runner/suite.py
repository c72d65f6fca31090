"""Takes one suite from its listing, through first attempts and retries, to the confirmation of its wrong results.

The decisions are made in shards.py and model/retries.py. This module carries them out, in the processes of lane.py.
"""

from __future__ import annotations

from collections import deque
from dataclasses import replace

from torchgate.config.rules.names import Names
from torchgate.config.rules.policy import overrule
from torchgate.model import events, retries
from torchgate.model.failures import was_wrong
from torchgate.model.results import EXIT, LISTING, UNRUN, Outcome, Result, Status
from torchgate.model.retries import Retries, Round
from torchgate.runner import confirm, shards
from torchgate.runner.batch import BatchRun
from torchgate.runner.clock import CLOCK
from torchgate.runner.context import RuledSuite
from torchgate.runner.lane import Lane
from torchgate.runner.model import Candidates, Deadline
from torchgate.runner.parting import Parting
from torchgate.runner.pool import BEGUN, NEW
from torchgate.runner.schedule import Grant, cut_to
from torchgate.runner.spawner import CutOff, Listing, Spawner
from torchgate.runner.tasks import Tasks
from torchgate.worker import kernel_faults
from torchgate.worker.kernel_faults import KERNELS
from torchgate.worker.protocol import Declined, Listed


class SuiteRun:
    def __init__(self, suite: RuledSuite) -> None:
        self._suite, self._record, self._time = suite, suite.record, suite.time
        self._context, self._journal = suite.context, suite.context.journal
        self._deadline = suite.suite.deadline
        self.retries = Retries(suite.allowed_retries, suite.suite.may_pollute)
        self._spawner = Spawner(suite)
        self._lane = Lane(self, suite, self._spawner, suite.need)
        self._sharding = self._lane.sharding
        self._parting = Parting(self, suite, self._lane)
        self._sightings = confirm.Sightings()
        self._attempts = 0
        self._is_settling = False  # whether failures are being retried beside the first attempts
        # Where not all tests run
        self._is_partial = False
        self.incomplete: set[str] = set()

    async def run(self) -> None:
        """A suite that its deadline keeps from being listed stays unfinished."""
        try:
            if not await self._first_attempts():
                return
            self._time.renew()  # for the retries
            while self._time.left > 0 and (retry := self.retries.next_round(self._spawner.can_fork)):
                await self._retry(retry)
            await self._confirm()
            self._leave_out([test for test in self._lane.unstarted if not self._record.tests[test].attempts])
            is_out_of_time = self._lane.is_out_of_time or self._parting.guests.is_out_of_time
            self._journal.add(events.Finished(self._record.key, self._is_partial or is_out_of_time))
        finally:
            await self._spawner.close()
            await self._parting.guests.spawner.close()

    # The listing

    async def _first_attempts(self) -> bool:
        async with (ticket := self._suite.ticket(NEW)) as grant:
            if CLOCK.now() > self._deadline.last_listing:
                return False
            listing = await self._spawner.open(grant, self._deadline.end)
            if isinstance(listing, CutOff):
                self._journal.add(events.CutOff(self._record.key, LISTING, round(self._time.spent, 1)))
                return False
            first, exclusive = self._plan(listing), self.retries.exclusive
            last = deque(test for test in first.tests if test in exclusive)
            await self._parting.run(first, [test for test in first.tests if test not in exclusive], ticket)
        if last:
            await self._spawner.close()
            await self._lane.run_shard(first, last, self._suite.ticket(BEGUN, alone=True))
        for test, trouble in self._lane.unstarted.items():
            if trouble:
                self._journal.attempt(self._record, test, Result(Outcome.NOT_RUN, message=trouble))
        if as_guests := self._parting.guests.time.spent:
            self._context.gpu_parts[self._record.name] = round(1 - as_guests / self._time.spent, 2)
        return True

    def _plan(self, listing: Listing) -> Round:
        """Record the listing. Returns the first attempts, less those whose results hold from before a resume."""
        record, globs = self._record, self._context.tests
        if not isinstance(listing, Listed):
            event = events.Declined if isinstance(listing, Declined) else events.Broke
            self._journal.add(event(record.key, listing.reason))
            return Round()
        self._suite.take_listing(listing.tests)
        names = Names(listing.tests if globs else ())
        named = {test for glob in globs for test in names.select(glob)}
        tests = [test for test in listing.tests if not globs or test in named]
        has_ended = EXIT in record.tests or any(result.settled for result in record.tests.values())
        self.retries.exits.is_seen = has_ended or bool(globs and not tests)
        if not tests:
            self._journal.add(
                events.Declined(record.key, "No test matches --test." if globs else "It has no tests here.")
            )
            return Round()
        self._find_groups(listing)
        chosen = self._choose(listing, tests)
        return self._take_over(chosen)

    def _find_groups(self, listing: Listed) -> None:
        suite, whole = self._suite.suite, [(0, len(listing.tests) - 1)]
        if not self._suite.launch.per_test:
            self._sharding.groups = shards.groups(listing.tests, listing.fixtures if suite.divisible else whole)
        together = shards.groups(listing.tests, whole if suite.in_order else listing.fixtures)
        self.retries.exclusive |= shards.with_groups({*listing.serial, *self._suite.ruled("serial")}, together)

    def _choose(self, listing: Listed, tests: list[str]) -> list[str]:
        """Enter the tests that this run answers for. Returns those that it is to start."""
        record, groups, skipped, digest = self._record, self._sharding.groups, self._suite.ruled("skip"), ""
        if part := self._journal.results.selection.parts.get(record.name):
            tests, digest = shards.part(tests, groups, *part)
        known = dict.fromkeys(tests, UNRUN) | {test: result for test, result in record.tests.items() if test != EXIT}
        due = retries.due(known, groups, skipped)
        choice = self._suite.suite.choose(Candidates(due, self.retries.exclusive, listing, self._suite.launch, record))
        self._lane.time.limit, self._parting.guests.time.limit = choice.seconds, choice.seconds_as_guests

        passed_over = set(due).difference(choice.tests)
        self._is_partial = bool(passed_over)
        self.incomplete = shards.with_groups(passed_over, groups) - passed_over
        unchosen = {test for test in passed_over if not known[test].attempts}
        self._leave_out([test for test in record.tests if test in unchosen])
        in_order = list(known) if choice.tests == due else list(dict.fromkeys([*choice.tests, *known]))
        entered = [test for test in in_order if test not in unchosen]
        self._journal.add(events.Listed(record.key, entered, len(unchosen), digest))
        return choice.tests

    def _leave_out(self, tests: list[str]) -> None:
        if tests:
            self._journal.add(events.LeftOut(self._record.key, tests))

    def _take_over(self, chosen: list[str]) -> Round:
        """What an earlier run has left: passes that do not hold are forgotten, and failures get their retries."""
        record, skipped = self._record, self._suite.ruled("skip")
        results = {test: result for test, result in record.tests.items() if test != EXIT}
        for test in chosen:
            if results[test].attempts and not results[test].has_failed:
                self._journal.add(events.TestForgotten(record.key, test))
        for test, result in results.items():
            if test in skipped and not result.attempts:
                self._journal.attempt(record, test, overrule(self._suite.decisions[test], UNRUN))
        if any(results[test].needs_replay for test in chosen):
            self._sharding.is_allowed = False  # such a test must meet the same earlier tests
        self.retries.exits.resume(record.tests.get(EXIT), [test for test in results if test not in skipped])
        return self.retries.first_round(results, chosen, self._context.settings.only_failed)

    # Results

    def report(self, within: Round, test: str, attempt: Result, history: list[str]) -> None:
        record, before = self._record, self._record.tests[test]
        is_late = attempt.outcome is Outcome.TIMEOUT and self._time.left <= 0
        if is_late and before.attempts:
            return  # the time for retries is over, so its last outcome stands
        owners = kernel_faults.owners(attempt.message) if record.name == KERNELS else ()
        if owners and all(map(self._is_answered_for, owners)):  # blame a kernel, and not its callers
            attempt = attempt._replace(outcome=Outcome.PASSED, message="")
        decision = self._suite.decisions.get(test, {})
        if "xfail" in decision and not (before.attempts and before.outcome.counts):
            attempt = overrule(decision, attempt)
            if attempt.outcome is Outcome.PASSED and not before.attempts:
                self._journal.note(f"stale rule: {record.label} {test} passed despite xfail: {decision['xfail']}")
        if attempt.outcome.counts and was_wrong(test, attempt):
            self._sightings.note(test, history, test in within.retried, forked=not within.new_interpreter)
        weighed = self.retries.weigh(test, attempt, before, history, within)
        self._journal.attempt(record, test, weighed or attempt, is_decisive=weighed is not None)
        for earlier, result in self.retries.moved(attempt, history, within).items():
            self._journal.add(events.TestForgotten(record.key, earlier))
            self._journal.attempt(record, earlier, result)
        if is_late:
            self.retries.give_up(test)  # it has used up its suite's time
        self._attempts += 1
        self._context.progress[record.name] = min(1, self._attempts / len(record.tests))

    def _is_answered_for(self, test: str) -> bool:
        """Whether a rule accepts its failure, or else the run is sure to have its result."""
        if self._suite.decisions.get(test, {}).keys() & {"skip", "xfail"}:
            return True
        result = self._record.tests.get(test)
        return result is not None and (result.attempts > 0 or self._deadline == Deadline())

    def report_end(self, within: Round, run: BatchRun) -> None:
        if run.cut_off:
            self._journal.add(events.CutOff(self._record.key, *run.cut_off))
        if not run.was_late and (run.reported or not within.tests):
            self._record_exit(within, run)

    def _record_exit(self, within: Round, run: BatchRun) -> None:
        journal, record, end, exits = self._journal, self._record, run.bad_end, self.retries.exits
        if end and (end.outcome is Outcome.ERROR or record.status is Status.DECLINED):
            journal.add(events.Broke(record.key, end.message))
            exits.is_seen = True
        elif end:
            journal.attempt(record, EXIT, end)
            exits.ended_badly(run.history, within)
        elif run.ended_well and exits.ended_well(run.history, within):
            journal.attempt(record, EXIT, Result(Outcome.PASSED))
        elif run.ended_well and within.is_first:
            holding = [test for test in retries.settled(run.history, record.tests) if test not in self.incomplete]
            journal.add(events.Settled(record.key, holding))

    # Retries

    async def _retry(self, retry: Round) -> None:
        if retry.exclusive:
            await self._spawner.close()  # the wait for an empty machine can be long
        async with (ticket := self._suite.ticket(BEGUN, retry.exclusive)) as grant:
            if retry.is_replay or retry.exclusive or not retry.tests:
                await self._retry_unsplit(retry, grant)
            else:
                await self._lane.run_shards(retry, deque(retry.tests), ticket)

    async def _retry_unsplit(self, retry: Round, grant: Grant) -> None:
        if retry.is_replay and retry.tests and EXIT not in retry.retried:
            never_run = {EXIT, *self._suite.ruled("skip"), *self._lane.unstarted}
            rest = self._sharding.rest_of_group(retry.tests, self._record.tests)
            retry = replace(retry, tests=[*retry.tests, *(test for test in rest if test not in never_run)])
        if retry.is_replay or not retry.tests:
            await self._lane.run_process(retry, deque(retry.tests), grant)
        else:
            await self._lane.drain(retry, deque(retry.tests), grant)

    def settle_early(self, tasks: Tasks, like: Grant) -> None:
        """fail_fast needs to know at once. A suite that holds a lock or the machine cannot have a second process."""
        need = self._suite.need
        if not self._context.settings.fail_fast or self._is_settling or need.lock or need.alone:
            return
        if any(not self._record.tests[test].is_final for test in self.retries.early_failures()):
            self._is_settling = True
            tasks.start(self._settle_early(like.gpus))

    async def _settle_early(self, gpus: tuple[int, ...]) -> None:
        """On the GPUs of the first attempts, and with the suite's own need even if those run as guests."""
        pool = self._context.pool
        async with pool.beside(Grant(cut_to(pool.machine, self._suite.need), gpus)) as grant:
            while self._time.left > 0 and (retry := self.retries.early_round(self._spawner.can_fork)):
                await self._retry_unsplit(retry, grant)
            exhausted, results = self.retries.exhausted(), self._record.tests
            wrong = [test for test in self._suspects() if test in exhausted or results[test].outcome is Outcome.FLAKY]
            await confirm.Confirmation(self._suite, grant, self._sightings).run(wrong)
        self._journal.add(events.RetriesEnded(self._record.key, list({*exhausted, *wrong})))
        self._is_settling = self._time.left <= 0

    def _suspects(self) -> list[str]:
        """A flaky rule says that a test may be wrong by chance."""
        results, by_chance = self._record.tests, self._suite.ruled("flaky")
        untried = confirm.suspects(self._record)
        return [test for test in untried if results[test].outcome.counts or test not in by_chance]

    async def _confirm(self) -> None:
        """Run the wrong results under other conditions."""
        if not (tests := self._suspects()):
            return
        await self._spawner.close()
        self._time.renew()
        async with self._suite.ticket(BEGUN, alone=not self.retries.exclusive.isdisjoint(tests)) as grant:
            await confirm.Confirmation(self._suite, grant, self._sightings).run(tests)
