"""What is known of tests under faults, and what is left to try. The driver and all workers share it on disk."""

import json
import re
import time
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

SOUND, CONTROL = "-sound", "-control"  # two runs without a fault: before the trials, and after a failure
AGAIN = "-again"  # after a fault's name: the retry of its failures
FAILURES = ("failed", "error", "crashed", "timeout")


class Answer(NamedTuple):
    outcome: str
    seconds: float
    reached: list  # the faults that could spoil one of its calls


class Selection(NamedTuple):
    name: str
    suites: dict  # for each, the tests' names, their places in the listing from 0 to 1, or a pattern
    faults: list
    enough: int  # failures, after which a fault is tried no further
    bound: float  # seconds for one fault in one suite
    is_screened: bool = True  # whether a sound run tells first which tests reach which faults
    hints: tuple = ()  # where none does, tests with more of these in their names go first


class Ledger:
    def __init__(self, folder):
        self.folder, self._offset, self._members = Path(folder), 0, {}
        self.answers = defaultdict(dict)  # (fault, suite): {test: answer}
        self._failed = defaultdict(set)  # fault: {(suite, test)}
        (self.folder / "listings").mkdir(parents=True, exist_ok=True)
        (self.folder / "answers.jsonl").touch()
        self.read()

    def read(self):
        with open(self.folder / "answers.jsonl", "rb") as file:
            file.seek(self._offset)
            lines = [line for line in file if line.endswith(b"\n")]
        self._offset += sum(map(len, lines))
        for fault, suite, test, *fields in map(json.loads, lines):
            self.answers[fault, suite][test] = answer = Answer(*fields)
            if answer.outcome in FAILURES and fault in answer.reached:
                self._failed[fault].add((suite, test))

    def write(self, fault, suite, test, answer):
        with open(self.folder / "answers.jsonl", "ab", buffering=0) as file:
            file.write(json.dumps([fault, suite, test, *answer]).encode() + b"\n")
        self.read()

    def listing(self, suite):
        return self.folder / "listings" / quote(suite, safe="")

    def tests(self, selection, suite):
        """In the order of the listing."""
        if suite not in selection.suites or not self.listing(suite).exists():
            return {}
        if (selection.name, suite) not in self._members:
            names, wanted = json.loads(self.listing(suite).read_text()), selection.suites[suite]
            if isinstance(wanted, str):
                wanted = filter(re.compile(wanted).search, names)
            chosen = {each if isinstance(each, str) else names[int(each * len(names))] for each in wanted if names}
            self._members[selection.name, suite] = dict.fromkeys(name for name in names if name in chosen)
        return self._members[selection.name, suite]

    def failures(self, fault, selection=None, unchecked=False):
        """The tests that reached the fault and failed, failed in a retry, and did not fail in one without the fault."""

        def holds(run, suite, test, fails):
            answer = self.answers[run, suite].get(test)
            return (answer.outcome in FAILURES) == fails if answer else unchecked

        return [
            (suite, test)
            for suite, test in sorted(self._failed[fault])
            if holds(fault + AGAIN, suite, test, True) and holds(CONTROL, suite, test, False)
            if not selection or test in self.tests(selection, suite)
        ]

    def failed_in(self, suite, fault=None):
        faults = [fault] if fault else self._failed
        return {test for each in faults for where, test in self._failed[each] if where == suite}

    def untried(self, fault, selection, suite):
        tests = [test for test in self.tests(selection, suite) if test not in self.answers[fault, suite]]
        if fault == SOUND or not selection.is_screened:
            return sorted(tests, key=lambda test: -sum(hint in test for hint in selection.hints))
        sound = self.answers[SOUND, suite]
        passed = (test for test in tests if test in sound and sound[test].outcome not in FAILURES)
        return sorted((test for test in passed if fault in sound[test].reached), key=lambda test: sound[test].seconds)

    def todo(self, fault, selections, suite):
        """Yields tests to run, and looks at the answers that come in meanwhile."""
        if fault == CONTROL or fault.endswith(AGAIN):
            failed = self.failed_in(suite, None if fault == CONTROL else fault.removesuffix(AGAIN))
            yield from sorted(failed - self.answers[fault, suite].keys())
            return
        given = set()
        for selection in selections:
            if selection.is_screened if fault == SOUND else fault in selection.faults:
                for test in self._within_limits(fault, selection, suite):
                    if test not in given:
                        given.add(test)
                        yield test

    def _within_limits(self, fault, selection, suite):
        tests, answers = self.tests(selection, suite), self.answers[fault, suite]
        end = time.monotonic() + selection.bound - sum(answers[test].seconds for test in answers if test in tests)
        for test in self.untried(fault, selection, suite):
            is_noticed = len(self.failures(fault, selection, unchecked=True)) >= selection.enough
            if fault != SOUND and (is_noticed or time.monotonic() > end):
                return
            yield test

    def next_job(self, selections, suite):
        """The fault that has tests to run, if any."""
        self.read()
        faults = dict.fromkeys(fault for each in selections for fault in each.faults)
        runs = [SOUND, *(fault + end for fault in faults for end in ("", AGAIN)), CONTROL]
        return next((run for run in runs if any(self.todo(run, selections, suite))), None)
