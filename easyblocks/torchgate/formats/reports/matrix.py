"""Several runs as tables with a column for each, in text, Markdown or HTML."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from torchgate.formats.reports import differences, html, markdown, wording
from torchgate.model import causes, matrix
from torchgate.model.results import LISTING, Outcome, Result, Results
from torchgate.model.verdict import judge, plural, short

EVERYWHERE, WHEREVER, ONE, SEVERAL = ("Fails everywhere", "Passes nowhere", "Fails only on", "Fails on")
NOT_RUN, BROKEN = "did not run", "broken"


class Table(NamedTuple):
    title: str
    subject: str  # the runs that the title is about
    remark: str
    columns: list[str]
    rows: list[list[str]]

    @property
    def heading(self) -> str:
        return f"{self.title} {self.subject}".strip() + f" ({len(self.rows)})"


def as_text(runs: Mapping[str, Results]) -> Iterator[str]:
    tables, lines = _tables(runs), []
    for table in tables:
        rows = [[wording.printable(cell) for cell in row] for row in (table.columns, *table.rows)]
        widths = [min(80, max(map(len, column))) for column in zip(*rows)]
        lines.append(f"{table.heading}:")
        if table.remark:
            lines.append(f"  {table.remark}")
        lines += [*("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows), ""]
    return (f"{wording.printable(line)}\n" for line in [*lines, f"torchgate: {_totals(tables)}"])


def as_markdown(runs: Mapping[str, Results]) -> Iterator[str]:
    """Drops rows, and then tables, until it fits a comment. The first line keeps the counts."""
    tables = _tables(runs)
    for most, kept in ((50, None), (20, None), (5, None), (2, 50), (2, 10), (0, 1)):
        lines = [f"**{plural(len(runs), 'run')}.** {_totals(tables)}"]
        for table in tables[:kept]:
            lines += ["", f"**{table.title}** {markdown.code(table.subject)} ({len(table.rows)})"]
            if table.remark:
                lines += ["", markdown.code(table.remark)]
            rows = [list(map(markdown.code, row)) for row in (table.columns, *table.rows[:most])]
            if len(table.rows) > most:
                rows.append([f"{len(table.rows) - most} more"])
            lines += ["", *map(markdown.row, [rows[0], ["---"] * len(rows[0]), *rows[1:]])]
        if kept and tables[kept:]:
            lines += ["", f"The text and HTML forms have {plural(len(tables) - kept, 'more table')}."]
        if len((text := "\n".join(lines) + "\n").encode()) <= markdown.ROOM:
            break
    yield text


def as_html(runs: Mapping[str, Results]) -> Iterator[str]:
    tables, bad = _tables(runs), {BROKEN, *(each.value for each in Outcome if each.counts), "rejected"}
    return html.templates().get_template("matrix.html").generate(runs=runs, tables=tables, bad=bad, idle=NOT_RUN)


def _tables(runs: Mapping[str, Results]) -> list[Table]:
    names, results = list(runs), list(runs.values())
    tables = [Table("Runs", "", "", ["Run", "Verdict", "Counts", "Machine"], [_run(*each) for each in runs.items()])]
    for (bad, good), rows in matrix.patterns(results).items():
        title = EVERYWHERE if len(bad) == len(runs) else WHEREVER if not good else ONE if len(bad) == 1 else SEVERAL
        subject = ", ".join(names[place] for place in bad) if good else ""
        if title == ONE and len(good) + 1 < len(runs):
            title = SEVERAL  # it may fail on the others too
        remark = _remark(results, bad, good)
        tables.append(Table(title, subject, remark, ["Test", *names, "Reason"], list(map(_row, rows))))
    if found := differences.find(results):
        cells = [[f"{each.topic}: {each.name}", *each.values] for each in found]
        tables.append(Table("What differs", "", "", ["", *names], cells))
    return tables


def _run(name: str, results: Results) -> list[str]:
    verdict, lacking = judge(results), differences.unrecorded(results)
    unnamed = sum(suite.unnamed_failures for suite in results.suites.values())
    counts = wording.counts(results, verdict)
    if unnamed:
        counts += f"; it does not name {unnamed} of them"
    if results.interrupted:
        counts += "; interrupted"
    machine = [wording.machine(results), lacking and f"{differences.UNKNOWN}: {lacking}"]
    return [name, verdict.word, counts, "; ".join(filter(None, machine))]


def _remark(runs: list[Results], bad: matrix.Runs, good: matrix.Runs) -> str:
    if not good:
        return "" if len(bad) == len(runs) else "The other runs do not show whether it fails there."
    traits = differences.traits(matrix.telling_traits(runs, bad, good))
    return f"Goes with: {traits}" if traits else "No single recorded fact goes with it."


def _row(row: matrix.Row) -> list[str]:
    failure = next(filter(matrix.fails, row.cells))
    words = list(map(_word, row.cells))
    if row.test == LISTING:
        words = [{"error": BROKEN, "passed": "ran"}.get(word, word) for word in words]
    return [f"{row.suite} {short(row.test)}", *words, causes.summary(row.test, failure)[:160]]


def _word(result: Result) -> str:
    if result.outcome is Outcome.NOT_RUN:
        return "not named" if result is matrix.UNNAMED else NOT_RUN
    return str(result.outcome.value)


def _totals(tables: list[Table]) -> str:
    kinds = {EVERYWHERE: "fail everywhere", WHEREVER: "pass nowhere", ONE: "fail only on one", SEVERAL: "fail on some"}
    return ", ".join(
        f"{words}: {sum(len(table.rows) for table in tables if table.title == title)}" for title, words in kinds.items()
    )
