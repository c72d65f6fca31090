"""Builds Results from what an importer finds, within limits of size."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from pathlib import Path

from torchgate.model import causes, retries
from torchgate.model.results import Outcome, Result, Results, State, Status, SuiteResult
from torchgate.util.errors import UsageError
from torchgate.worker.messages import shorten

MESSAGE_ROOM = 32 << 20  # characters in all; after that a failure keeps one line
MOST_TESTS = 1_000_000  # PyTorch has about a quarter of that
MOST_SUITES = 20_000
NO_BEGINNING = "the beginning of the log is missing"
MAY_HAVE_STOPPED = "Its only failure is its last test, so it may have stopped at its first failure."
_ADDRESS = re.compile(r"0x[0-9a-f]{7,}")


class Builder:
    def __init__(self) -> None:
        self.results = Results(state=State.ENDED)
        self.folders: dict[str, dict[Path, int]] = defaultdict(dict)  # of XML, numbered for each suite
        self._names = self._text = 0
        self._given: dict[tuple[str, str], str] = {}  # by suite and test
        self._taken: set[tuple[str, str]] = set()
        self._numbers: Counter[tuple[str, str]] = Counter()

    def suite(self, name: str, variant: str | None = None) -> SuiteResult:
        suites = self.results.suites
        if (name, variant) not in suites:
            suites[name, variant] = SuiteResult(name, variant, Status.RAN, "")
            check_limit(len(suites), MOST_SUITES, "suites")
        return suites[name, variant]

    def name(self, suite: SuiteResult, test: str) -> str:
        """As in torchgate's own runs. Names that differ only in an address, or in :: for a dot, are numbered."""
        name = _ADDRESS.sub("0x...", test.replace("::", "."))
        if "0x..." not in name and "." not in name.partition("[")[2]:
            return name
        if (suite.label, test) not in self._given:
            self._numbers[suite.label, name] += 1
            while (suite.label, given := numbered(name, self._numbers[suite.label, name])) in self._taken:
                self._numbers[suite.label, name] += 1  # a test's own name may end like a number of ours
            self._given[suite.label, test] = given
            self._taken.add((suite.label, given))
        return self._given[suite.label, test]

    def result(self, outcome: Outcome, message: str = "", seconds: float = 0) -> Result:
        message = shorten(message)
        self._text += len(message)
        return Result(outcome, seconds, message if self._text < MESSAGE_ROOM else causes.headline(message), 1)

    def put(self, suite: SuiteResult, test: str, result: Result) -> None:
        self._names += test not in suite.tests
        check_limit(self._names)
        suite.tests[test] = result

    def add(self, suite: SuiteResult, test: str, result: Result) -> None:
        """A test counts once. A pass makes an earlier failure flaky, and anything beats a skip."""
        old = suite.tests.get(test)
        if old and old.attempts and old.has_failed and not result.outcome.counts:
            result = retries.after(old, result) if old.outcome.counts else old
        elif old and old.attempts and result.outcome is Outcome.SKIPPED:
            result = old
        self.put(suite, test, result)

    def mark_inexact(self, why: str) -> None:
        if why not in self.results.inexact[-20:]:
            self.results.inexact.append(why)

    def mark_broken(self, suite: SuiteResult, why: str) -> None:
        if suite.status is not Status.BROKEN:
            suite.status, suite.reason = Status.BROKEN, why
            self.mark_inexact(f"{suite.label} cannot be counted: {why.splitlines()[0]}")

    def interrupt(self, why: str) -> None:
        self.results.end(self.results.interrupted or why)
        self.mark_inexact(why)


def numbered(name: str, number: int) -> str:
    return f"{name}#{number}" if number > 1 else name


def check_limit(count: int, limit: int = MOST_TESTS, noun: str = "tests") -> None:
    if count > limit:
        raise UsageError(f"it has more than the limit of {limit:,} {noun}")
