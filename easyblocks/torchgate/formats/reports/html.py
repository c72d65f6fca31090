"""One self-contained page. It names only tests that need attention, so that it stays small for any run."""

from __future__ import annotations

import heapq
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from torchgate.formats.reports import wording
from torchgate.model import causes
from torchgate.model.results import Outcome, Result, Results, Status, SuiteResult
from torchgate.model.verdict import judge

MOST_TESTS = 2000  # with their tracebacks, shared among the suites
MOST_CAUSES = 50
LEAST_GAP = 0.002  # of the whole run; a suite's processes that follow each other more closely are drawn as one


class Bar(NamedTuple):
    start: float
    end: float
    row: int
    suite: SuiteResult


def render(results: Results) -> Iterator[str]:
    import jinja2  # here, since it is slow to import and few commands need it

    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        finalize=lambda value: wording.printable_lines(value) if isinstance(value, str) else value,
    )
    suites = sorted(results.suites.values(), key=lambda s: (s.status is not Status.BROKEN, -s.failed, s.label))
    notable = [_notable(suite) for suite in suites]
    most = max(5, MOST_TESTS // max(1, sum(map(bool, notable))))
    return templates.get_template("page.html").generate(
        results=results,
        verdict=judge(results),
        causes=causes.group(results),
        suites=list(zip(suites, notable)),
        bars=_timeline(results),
        failing={suite.label for suite in suites if suite.failed or suite.status is Status.BROKEN},
        most_tests=most,
        most_causes=MOST_CAUSES,
        wording=wording,
        headline=causes.headline,
        clock=wording.clock,
    )


def _notable(suite: SuiteResult) -> list[tuple[str, Result]]:
    return [*suite.failures().items(), *(item for item in suite.tests.items() if item[1].outcome is Outcome.FLAKY)]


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
