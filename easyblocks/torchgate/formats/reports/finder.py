"""The data behind the page's search and its counts, which page.js shows."""

from __future__ import annotations

import base64
import gzip
import json
from collections import defaultdict
from collections.abc import Iterable

from torchgate.formats.reports import commands, wording
from torchgate.model import causes, untested
from torchgate.model.results import LISTING, Outcome, Result, Results, Status, SuiteResult
from torchgate.model.untested import Name

GONE = "gone"  # in place of the outcome of a test that only the baseline has
SMOKE = "smoke check"  # in place of the suite of a smoke check
NO_RESULT = Result(Outcome.NOT_RUN)


class Finder:
    """A row holds indices into the texts, which many rows share. A list holds indices into the rows."""

    def __init__(self, results: Results, suites: list[SuiteResult]) -> None:
        self.failing = [outcome for outcome in Outcome if outcome.counts]
        if results.interrupted:
            self.failing.remove(Outcome.NOT_RUN)
        self._texts: dict[str, int] = defaultdict(lambda: len(self._texts))
        self._rows: list[tuple[object, ...]] = []
        self._places: dict[Name, int] = {}
        self._lists: list[dict[str, object]] = []
        self._unnamed = [(wording.printable(each.label), *item) for each in suites for item in each.unnamed.items()]
        for suite in suites:
            for test, result in suite.tests.items():
                rerun = commands.rerun(results, suite, test)
                self._add((suite.label, test), "test", result.outcome.value, _note(suite, test, result), result, rerun)
        self._own_tests = len(self._rows)
        for suite in suites:
            if suite.status is not Status.RAN or not suite.tests:
                details, rerun = Result(Outcome.NOT_RUN, message=suite.reason), commands.rerun(results, suite)
                self._add((suite.label, ""), "suite", suite.status.value, _why(suite), details, rerun)
        for check in results.smoke:
            self._add((SMOKE, check["name"]), SMOKE, check["state"], check["detail"])

    def add_list(self, title: str, names: Iterable[Name], cause: str = "") -> int:
        """Returns the number by which a link opens the list. A search finds its tests by the words of the cause."""
        places = []
        for name in names:
            if name not in self._places:
                noun, outcome = ("test", GONE) if name[1] else ("suite", "not run")
                self._add(name, noun, outcome, title)
            places.append(self._places[name])
        self._lists.append({"title": wording.printable(title), "rows": places, "cause": wording.printable(cause)})
        return len(self._lists) - 1

    def packed(self) -> str:
        """Base64 also keeps any text from ending the element that holds it."""
        data = {
            "texts": list(map(wording.printable_lines, self._texts)),
            "rows": self._rows,
            "ownTests": self._own_tests,
            "lists": self._lists,
            "unnamed": self._unnamed,
            "failing": self.failing,
        }
        return base64.b64encode(gzip.compress(json.dumps(data, separators=(",", ":")).encode(), 6, mtime=0)).decode()

    def _add(self, name: Name, noun: str, outcome: str, note: str, result: Result = NO_RESULT, rerun: str = "") -> None:
        label, test = name
        self._places[name] = len(self._rows)
        texts = (wording.printable(label), noun, outcome, note, result.message, result.node, rerun)
        shared = [self._texts[text] for text in texts]
        self._rows.append((wording.printable(test), round(result.seconds, 3), result.attempts, *shared))


def _note(suite: SuiteResult, test: str, result: Result) -> str:
    if result.has_failed:
        return causes.summary(test, result) + wording.on_reference(suite, test)
    return untested.first_line(result.message) if result.message else ""


def _why(suite: SuiteResult) -> str:
    if suite.status is Status.BROKEN:
        return wording.why_broken(suite) + wording.on_reference(suite, LISTING)
    return untested.first_line(suite.reason) if suite.reason else ""
