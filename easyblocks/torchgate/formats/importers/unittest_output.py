"""Reads what unittest prints, and xmlrunner in its place."""

from __future__ import annotations

import re
import sys
from collections import Counter, deque

from torchgate.formats.importers.builder import MAY_HAVE_STOPPED, NO_BEGINNING, Builder, check_limit, numbered
from torchgate.model.results import Outcome, Result, SuiteResult

COUNTS = {
    "failures": Outcome.FAILED,
    "unexpected successes": Outcome.FAILED,
    "errors": Outcome.ERROR,
    "skipped": Outcome.SKIPPED,
    "expected failures": Outcome.XFAILED,
}
ENDINGS = {
    "ok": Outcome.PASSED,
    "skipped": Outcome.SKIPPED,
    "skip": Outcome.SKIPPED,
    "expected failure": Outcome.XFAILED,
}
HEAVY_RULE, LIGHT_RULE = "=" * 70, "-" * 70
# From Python 3.11 on, the method is repeated after its class. Before, the class is the last name in parentheses.
_TESTS = (re.compile(r"(.{1,500}?) \(([\w.<>]+)\.\1\)(?= |$)"), re.compile(r"(.{1,500}) \((\w[\w.<>]*)\)(?= |$)"))
_START = re.compile(r" {0,2}(?=test)(?!\S*\.py::)(.*?\))(?: \.\.\.|$)")
_MARKS = re.compile(r"[.sxuFE]+(?![A-Za-z])|[.sxuFE]*\.")
# Also a test that has no result before the next one starts.
_FAILURE_SHOWN = re.compile(r"^[.sxFE]*(?:\.[FE]|[FE]\.)[.sxFE]*$|\) \.\.\. (?:FAIL$|ERROR$|test\w* \()")
_ENDING = re.compile(r"(ok|skipped|skip|expected failure)(?:$|:? ['\"(]|: )")
_HEADER = re.compile(r"(FAIL|ERROR|UNEXPECTED SUCCESS)(?: \[[0-9.]+s\])?: (.*)")
_RAN = re.compile(r"Ran ([0-9]{1,9}) tests? in [0-9.]+s")
_SUMMARY = re.compile(r"(?:OK|FAILED(?= )|NO TESTS RAN)(?: \((.*)\))?$")


class UnittestOutput:
    """One run, from its first line to its summary. The summary has the counts; the rest only names some of them."""

    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self.clear()

    def clear(self) -> None:
        self._tests: dict[tuple[str, str], Result] = {}  # by module with class, and method
        self._started: set[tuple[str, str]] = set()
        self._headers: Counter[Outcome] = Counter()
        self._running: tuple[str, str] | None = None
        self._failing: tuple[tuple[str, str], Outcome] | None = None
        self._traceback: deque[str] = deque(maxlen=200)
        self._after_rule = False
        self._ran: int | None = None
        self._counts = self._header = ""
        self._repeats: Counter[str] = Counter()  # of each heading of a failure
        self._marks = ""  # the last few of its progress
        self._shown = 0  # at most so many tests have shown their progress
        self._in_marks = False  # the last line was only progress
        self._summary_due = False  # progress has ended, and its summary is due
        self._shown_failure = False
        self._went_on = False  # a test has passed since the last failure

    def take(self, line: str) -> bool:
        """Returns whether that was the summary."""
        if self._ran is not None and line:
            if summary := _SUMMARY.match(line):
                self._counts = summary[1] or ""
                return True
            self._ran = None
        if line.startswith("Ran ") and (ran := _RAN.match(line)):
            self._end_traceback()
            self._ran = int(ran[1])
        elif self._after_rule and (header := _HEADER.match(line)) and (test := _identity(header[2])):
            self._end_traceback()
            self._failing, self._header = (test, Outcome.ERROR if header[1] == "ERROR" else Outcome.FAILED), line
        elif self._failing:
            if line not in (HEAVY_RULE, LIGHT_RULE):
                self._traceback.append(line[:1000])
        else:
            self._progress(line)
        self._after_rule = line == HEAVY_RULE
        return False

    def _progress(self, line: str) -> None:
        if line in (HEAVY_RULE, LIGHT_RULE):
            self._summary_due |= self._in_marks
        elif line.strip("=-"):
            self._in_marks = bool(_MARKS.fullmatch(line))
            self._shown_failure |= bool(_FAILURE_SHOWN.search(line[:2000]))
            self._summary_due |= bool(re.match(r"[.sxuFE]+(\^C)?Traceback \(", line))
        if (start := _START.match(line[:2000])) and (test := _identity(start[1])):
            self._running = test
            self._started.add(test)
        last = line.rpartition(" ... ")[2]
        ending = _ENDING.match(last)
        if ending or re.match(r"(FAIL|ERROR|unexpected success)\b", last):
            self._marks, self._shown = self._marks[-1:] + ("." if ending else "F"), self._shown + 1
        elif marks := _MARKS.match(line):
            self._marks, self._shown = self._marks[-1:] + marks[0], self._shown + len(marks[0])
        self._went_on = (self._went_on or bool(re.search("[uFE][.sx]", self._marks))) and self._marks[-1] in ".sx"
        if self._running and ending:
            self._tests.setdefault(self._running, _PLAIN[ENDINGS[ending[1]]])
            self._running = None
            check_limit(len(self._tests))

    def _end_traceback(self) -> None:
        if self._failing:
            test, outcome = self._failing
            self._headers[outcome] += 1
            if self._header.endswith((f"{test[0]})", f".{test[1]})")) and not any(
                "tearDown" in line for line in self._traceback
            ):
                self._repeats[self._header] += 1  # neither a subtest nor a phase, so another test of that name
                test = test[0], numbered(test[1], self._repeats[self._header])
            if test not in self._tests or not self._tests[test].outcome.counts:  # further subtests or phases
                self._tests[test] = self._builder.result(outcome, "\n".join(self._traceback).strip())
            check_limit(len(self._tests))
        self._failing = None
        self._traceback.clear()

    def check(self, suite: SuiteResult, begun: bool) -> None:
        """For a run without run_test.py around it. unittest has no heading, and does not say that it stopped early."""
        failures = sum(map(int, re.findall(r"(?<!expected )(?:failures|errors)=([0-9]{1,9})", self._counts)))
        failing = [test for test, result in self._tests.items() if result.outcome.counts]
        unmarked = len(failing) - sum(self._repeats.values())  # before Python 3.11, a failing subtest leaves no mark
        if not begun and self._shown < max(1, (self._ran or 0) - max(0, unmarked)):
            self._builder.interrupt(NO_BEGINNING)
        if len(self._started) > (self._ran or 0) or (self._shown_failure and not failures):
            self._builder.interrupt("a run of unittest ended without a summary, and another one followed")
        tests = sum(not method.startswith("tearDown") for _, method in failing)
        if (failures or "unexpected" in self._counts) and tests < 2 and not self._went_on:
            self._builder.mark_broken(suite, MAY_HAVE_STOPPED)

    def conclude(self, suite: SuiteResult) -> None:
        """After the summary."""
        counts: Counter[Outcome] = Counter()
        for word, count in re.findall(r"([a-z][a-z ]{0,30})=([0-9]{1,9})", self._counts):
            counts[COUNTS.get(word, Outcome.PASSED)] += int(count)
        named = Counter(result.outcome for result in self._tests.values())
        unnamed = counts - (named | self._headers)
        fixtures = [f"{cls}.{method}" for cls, method in self._tests if method.startswith(("setUp", "tearDown"))]
        unnamed[Outcome.PASSED] = (self._ran or 0) - len(self._tests) + len(fixtures) - sum(unnamed.values())
        suite.unnamed += unnamed
        if blocking := [name for name in fixtures if ".setUp" in name]:
            self._builder.mark_inexact(f"{suite.label}: unittest does not count the tests that {blocking[0]} blocked")
        if unloaded := [method for cls, method in self._tests if cls.endswith("loader._FailedTest")]:
            self._builder.mark_broken(suite, f"unittest cannot load the tests of {unloaded[0]}.")
        self._enter(suite)

    def abandon(self, suite: SuiteResult) -> None:
        """The run will have no summary."""
        self._end_traceback()
        self._builder.mark_broken(suite, "Its output ends without a summary.")
        self._enter(suite)

    def forget_running(self) -> None:
        """run_test.py has reported the running test's outcome itself."""
        self._running = None

    @property
    def is_running(self) -> bool:
        in_progress = self._running or self._in_marks or self._summary_due
        return bool(self._tests or self._failing or in_progress or self._ran is not None)

    def _enter(self, suite: SuiteResult) -> None:
        seen: Counter[str] = Counter()
        for (cls, method), result in sorted(self._tests.items()):
            name = self._builder.name(suite, f"{cls.rpartition('.')[2]}.{method}")
            seen[name] += 1
            self._builder.add(suite, numbered(name, seen[name]), result)
        self.clear()


_PLAIN = {outcome: Result(outcome, attempts=1) for outcome in ENDINGS.values()}


def _identity(text: str) -> tuple[str, str] | None:
    match = _TESTS[0].match(text[:2000]) or _TESTS[1].match(text[:2000])
    return (sys.intern(match[2]), match[1]) if match else None
