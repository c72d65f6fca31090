"""A budget is a selection and a deadline. The ordinary runner runs the chosen tests, then the failures' relatives."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from torchgate.kinds.topics import Topic
from torchgate.model import coverage, events
from torchgate.model.results import EXIT, LISTING, Key, Outcome, Results, Status, SuiteResult
from torchgate.model.verdict import some
from torchgate.pipeline.plan import Plan
from torchgate.pipeline.sample import Sample
from torchgate.runner.clock import CLOCK
from torchgate.runner.context import Context
from torchgate.runner.model import Candidates, Choice, Deadline, Launch, Suite, everything
from torchgate.runner.run import run_suites
from torchgate.runner.schedule import GUESTS, Machine, as_guest, part_of_gpus
from torchgate.store import timings
from torchgate.store.timings import NOT_TIMED, Timing
from torchgate.worker.kernel_faults import KERNELS

FILL = 0.85  # of the time is planned for; the rest is for retries, relatives and bad estimates
BRIEF = 0.02  # a subsystem that takes less than this part of the time goes before the others
MOST_FOR_KERNELS = 0.9  # of the planned time
START_UP = 10  # seconds, until the first suite can start
NEEDS_ALL = "It ended badly in an earlier run, and only a resume without a budget can undo that."
NOT_CHOSEN = "not in the sample"
Suspects = Mapping[str, Collection[str]]  # tests, by their suites


def suspects(plan: Plan, baseline: Results | None) -> Suspects:
    """The tests that have failed in the baseline or at this site. They go first, and count only if they run."""
    found = defaultdict(set, {name: set(tests) for name, tests in timings.failures(plan.timings_file).items()})
    for suite in baseline.suites.values() if baseline else ():
        found[suite.name].update(test for test, result in suite.failures().items() if result.outcome != Outcome.NOT_RUN)
        if suite.status is Status.BROKEN:
            found[suite.name].add(LISTING)
    return {name: tests for name, tests in found.items() if tests}


def share(plan: Plan, suites: Sequence[Suite], first: Suspects) -> list[Suite]:
    """The chosen suites, the most urgent last, each with its share of the time as its expected seconds. Pure.

    On a node with GPUs, their time decides which suites are chosen. The tests for the CPU then run as guests.
    """
    places = _places(plan.machine, suites)
    times = _divide(plan, suites, first, places)
    chosen = [suite for suite in suites if times[suite.name]]
    parted = [replace(suite, need=as_guest(suite.need)) for suite in chosen if suite.is_for_cpu]
    on_cores = _divide(plan, parted, first, min(plan.machine.cores - places, GUESTS * plan.machine.gpus))

    def rank(suite: Suite) -> tuple[bool, bool, bool, float, float, float]:
        """What matters most goes first, so that a slow machine loses breadth, and not a subsystem.

        Of the rest, suites that take whole GPUs go last, since nothing behind them can start while they wait.
        """
        topic = plan.topics.get(suite.name, Topic())
        is_brief = bool(topic.name) and times[suite.name] < BRIEF * _planned_seconds(plan) * places
        width = _width(plan.machine, suite, places)
        return suite.name == KERNELS, suite.name in first, is_brief, topic.weight, -width, -_draw(plan, suite)

    shares = []
    for urgency, suite in enumerate(sorted(chosen, key=rank)):
        seconds = times[suite.name] + on_cores.get(suite.name, 0)
        shares.append(replace(suite, seconds=seconds, gpu_part=times[suite.name] / seconds, urgency=urgency))
    return shares


def _divide(plan: Plan, suites: Sequence[Suite], first: Suspects, places: float) -> dict[str, float]:
    """The seconds for each suite, if there is room for so many ordinary workers at once.

    A level rises until the time is used up. Each suite gets the level times its weight, on top of what it takes to run
    one test. One with a dear start joins later, by a seeded draw. So a larger budget takes more of all that it had.
    """
    seconds, capacity = plan.settings.budget or 0, _planned_seconds(plan) * places
    draws = {suite.name: _draw(plan, suite) for suite in suites}
    widths = {suite.name: _width(plan.machine, suite, places) for suite in suites}

    def time_of(suite: Suite, level: float) -> float:
        timing, width = plan.timings.get(suite.name, NOT_TIMED), widths[suite.name]
        earned = level * plan.topics.get(suite.name, Topic()).weight / width
        if timing.tests is None:  # the clock will tell
            return min(earned, 60 + 10 * suite.seconds) + 1e-6
        most = max(timing.seconds, suite.seconds * suite.gpu_part) if plan.machine.gpus else timing.seconds
        if not suite.divisible:
            most = min(most, _planned_seconds(plan))
        if suite.name == KERNELS:
            return min(most, MOST_FOR_KERNELS * capacity / width)
        least = timing.listing + timing.pace * max(1, sum(map(timing.slowness, first.get(suite.name, ()))))
        if suite.in_order:
            least = most
        is_too_dear = least > seconds / 2 and not suite.in_order
        if suite.name not in first and (is_too_dear or earned < least * draws[suite.name]):
            return 0
        return max(least, min(least + earned, most))

    low, high = 1e-6, 1e9
    while high > 1.001 * low:
        level = (low * high) ** 0.5
        fits = sum(time_of(suite, level) * widths[suite.name] for suite in suites) <= capacity
        low, high = (level, high) if fits else (low, level)
    return {suite.name: time_of(suite, low) for suite in suites}


def _planned_seconds(plan: Plan) -> float:
    seconds = plan.settings.budget or 0
    return FILL * max(seconds / 2, seconds - START_UP)


def _draw(plan: Plan, suite: Suite) -> float:
    return 0.2 if plan.topics.get(suite.name, Topic()).name else coverage.draw(plan.settings.seed, suite.name)


def _places(machine: Machine, suites: Sequence[Suite]) -> float:
    """How many workers can run at once: one on each core, unless the GPUs have room for fewer."""
    least = min((part_of_gpus(machine, suite.need) for suite in suites), default=0)
    return min(machine.cores, 1 / least) if least else machine.cores


def _width(machine: Machine, suite: Suite, places: float) -> float:
    """How many of those places one of its workers takes."""
    return max(1, places * part_of_gpus(machine, suite.need))


class Budget:
    def __init__(self, context: Context, plan: Plan, began: float, baseline: Results | None) -> None:
        """It began at that time on the clock for limits, which stands still while the job is suspended."""
        seconds = plan.settings.budget or 0
        self._context, self._journal, self._plan = context, context.journal, plan
        self._end = began + 1.05 * seconds - 1  # the rest of the tenth is for ending the workers and for the reports
        self._last_start = self._end - max(1, 0.06 * seconds)
        self._first = dict(suspects(plan, baseline))
        self._samples: dict[Key, Sample] = {}
        self._places = _places(plan.machine, plan.suites)
        self._waiting: dict[str, float] = {}  # the load of this pass's suites that have yet to be listed

    async def spend(self) -> None:
        """Run a sample of what is left to run."""
        due = self._due()
        unsettled = {record.name for record in self._journal.results.suites.values() if record.has_open_failures}
        self._first.update({name: self._first.get(name, ()) for name in unsettled})
        chosen = share(self._plan, due, self._first)
        names = {suite.name for suite in chosen}
        self._close([suite for suite in due if suite.name not in names])
        await self._run_pass(chosen, unsettled)
        size = None
        while size != (size := self._size()) and (chosen := self._next_pass()):
            await self._run_pass(chosen)

    async def _run_pass(self, suites: Sequence[Suite], unsettled: Collection[str] = ()) -> None:
        self._waiting = {suite.name: self._load(suite) for suite in suites}
        await run_suites(self._context, [self._limited(suite, suite.name in unsettled) for suite in suites])
        self._close(suites)

    def _due(self) -> list[Suite]:
        """Not those that have ended badly. Any of their tests may be to blame, so a sample cannot clear them."""
        records = self._journal.results.by_name()
        held = set()
        for record in self._journal.results.suites.values():
            if EXIT in record.forgotten and record.status is not Status.BROKEN:  # a resume had begun to repeat it
                self._journal.add(events.Broke(record.key, NEEDS_ALL))
            if record.status is Status.BROKEN or (record.done and EXIT in record.failures()):
                held.add(record.name)
        if held:
            self._journal.note(f"only a resume without a budget repeats what ended badly: {some(sorted(held))}")
        self._close([suite for suite in self._plan.suites if suite.name in held])
        return [suite for suite in self._plan.suites if not all(record.done for record in records[suite.name])]

    def _size(self) -> int:
        return sum(len(record.tests) for record in self._journal.results.suites.values())

    def _timing(self, suite: Suite) -> Timing:
        return self._plan.timings.get(suite.name, NOT_TIMED)

    def _load(self, suite: Suite) -> float:
        """Its planned seconds, as those of an ordinary worker. Tests that leave their GPU to others do not count."""
        return suite.seconds * suite.gpu_part * _width(self._plan.machine, suite, self._places)

    def _limited(self, suite: Suite, is_unsettled: bool) -> Suite:
        """A failure from an earlier run is settled however long that takes."""
        last_listing = self._last_start - self._timing(suite).listing
        deadline = Deadline() if is_unsettled else Deadline(last_listing, self._last_start, self._end)
        return replace(suite, choose=functools.partial(self._choose, suite), deadline=deadline)

    def _choose(self, suite: Suite, candidates: Candidates) -> Choice:
        waiting = sum(self._waiting.values()) + (0 if suite.name in self._waiting else self._load(suite))
        self._waiting.pop(suite.name, None)
        if suite.in_order or suite.name == KERNELS:  # whose listing starts with what models use
            return everything(candidates)
        timing, key = self._timing(suite), candidates.record.key
        planned = suite.seconds * suite.gpu_part
        as_guests = suite.seconds - planned
        if key not in self._samples:
            first = self._first.get(suite.name, ())
            # A sample has as many tests for each device, so it must be large enough for the one that has more time.
            seconds = 2 * max(planned, as_guests) if suite.is_for_cpu else planned
            self._samples[key] = Sample(timing, seconds, self._plan.settings.seed, first)
        tests = self._samples[key].choose(candidates)
        if candidates.record.has_open_failures:
            return Choice(tests)
        # On a slow machine each suite gives up the end of its sample, so that the last ones get their turn.
        left = (self._last_start - CLOCK.now()) * self._places
        return Choice(tests, max(1, planned / 2, left * planned / waiting - timing.listing), as_guests or planned)

    def _next_pass(self) -> list[Suite]:
        records = self._journal.results.suites
        failed = {key: self._failed(records[key]) for key in self._samples}
        operators = [each._replace(cls="?") for traits in failed.values() for each in traits if each.operator]
        chosen = []
        for suite in self._plan.suites:
            key, listing = (suite.name, None), self._timing(suite).listing
            if key not in self._samples or not isinstance(suite.start, Launch) or not _may_grow(records[key]):
                continue
            seconds = self._samples[key].plan_next_pass(records[key], [*failed[key], *operators])
            if seconds and CLOCK.now() + listing < self._last_start:
                self._journal.add(events.Reopened(key))
                chosen.append(replace(suite, seconds=listing + seconds, urgency=len(failed[key])))
        return chosen

    def _failed(self, record: SuiteResult) -> list[coverage.Traits]:
        traits = self._samples[record.key].traits
        return [traits[test] for test in record.failures() if test in traits]

    def _close(self, suites: Sequence[Suite]) -> None:
        """What has not run leaves the sample."""
        records = self._journal.results.by_name()
        for suite in suites:
            for record in records[suite.name]:
                if not record.done:
                    self._close_record(record, self._timing(suite).tests if len(records[suite.name]) == 1 else 0)

    def _close_record(self, record: SuiteResult, expected_tests: int | None) -> None:
        if record.status is Status.UNLISTED and not record.forgotten:
            self._journal.add(events.NotChosen(record.key, NOT_CHOSEN, expected_tests or 0))
            return
        if record.status is Status.UNLISTED:
            self._journal.add(events.Broke(record.key, NEEDS_ALL))
        if untried := [test for test, result in record.tests.items() if not result.attempts]:
            self._journal.add(events.LeftOut(record.key, untried))
        self._journal.add(events.Finished(record.key, is_partial=True))


def _may_grow(record: SuiteResult) -> bool:
    return record.status is Status.RAN and record.is_partial and not record.cut_off
