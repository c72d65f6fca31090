"""One self-contained page. The findings are plain HTML; the list of all tests is packed data that page.js shows."""

from __future__ import annotations

import base64
import gzip
import heapq
import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from torchgate.formats.reports import commands, wording
from torchgate.model import causes, smoke, untested
from torchgate.model.results import LISTING, Outcome, Result, Results, Status, SuiteResult
from torchgate.model.verdict import judge, plural, regressions, short

if TYPE_CHECKING:
    from jinja2 import Environment

MOST_CAUSES = 100  # in each section, with a traceback; the list of tests leads to the rest
MOST_REASONS = 12  # for skips
LEAST_GAP = 0.002  # of the whole run; a suite's processes that follow each other more closely are drawn as one
GONE = "gone"  # in place of the outcome of a test that only the baseline has
Test = tuple[str, str]  # a suite's label, and an id
Lists = dict[str, tuple[str, list[Test]]]  # by the key that a link gives: a title, and the tests


class Bar(NamedTuple):
    start: float
    end: float
    row: int
    suite: SuiteResult


def templates() -> Environment:
    import jinja2  # here, since it is slow to import and few commands need it

    loaded = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        # What a macro returns is of a subclass of str, and must stay so.
        finalize=lambda value: wording.printable_lines(value) if type(value) is str else value,
    )
    loaded.globals.update(commands=commands)
    loaded.globals.update(wording=wording, plural=plural, short=short, most=MOST_CAUSES, LISTING=LISTING)
    return loaded


def render(results: Results) -> Iterator[str]:
    suites = sorted(results.suites.values(), key=lambda s: (s.status is not Status.BROKEN, -s.failed, s.label))
    groups, regressed = causes.group(results), regressions(results)
    not_tested = untested.reasons(results, MOST_REASONS)
    lists = {**_causes(groups), **_changes(results, set(regressed)), **_skips(suites, not_tested)}
    page = templates().get_template("page.html")
    return page.generate(
        results=results,
        verdict=judge(results),
        tally=results.tally(),
        outcomes=list(Outcome),
        nodes=sorted({result.node for suite in suites for result in suite.tests.values()} - {""}),
        suites=suites,
        causes=list(enumerate(groups)),
        regressions=regressed,
        not_tested=not_tested,
        smoke=smoke.noteworthy(results.smoke),
        lists=lists,
        bars=_timeline(results),
        failing={suite.label for suite in suites if suite.failed or suite.status is Status.BROKEN},
        data=_packed(_data(results, suites, lists)),
    )


def _causes(groups: list[causes.Group]) -> Lists:
    return {
        f"cause-{number}": (cause.line, [(suite.label, test) for suite, test in cause.tests])
        for number, cause in enumerate(groups)
    }


def _changes(results: Results, regressed: set[str]) -> Lists:
    failures = ((suite.label, test) for suite in results.suites.values() for test in suite.failures())
    lists = {"regressions": ("Regressions", [each for each in failures if f"{each[0]} {short(each[1])}" in regressed])}
    for number, loss in enumerate(results.baseline["lost"] if results.baseline else ()):
        lists[f"lost-{number}"] = f"Lost: {loss['reason']}", [(loss["suite"], test) for test in loss["tests"]]
    return lists


def _skips(suites: list[SuiteResult], not_tested: list[untested.Untested]) -> Lists:
    skipped = defaultdict(list)
    for suite in suites:
        for test, result in suite.tests.items():
            if result.outcome is Outcome.SKIPPED:
                skipped[untested.first_line(result.message)].append((suite.label, test))
    return {
        f"skip-{number}": (f"Skipped: {each.reason}", skipped[each.reason])
        for number, each in enumerate(not_tested)
        if each.noun == "skipped test" and each.reason in skipped
    }


def _data(results: Results, suites: list[SuiteResult], lists: Lists) -> dict[str, object]:
    """A test is a row that holds indices into the texts, which many share. A list holds indices into the rows."""
    texts: dict[str, int] = defaultdict(lambda: len(texts))
    rows: list[tuple[object, ...]] = []
    places: dict[Test, int] = {}

    def add(label: str, test: str, outcome: str, result: Result, note: str, rerun: str = "") -> None:
        places[label, test] = len(rows)
        shared = [texts[text] for text in (label, outcome, note, result.message, result.node, rerun)]
        rows.append((wording.printable(test), round(result.seconds, 3), result.attempts, *shared))

    for suite in suites:
        for test, result in suite.tests.items():
            rerun = commands.rerun(results, suite, test)
            add(suite.label, test, result.outcome.value, result, _note(suite, test, result), rerun)
    for title, tests in lists.values():
        for label, test in (each for each in tests if each not in places):
            add(label, test, GONE, Result(Outcome.NOT_RUN), title)
    return {
        "texts": list(map(wording.printable_lines, texts)),
        "tests": rows,
        "lists": {key: (wording.printable(title), [*map(places.get, tests)]) for key, (title, tests) in lists.items()},
        "failing": [outcome.value for outcome in Outcome if outcome.counts],
    }


def _note(suite: SuiteResult, test: str, result: Result) -> str:
    if result.has_failed:
        return causes.summary(test, result) + wording.on_reference(suite, test)
    return untested.first_line(result.message) if result.message else ""


def _packed(data: object) -> str:
    """Base64 also keeps any text from ending the element that holds it."""
    return base64.b64encode(gzip.compress(json.dumps(data, separators=(",", ":")).encode(), 6, mtime=0)).decode()


def _timeline(results: Results) -> list[Bar]:
    """Each process goes in the first row that is free, so that a row reads as one worker."""
    spans = sorted(((span, suite) for suite in results.suites.values() for span in suite.spans), key=lambda x: x[0])
    gap = LEAST_GAP * max((span.start + span.seconds for span, _ in spans), default=0)
    rows: list[list[Bar]] = []
    busy: list[tuple[float, int]] = []
    free: list[int] = []
    for span, suite in spans:
        while busy and busy[0][0] <= span.start + 0.01:
            heapq.heappush(free, heapq.heappop(busy)[1])
        row = heapq.heappop(free) if free else len(rows)
        if row == len(rows):
            rows.append([])
        bars, end = rows[row], span.start + span.seconds
        joins = bars and bars[-1].suite is suite and span.start - bars[-1].end < gap
        bars.append(Bar(bars.pop().start if joins else span.start, end, row, suite))
        heapq.heappush(busy, (end, row))
    return [bar for bars in rows for bar in bars]
