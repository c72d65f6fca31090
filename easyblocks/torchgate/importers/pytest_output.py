"""Reads what pytest prints, and what run_test.py says of its retries.

Several suites may print at once, so a failure is taken only from lines that pytest writes whole.
"""

from __future__ import annotations

import re
from collections import Counter
from typing import Callable

from torchgate.importers.ledger import Ledger, stable
from torchgate.results import Outcome, Result, SuiteResult

UNSEEN = Result(Outcome.PASSED)  # listed, and not among the failures
ENDINGS = {"PASSED": Outcome.PASSED, "XPASS": Outcome.PASSED, "SKIPPED": Outcome.SKIPPED, "XFAIL": Outcome.XFAILED}
COUNTS = {
    "passed": Outcome.PASSED,
    "xpassed": Outcome.PASSED,
    "skipped": Outcome.SKIPPED,
    "xfailed": Outcome.XFAILED,
    "failed": Outcome.FAILED,
    "error": Outcome.ERROR,
    "errors": Outcome.ERROR,
}
_FILE = r"([\w./-]{1,300})\.py"
_TEST = r"(?:::([^ \[]+(?:\[.{0,2000}?\](?= |$))?))"
_PROGRESS = re.compile(rf"{_FILE}{_TEST}(?: <- \S+)? ?")
_ENDING = re.compile(r"(PASSED|XPASS|SKIPPED|XFAIL|RERUN)\b")
_FAILURE = re.compile(
    rf"(?:[\[(].{{0,500}}?[\])] )?(FAILED|ERROR|SUBFAIL(?:ED)?)(?:\S*| \[[0-9.]+s\]) {_FILE}{_TEST}?(?: - (.*))?$"
)
_ITEMS = re.compile(r"Running [0-9]+ items in this shard: ")
_RETRIED = re.compile(r"The following tests failed (consistently|and then succeeded)[^\[]*\[")
_SUMMARY = re.compile(r"(?:=+ )?((?:[0-9]{1,9} [a-z ]{1,20}(?:, |(?= in ))){1,20}|no tests ran) in [0-9.]+ ?s")


class PytestOutput:
    def __init__(self, ledger: Ledger, suite_of: Callable[[str | None], SuiteResult]) -> None:
        self._ledger, self._suite_of = ledger, suite_of
        self.unfinished = 0  # sessions
        self.retried: set[str] = set()  # suites whose failures run_test.py has gone past
        self.stopped: set[str] = set()  # suites that pytest left at a failure
        self._lists_its_tests = False
        self._running: tuple[SuiteResult, str] | None = None
        self._named: Counter[Outcome] = Counter()  # since the last summary

    def take(self, line: str) -> bool:
        """Returns whether that was a summary."""
        if ".py" in line:
            self._about_tests(line)
        elif line.endswith("=") and " test session starts " in line:
            self.unfinished += 1
        elif line.startswith("Got exit code ") and not re.match(r"Got exit code [0-5]$", line):
            self.session_died()
        elif line.startswith("!!!") and " stopping after " in line and not self._lists_its_tests:
            self.stopped.add(self._suite_of(None).name)
        elif self._running and (ending := _ENDING.match(line)):
            self._ended(ending[1])
        elif " in " in line and (summary := _SUMMARY.match(line)):
            self._conclude(summary[1])
            return True
        return False

    def session_died(self) -> None:
        self.unfinished = max(0, self.unfinished - 1)

    def _about_tests(self, line: str) -> None:
        if progress := _PROGRESS.match(line):
            self._running = self._test(progress[1], progress[2])
            if ending := _ENDING.match(line, progress.end()):
                self._ended(ending[1])
        elif failure := _FAILURE.match(line):
            self._failed(*failure.groups())
        elif items := _ITEMS.match(line):
            self._lists_its_tests = True
            for suite, test in self._tests(re.split(rf", (?={_FILE.replace('(', '(?:')}::)", line[items.end() :])):
                self._ledger.put(suite, test, suite.tests.get(test, UNSEEN))
        elif retried := _RETRIED.match(line):
            for suite, test in self._tests(re.split(r"['\"], ['\"]", line[retried.end() + 1 : -2])):
                self._after_retries(suite, test, retried[1] == "consistently")

    def _tests(self, nodes: list[str]) -> list[tuple[SuiteResult, str]]:
        return [self._test(file, test) for file, _, test in (node.partition(".py::") for node in nodes) if test]

    def _test(self, file: str, test: str) -> tuple[SuiteResult, str]:
        return self._suite_of(file.removeprefix("test/")), stable(test.replace("::", "."))

    def _ended(self, word: str) -> None:
        assert self._running
        suite, test = self._running
        self._running = None
        if word != "RERUN":
            self._named[ENDINGS[word]] += 1
            self._ledger.add(suite, test, self._ledger.result(ENDINGS[word]))
        elif test not in suite.tests or not suite.tests[test].outcome.counts:
            self._ledger.put(suite, test, self._ledger.result(Outcome.FLAKY, "pytest ran it again"))

    def _failed(self, word: str, file: str, test: str | None, message: str | None) -> None:
        outcome = Outcome.ERROR if word == "ERROR" else Outcome.FAILED
        self._named[outcome] += 1
        if test is None:
            self._ledger.break_off(self._test(file, "")[0], f"pytest cannot collect its tests. {message or ''}")
            return
        suite, name = self._test(file, test)
        if word.startswith("SUB") and name not in suite.tests:  # pytest counts the test around it as a pass
            self._named[Outcome.PASSED] += 1
        self._ledger.put(suite, name, self._ledger.result(outcome, message or ""))

    def _after_retries(self, suite: SuiteResult, test: str, failed: bool) -> None:
        self.retried.add(suite.name)
        old = suite.tests.get(test, UNSEEN)
        if not failed:
            self._ledger.put(suite, test, old._replace(outcome=Outcome.FLAKY, attempts=2))
        elif old.outcome is Outcome.FLAKY:  # by a PASSED that another suite printed
            self._ledger.put(suite, test, old._replace(outcome=Outcome.FAILED))
        elif not old.outcome.counts:
            self._ledger.put(suite, test, self._ledger.result(Outcome.CRASHED, "It ended its process each time."))

    def _conclude(self, summary: str) -> None:
        self.unfinished = max(0, self.unfinished - 1)
        counts: Counter[Outcome] = Counter()
        for count, word in re.findall(r"([0-9]+) ([a-z]+)", summary):
            if word in COUNTS and (COUNTS[word].counts or not self._lists_its_tests):
                counts[COUNTS[word]] += int(count)
        if unnamed := counts - self._named:
            self._suite_of(None).unnamed += unnamed
        self._named = self._named - counts if self.unfinished else Counter()
