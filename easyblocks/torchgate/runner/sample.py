"""Under a budget: chooses each suite's tests once they are listed, follows failures, and watches the clock.

Where a suite's timings are known, the sample follows from them, and the clock only cuts it short on a slow machine.
Where they are not, the clock says how far down the order the suite gets.
"""

from __future__ import annotations

import contextlib
import itertools
import math
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from torchgate.model import coverage
from torchgate.model.results import EXIT, Outcome, Result, SuiteResult
from torchgate.runner import shards
from torchgate.runner.model import Launch, Suite
from torchgate.runner.time_limit import TimeLimit
from torchgate.worker.protocol import Listed

MARGIN = 1.1  # on the time that other suites are expected to need
FIRST_STEP = 16  # tests
FOLLOWING = 0.05  # of the whole budget, at most, for one round of relatives


@dataclass
class Budget:
    """What all suites share. Apart from the end, times are in seconds of one core."""

    end: float  # on the monotonic clock; no test starts later
    cores: int
    seed: int
    quotas: dict[str, float]  # of the suites that have not begun
    required: Mapping[str, Collection[str]]  # tests, by their suites
    suspects: dict[str, coverage.Traits] = field(default_factory=dict)  # operators that have failed in any suite
    running: set[Sample] = field(default_factory=set)
    cut_off: list[tuple[SuiteResult, str | None, float]] = field(default_factory=list)  # with the seconds so far

    def __post_init__(self) -> None:
        self.whole, self.waiting = self.left, sum(self.quotas.values())

    @property
    def left(self) -> float:
        return (self.end - time.monotonic()) * self.cores

    def begin(self, sample: Sample, suite: str) -> None:
        self.running.add(sample)
        self.quotas.pop(suite, None)
        self.waiting = sum(self.quotas.values())

    @property
    def promised(self) -> float:
        return self.waiting + sum(max(0, each.quota - each.time.spent) for each in self.running)


class Sample:
    """Of one suite, or of one variant."""

    def __init__(self, budget: Budget, suite: Suite, launch: Launch, record: SuiteResult, time: TimeLimit) -> None:
        self.quota, self.time = suite.seconds, time
        self.required = {*budget.required.get(suite.name, ()), *record.required}
        self.listing_seconds = 0.0
        self._budget, self._suite, self._launch, self._record = budget, suite, launch, record
        self._timing = suite.timing
        self._takes_slack = self._is_timed = bool(self._timing.tests)
        self._traits: dict[str, coverage.Traits] = {}
        self._spare: dict[str, coverage.Traits] = {}  # the tests that have not been chosen, in order
        self._groups: Mapping[str, str] = {}
        self._followed: set[str] = set()  # subjects
        self._has_looked_further = False

    def begin(self) -> bool:
        """Returns whether there is the time for it."""
        self._budget.begin(self, self._suite.name)
        return bool(self.required) or time.monotonic() + self._timing.listing + self._timing.pace < self._budget.end

    def close(self) -> None:
        self._budget.running.discard(self)

    def choose(self, listing: Listed, tests: Sequence[str], last: Collection[str]) -> list[str]:
        """From the tests that have no result yet, in the order in which they are to run."""
        self._groups, self.listing_seconds = shards.groups(listing.tests, listing.fixtures), self.time.spent
        due = [test for test in tests if test not in self._record.tests or not self._record.tests[test].attempts]
        if self._launch.command.tests:  # their runner takes them all at once
            return due
        source = ""
        with contextlib.suppress(OSError):
            source = Path(self._launch.command.cwd, self._launch.command.script).read_text(errors="replace")
        functions = coverage.functions_in(source)
        self._traits = {test: coverage.traits(test, functions) for test in tests}
        is_free = not self._suite.in_order
        ordered = coverage.order(self._traits, self._budget.seed, self._timing.slowness) if is_free else tests
        wanted = set(due) - self.required
        self._spare = {test: self._traits[test] for test in sorted(ordered, key=last.__contains__) if test in wanted}
        # The variants of a suite share its quota.
        seconds = (self.quota - self._timing.listing) * min(1, len(tests) / (self._timing.tests or 1))
        takes_all = not self._is_timed or self.quota >= self._timing.seconds
        required = [test for test in due if test in self.required]
        return [*required, *self._take(self._spare, math.inf if takes_all else seconds - self._cost(required))]

    def _cost(self, tests: Iterable[str]) -> float:
        return self._timing.pace * sum(map(self._timing.slowness, tests))

    def _take(self, candidates: Iterable[str], seconds: float) -> list[str]:
        """Those that fit, and at least one. In steps of growing size, within which those of a fixture stay together."""
        taken: list[str] = []
        for test in list(candidates):
            if (cost := self._cost([test])) <= seconds or not taken:
                seconds -= cost
                taken.append(test)
                del self._spare[test]
            elif self._suite.in_order:
                break
        places: dict[tuple[int, str], list[str]] = {}
        for at, test in enumerate(taken):
            places.setdefault(((at // FIRST_STEP).bit_length(), self._groups.get(test, test)), []).append(test)
        return list(itertools.chain.from_iterable(places.values()))

    def admits(self, test: str) -> bool:
        """Whether there is the time to start it."""
        budget, spent = self._budget, self.time.spent
        if test in self.required or test not in self._traits:
            return True
        if time.monotonic() + self._cost([test]) > budget.end:
            return False
        left, promised = budget.left, MARGIN * budget.promised
        if (self._takes_slack or not budget.quotas) and left > promised:
            return True
        return spent < max(self.quota * min(1, left / (promised or 1)), 1.5 * self.listing_seconds)

    def give_back(self, tests: Iterable[str]) -> list[str]:
        """Returns those that leave the sample."""
        results = self._record.tests
        leaving = [test for test in tests if not results[test].attempts and test not in self.required]
        self._spare = {test: self._traits[test] for test in leaving if test in self._traits} | self._spare
        return leaving

    def follow(self, confirmed: Iterable[str]) -> list[str]:
        """The relatives of failures that a retry has confirmed; or more of any, if all so far were skipped."""
        failed = [self._traits[test] for test in confirmed if test in self._traits]
        self._budget.suspects.update({each.operator: each._replace(cls="?") for each in failed if each.operator})
        found: list[list[str]] = []
        spare: dict[str, coverage.Traits] = {}  # the slow ones last; they lead the others, since they did not fit
        for each in [*failed, *self._budget.suspects.values()]:
            if each.subject not in self._followed and self._budget.left > 0:
                self._followed.add(each.subject)
                spare = spare or {test: self._spare[test] for test in sorted(self._spare, key=self._timing.slowness)}
                found.append(coverage.relatives(each, spare))
        # In turns, so that each failure has some when the time is up.
        tests = dict.fromkeys(filter(None, itertools.chain.from_iterable(itertools.zip_longest(*found))))
        if tests:
            self._extend(min(FOLLOWING * self._budget.whole, 2 * self._cost(tests) or math.inf))
            return self._take(tests, math.inf)
        if self._has_looked_further or any(map(_ran, self._record.tests.items())):
            return []
        self._has_looked_further = True
        self._extend(seconds := self.quota)
        return self._take(itertools.islice(self._spare, FIRST_STEP), seconds)

    def _extend(self, seconds: float) -> None:
        self.quota = max(self.quota, self.time.spent) + seconds

    def rest(self) -> list[str]:
        """Without timings, a suite goes on when all others have had their turn."""
        if self._takes_slack or self._budget.left <= 0:
            return []
        self._takes_slack = True
        return self._take(self._spare, math.inf)


def _ran(item: tuple[str, Result]) -> bool:
    return item[0] != EXIT and item[1].outcome not in (Outcome.SKIPPED, Outcome.NOT_RUN)
