"""Chooses the tests that a budget takes of one suite."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from torchgate.model import coverage
from torchgate.model.results import EXIT, Outcome, SuiteResult
from torchgate.runner import shards
from torchgate.runner.model import Candidates
from torchgate.store.timings import Timing

FIRST_STEP = 16  # tests
SMALL_GROUP = 1 / 4  # of the suite's time; tests that share a fixture are taken together if they need no more


class Sample:
    """The first pass follows from the suite's timing. Without one it has all tests, and the clock ends it."""

    def __init__(self, timing: Timing, seconds: float, seed: int, first: Collection[str]) -> None:
        """The seconds are those planned for it. The first tests are those that have failed elsewhere."""
        self.traits: dict[str, coverage.Traits] = {}  # the best test first
        self._timing, self._seconds, self._seed, self._first = timing, seconds, seed, first
        self._groups: dict[str, str] = {}
        self._places: dict[str, int] = {}  # in the listing
        self._planned: list[str] = []
        self._followed: set[str] = set()  # subjects
        self._has_looked_further = False
        self._next: list[str] | None = None  # for a later pass

    def choose(self, candidates: Candidates) -> list[str]:
        """In the order in which they are to run."""
        if not candidates.record.has_open_failures:
            candidates = _outside_failed_groups(candidates)
        due = candidates.tests
        if self._next is not None:
            return self._arranged(self._take(self._next, math.inf, due), due)
        self._learn(candidates)
        self._planned = self._plan(candidates)
        if candidates.record.has_open_failures:
            return _interrupted(candidates)
        if self._timing.tests and len(self._planned) == len(due):
            return due
        return self._arranged(self._planned, due)

    def plan_next_pass(self, record: SuiteResult, failed: Iterable[coverage.Traits]) -> float:
        """The relatives of these failures, and what the clock has cut from the last pass. Returns their seconds."""
        spare = {test: self.traits[test] for test in self.traits if test not in record.tests}
        tests = [*self._relatives(failed, spare), *(test for test in self._planned if test in spare)]
        if not tests and not self._has_looked_further and not _has_run_any(record):
            self._has_looked_further = True
            tests = list(spare)[:FIRST_STEP]
        self._next = list(dict.fromkeys(tests))
        return self._cost(self._next) if self._timing.tests else len(self._next)

    def _learn(self, candidates: Candidates) -> None:
        listing, command, source = candidates.listing, candidates.launch.command, ""
        with contextlib.suppress(OSError):
            source = Path(command.cwd, command.script).read_text(errors="replace")
        functions = coverage.functions_in(source)
        traits = {test: coverage.traits(test, functions) for test in listing.tests}
        order = coverage.order(traits, self._seed, self._timing.slowness)
        order.sort(key=lambda test: (test not in self._first, test in candidates.serial))
        known = {*candidates.tests, *candidates.record.tests}
        self.traits = {test: traits[test] for test in order if test in known}
        self._groups = shards.groups(listing.tests, listing.fixtures)
        self._places = {test: place for place, test in enumerate(listing.tests)}

    def _plan(self, candidates: Candidates) -> list[str]:
        timing, results = self._timing, candidates.record.tests
        if not timing.tests or self._seconds >= timing.seconds:
            return self._take(self.traits, math.inf, candidates.tests)
        share = min(1, len(self.traits) / timing.tests)  # the variants of a suite share its time
        untried = [test for test in self.traits if test not in results or not results[test].attempts]
        return self._take(untried, share * (self._seconds - timing.listing), candidates.tests)

    def _cost(self, tests: Iterable[str]) -> float:
        return self._timing.pace * sum(map(self._timing.slowness, tests))

    def _take(self, wanted: Iterable[str], seconds: float, due: Sequence[str]) -> list[str]:
        """Take the tests that fit in the time, at least one, and all that have failed elsewhere."""
        members = defaultdict(list)
        for test in due:
            members[self._groups.get(test, test)].append(test)
        small = {group for group, tests in members.items() if self._cost(tests) <= SMALL_GROUP * self._seconds}
        may_run, taken = set(due), dict[str, None]()
        for test in wanted:
            if test in taken or test not in may_run:
                continue
            group = self._groups.get(test, test)
            tests = members[group] if group in small else [test]
            if self._cost(tests) <= seconds or not taken or test in self._first:
                seconds -= self._cost(tests)
                taken.update(dict.fromkeys(tests))
        return list(taken)

    def _arranged(self, tests: list[str], due: Sequence[str]) -> list[str]:
        """In steps of growing size, so that the end of the time costs the least valuable tests.

        Within a step, tests that share a fixture stay together and in their order. A whole group is never parted.
        """
        parted = {self._groups.get(test) for test in set(due).difference(tests)}
        runs = defaultdict(list)
        for at, test in enumerate(tests):
            group = self._groups.get(test, test)
            step = (at // FIRST_STEP).bit_length() if group in parted else None
            runs[step, group].append(test)
        return [test for run in runs.values() for test in sorted(run, key=self._places.__getitem__)]

    def _relatives(self, failed: Iterable[coverage.Traits], spare: dict[str, coverage.Traits]) -> list[str]:
        new = {each.subject: each for each in reversed(list(failed)) if each.subject not in self._followed}
        self._followed.update(new)
        quickest_first = {test: spare[test] for test in sorted(spare, key=self._timing.slowness)} if new else {}
        found = [coverage.relatives(each, quickest_first) for each in new.values()]
        # In turns, so that each failure has some when the time is up.
        return list(filter(None, itertools.chain.from_iterable(itertools.zip_longest(*found))))


def _outside_failed_groups(candidates: Candidates) -> Candidates:
    """More tests of a group whose fixture may have failed would count that failure again."""
    groups = shards.groups(candidates.listing.tests, candidates.listing.fixtures)
    failed = [test for test, result in candidates.record.tests.items() if result.needs_replay and test in groups]
    closed = shards.with_groups(failed, groups)
    return candidates._replace(tests=[test for test in candidates.tests if test not in closed])


def _interrupted(candidates: Candidates) -> list[str]:
    """What it takes to settle the failures of an earlier run: those, and the tests that ran with them."""
    results, forgotten = candidates.record.tests, set(candidates.record.forgotten)
    return [test for test in candidates.tests if test in forgotten or (test in results and results[test].attempts)]


def _has_run_any(record: SuiteResult) -> bool:
    idle = (Outcome.SKIPPED, Outcome.NOT_RUN)
    return any(test != EXIT and result.outcome not in idle for test, result in record.tests.items())
