"""Reads what unittest prints, and xmlrunner in its place."""

from __future__ import annotations

import re
import sys
from collections import Counter, deque

from torchgate.importers.ledger import Ledger, stable, within
from torchgate.results import Outcome, Result, SuiteResult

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
_TEST = r"(.{1,500}?) \(([\w.]{1,1000})"
_START = re.compile(rf" {{0,2}}(?=test)(?!\S*\.py::){_TEST}(?:[^\w. )][^)]{{0,500}})?\)(?: \.\.\.|$)")
_ENDING = re.compile(r"(ok|skipped|skip|expected failure)(?:$|:? ['\"(]|: )")
_HEADER = re.compile(rf"(FAIL|ERROR|UNEXPECTED SUCCESS)(?: \[[0-9.]+s\])?: {_TEST}")
_RAN = re.compile(r"Ran ([0-9]{1,9}) tests? in [0-9.]+s")
_SUMMARY = re.compile(r"(?:OK|FAILED|NO TESTS RAN)(?: \((.*)\))?$")


class UnittestOutput:
    """One run, from its first line to its summary. The summary has the counts; the rest only names some of them."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._clear()

    def _clear(self) -> None:
        self._tests: dict[tuple[str, str], Result] = {}  # by module with class, and method
        self._headers: Counter[Outcome] = Counter()
        self._running: tuple[str, str] | None = None
        self._failing: tuple[tuple[str, str], Outcome] | None = None
        self._traceback: deque[str] = deque(maxlen=200)
        self._after_rule = False
        self._ran: int | None = None
        self._counts = ""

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
        elif self._after_rule and (header := _HEADER.match(line)):
            self._end_traceback()
            self._failing = _identity(header[2], header[3]), Outcome.ERROR if header[1] == "ERROR" else Outcome.FAILED
        elif self._failing:
            if line not in (HEAVY_RULE, LIGHT_RULE):
                self._traceback.append(line[:1000])
        else:
            self._progress(line)
        self._after_rule = line == HEAVY_RULE
        return False

    def _progress(self, line: str) -> None:
        if start := _START.match(line[:2000]):
            self._running = _identity(start[1], start[2])
        if self._running and (ending := _ENDING.match(line.rpartition(" ... ")[2])):
            self._tests.setdefault(self._running, _PLAIN[ENDINGS[ending[1]]])
            self._running = None
            within(len(self._tests))

    def _end_traceback(self) -> None:
        if self._failing:
            test, outcome = self._failing
            self._headers[outcome] += 1
            if test not in self._tests or not self._tests[test].outcome.counts:  # further subtests or phases
                self._tests[test] = self._ledger.result(outcome, "\n".join(self._traceback).strip())
            within(len(self._tests))
        self._failing = None
        self._traceback.clear()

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
            self._ledger.doubt(f"{suite.label}: unittest does not count the tests that {blocking[0]} blocked")
        self._enter(suite)

    def abandon(self, suite: SuiteResult) -> None:
        """The run will have no summary."""
        self._end_traceback()
        self._ledger.break_off(suite, "Its output ends without a summary.")
        self._enter(suite)

    def forget_running(self) -> None:
        """Somebody else has said what became of it."""
        self._running = None

    @property
    def under_way(self) -> bool:
        return bool(self._tests or self._failing or self._running)

    def _enter(self, suite: SuiteResult) -> None:
        seen: Counter[str] = Counter()
        for (cls, method), result in sorted(self._tests.items()):
            name = stable(f"{cls.rpartition('.')[2]}.{method}")
            seen[name] += 1
            self._ledger.add(suite, name if seen[name] == 1 else f"{name}#{seen[name]}", result)
        self._clear()


_PLAIN = {outcome: Result(outcome, attempts=1) for outcome in ENDINGS.values()}


def _identity(method: str, where: str) -> tuple[str, str]:
    """From Python 3.11 on, the method is repeated after its class."""
    first_word = re.split(r"\W", method, maxsplit=1)[0]
    module, _, rest = where.partition(".")
    return sys.intern(f"{module}.{(rest + '.').rpartition(f'.{first_word}.')[0] or rest}".rstrip(".")), method
