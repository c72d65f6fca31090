"""The report for a terminal or a log: a summary that fits on one screen, or the whole of it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from torchgate.formats.reports import provenance, screen, sections, wording
from torchgate.formats.reports.sections import Section
from torchgate.model import smoke
from torchgate.model.results import Outcome, Results, SmokeCheck, Verdict
from torchgate.model.verdict import judge, plural


def render(results: Results) -> Iterator[str]:
    """The summary."""
    verdict, found = judge(results), sections.find(results)
    head = [row for line in _head(results, verdict, wording.first_reasons(verdict)) for row in screen.wrap(line)]
    how = [row for line in _how_tested(results) for row in screen.wrap(line)]
    end = _count_line(results, verdict)
    frame = [*head, *how, *_where_the_rest_is(results, found, [0] * len(found)), *end]
    counts = screen.choose(found, screen.ROWS - screen.height(frame))
    body = [line for each, count in zip(found, counts) for line in screen.lines(each, count)]
    return _ended([*head, *body, *how, *_where_the_rest_is(results, found, counts), *end])


def full(results: Results, most: int | None = None) -> Iterator[str]:
    """Every section, with all its items or at most so many."""
    verdict = judge(results)
    lines = _head(results, verdict, verdict.reasons)
    for each in sections.find(results):
        lines += screen.lines(each, len(each.items[:most]), is_whole=True)
    return _ended([*lines, *_how_tested(results), "", *_count_line(results, verdict)])


def smoke_checks(checks: Sequence[SmokeCheck]) -> Iterator[str]:
    """All of them, by themselves."""
    last = f"torchgate: smoke checks {smoke.word(checks)}: {wording.smoke_counts(checks)}"
    return _ended([*map(wording.smoke_line, checks), last])


def section(title: str, lines: list[str], most: int) -> Iterator[str]:
    if lines:
        yield from ("", f"{title}:")
        yield from (f"  {line}" for line in lines[:most])
    if len(lines) > most:
        yield f"  ... and {len(lines) - most} more"


def _ended(lines: Sequence[str]) -> Iterator[str]:
    return (wording.printable(line) + "\n" for line in lines)


def _head(results: Results, verdict: Verdict, reasons: Sequence[str]) -> list[str]:
    why = [f"{verdict.word.upper()}: {reason}" for reason in reasons] or ["ACCEPTED"]
    return [*why, wording.counts(results, verdict), *wording.comparisons(results, verdict)]


def _how_tested(results: Results) -> list[str]:
    return ["", f"{provenance.TITLE}:", *(f"  {label}: {line}" for label, line in provenance.describe(results).items())]


def _where_the_rest_is(results: Results, found: Sequence[Section], counts: Sequence[int]) -> list[str]:
    hidden = [
        f"{each.title.partition(',')[0].lower()} ({len(each.items) - count})"
        for each, count in zip(found, counts)
        if count < len(each.items)
    ]
    more = screen.wrap(f"Not shown: {', '.join(hidden)}") if hidden else []
    return ["", *more, f"To see everything: {wording.see_everything(results)}"]


def _count_line(results: Results, verdict: Verdict) -> list[str]:
    """Programs read it, so it is never cut, and its first number is always the one that is held against the limit."""
    lines = []
    if results.interrupted and (unrun := results.tally()[Outcome.NOT_RUN]):
        lines.append(f"{plural(unrun, 'test')} never ran. They count against the limits too.")
    elif (check := results.kernel_check) and check.failed:
        lines.append(f"The next line does not count the kernel check's {plural(check.failed, 'failure')}.")
    return [*lines, f"torchgate: {verdict.word}: {wording.against_limit(results, verdict)}"]
