"""One self-contained page. The findings are plain HTML; the list of all tests is packed data that page.js shows."""

from __future__ import annotations

import heapq
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from torchgate.formats.reports import commands, provenance, sections, wording
from torchgate.formats.reports.finder import SMOKE, Finder
from torchgate.model import causes, smoke, untested
from torchgate.model.results import LISTING, Outcome, Results, Status, SuiteResult
from torchgate.model.untested import Name
from torchgate.model.verdict import judge, plural, regressions, short

if TYPE_CHECKING:
    from jinja2 import Environment

MOST_CAUSES = 100  # in each section, with a traceback; the list of tests leads to the rest
MOST_REASONS = 30  # for skipped tests; half as many for each kind of suite that did not run
LEAST_GAP = 0.002  # of the whole run; a suite's processes that follow each other more closely are drawn as one
IDLE = (Status.DECLINED, Status.EXCLUDED)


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
    loaded.globals.update(commands=commands, provenance=provenance, sections=sections)
    loaded.globals.update(wording=wording, plural=plural, short=short, most=MOST_CAUSES, LISTING=LISTING)
    return loaded


def render(results: Results) -> Iterator[str]:
    ran = results.without_unrun()
    suites = sorted(ran.suites.values(), key=lambda s: (s.status is not Status.BROKEN, -s.failed, s.label))
    finder = Finder(results, [results.suites[suite.key] for suite in suites])
    groups = [(_list_cause(results, finder, cause), cause) for cause in causes.group(results)]
    kernels = [(number, cause) for number, cause in groups if cause.reproducer]
    losses = results.baseline["lost"] if results.baseline else []
    page = templates().get_template("page.html")
    return page.generate(
        results=results,
        verdict=judge(results),
        lacks_package=any(causes.missing_package(suite.reason) for suite in suites if suite.status is Status.BROKEN),
        ran=ran,
        against_limit=judge(ran).failed,
        tally=results.tally(),
        outcomes=list(Outcome),
        nodes=provenance.nodes(results),
        suites=[suite for suite in suites if suite.status not in IDLE],
        idle=[suite for suite in suites if suite.status in IDLE],
        finder=finder,
        kernels=sections.one_of_each_first(kernels, lambda each: each[1].operator),
        others=[(number, cause) for number, cause in groups if not cause.reproducer],
        losses=[(loss["reason"], [(loss["suite"], test) for test in loss["tests"]]) for loss in losses],
        regressions=_regressions(results),
        not_tested=untested.reasons(results, MOST_REASONS),
        smoke=smoke.noteworthy(results.smoke),
        checks={
            state: [(SMOKE, each["name"]) for each in results.smoke if each["state"] == state] for state in smoke.STATES
        },
        bars=_timeline(results),
        failing={suite.label for suite in suites if suite.failed or suite.status is Status.BROKEN},
    )


def _list_cause(results: Results, finder: Finder, cause: causes.Group) -> int:
    """The page has several names for a cause, and a search takes each of them."""
    words = [cause.line, cause.name]
    if cause.reproducer:
        words += [f"{cause.operator} for {' '.join(cause.dtypes)}", f"{results.origin.folder}/{cause.reproducer}"]
    return finder.add_list(cause.line, [(suite.label, test) for suite, test in cause.tests], " ".join(words))


def _regressions(results: Results) -> list[Name]:
    lines = set(regressions(results))
    failures = ((suite.label, test) for suite in results.suites.values() for test in suite.failures())
    return [(label, test) for label, test in failures if f"{label} {short(test)}" in lines]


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
