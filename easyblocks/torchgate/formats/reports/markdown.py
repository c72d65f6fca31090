"""The summary for a pull request. Text from tests stands in code spans, where it is neither markup nor a mention."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from torchgate.formats.reports import wording
from torchgate.model import causes
from torchgate.model.results import Outcome, Results, Status
from torchgate.model.verdict import judge, plural

ROOM = 60_000  # bytes; a comment on GitHub has 65,536
LONGEST_CELL = 400
Row = tuple[int, list[str]]  # how many tests or suites it stands for, and its cells


def render(results: Results, room: int = ROOM) -> Iterator[str]:
    """Drops rows until it fits. What they counted stays."""
    head, tables = list(_head(results)), _tables(results)
    for most in (50, 20, 10, 5, 2, 0):
        lines = [*head, *(line for table in tables for line in _table(*table, most))]
        text = "\n".join(lines) + "\n"
        if len(text.encode()) <= room:
            break
    yield text


def code(text: str) -> str:
    text = wording.printable(text)[:LONGEST_CELL]
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if text else ""


def _head(results: Results) -> Iterator[str]:
    verdict = judge(results)
    whose = "PyTorch's" if results.kind == "pytorch" else "The"
    yield f"**{whose} tests: {verdict.word}.** {wording.counts(results, verdict)}"
    yield ""
    yield from (f"- Rejected: {code(reason)}" for reason in verdict.reasons[:5])
    yield f"- {wording.against_limit(results, verdict)}"
    if shared := wording.against_reference(results):
        yield f"- {code(shared)}"
    if machine := wording.machine(results):
        yield f"- Machine: {code(machine)}"


def _tables(results: Results) -> list[tuple[list[str], str, list[Row]]]:
    suites = sorted(results.suites.values(), key=lambda suite: (-suite.failed, suite.label))
    remarks = [(1, [code(text)]) for text in (*results.inexact, *judge(results).warnings)]
    broken = [(1, [code(s.label), code(wording.why_broken(s))]) for s in suites if s.status is Status.BROKEN]
    failing = [(s.failed, [code(s.label), wording.failures_of(s), str(s.total)]) for s in suites if s.failed]
    flaky = [(count, [code(s.label), str(count)]) for s in suites if (count := s.tally()[Outcome.FLAKY])]
    return [
        (["Warning"], "warning", remarks),
        (["Broken suite", "Reason"], "broken suite", broken),
        (["Failing suite", "Failed", "Tests"], "failed test", failing),
        (["Cause", "Tests", "Suites", "Example"], "failed test", [_cause(each) for each in causes.group(results)]),
        (["Suite", "Flaky tests"], "flaky test", flaky),
    ]


def _cause(cause: causes.Group) -> Row:
    what = code(cause.line) + (f" **{cause.name}**: {cause.advice}" if cause.name else "")
    suites = ", ".join(code(label) for label, _ in cause.suites.most_common(3))
    more = f" and {len(cause.suites) - 3} more" if len(cause.suites) > 3 else ""
    return cause.size, [what, str(cause.size), suites + more, code(cause.example[1])]


def _table(titles: list[str], noun: str, rows: Sequence[Row], most: int) -> Iterator[str]:
    if not rows:
        return
    shown = [cells for _, cells in rows[:most]]
    if rest := rows[most:]:
        shown.append([f"{len(rest)} more, with {plural(sum(count for count, _ in rest), noun)}"])
    yield ""
    for cells in (titles, ["---"] * len(titles), *shown):
        yield "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"
