"""Several runs as tables with a column for each, in text, Markdown or HTML."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from torchgate.formats.reports import differences, html, markdown, provenance, wording
from torchgate.model import causes, matrix
from torchgate.model.results import LISTING, Outcome, Result, Results, Status, SuiteResult
from torchgate.model.verdict import judge, plural, short

EVERYWHERE, WHEREVER, ONE, SEVERAL = ("Fails everywhere", "Passes nowhere", "Fails only on", "Fails on")
TOTALS = {EVERYWHERE: "fail everywhere", WHEREVER: "pass nowhere", ONE: "fail only on one", SEVERAL: "fail on some"}
NOT_RUN, BROKEN = "did not run", "broken"
MESSAGES_ROOM = 20_000_000  # characters in a page; past that, a row has only one line of each message
REST_OF_REASON = "A reason is one line, from the first run that fails. --format html has each run's whole message."


class Table(NamedTuple):
    title: str
    columns: list[str]
    rows: list[list[str]]
    subject: str = ""  # the runs that the title is about
    remark: str = ""
    failures: Sequence[matrix.Row] = ()  # one for each row, in a table of tests

    @property
    def heading(self) -> str:
        return f"{self.title} {self.subject}".strip() + f" ({len(self.rows)})"


def as_text(runs: Mapping[str, Results]) -> Iterator[str]:
    tables = _tables(runs)
    lines = [f"{plural(len(runs), 'run')}. {_totals(tables)}", ""]
    for table in tables:
        rows = [[wording.printable(cell) for cell in row] for row in (table.columns, *table.rows)]
        widths = [min(80, max(map(len, column))) for column in zip(*rows)]
        lines.append(f"{table.heading}:")
        if table.remark:
            lines.append(f"  {table.remark}")
        lines += [*("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows), ""]
    if any(table.failures for table in tables):
        lines.append(REST_OF_REASON)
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
        if any(table.failures for table in tables):
            lines += ["", REST_OF_REASON]
        if len((text := "\n".join(lines) + "\n").encode()) <= markdown.ROOM:
            break
    yield text


def as_html(runs: Mapping[str, Results]) -> Iterator[str]:
    tables, room = _tables(runs), MESSAGES_ROOM

    def messages(row: matrix.Row) -> Iterator[tuple[str, str, bool]]:
        """Each different message once: the runs that have it, its text, and whether the text is whole."""
        nonlocal room
        alike = defaultdict(list)
        for name, result in zip(runs, row.cells):
            if result.has_failed and result.outcome is not Outcome.NOT_RUN:
                alike[result.message].append(name)
        for message, names in alike.items():
            room -= len(message)
            yield ", ".join(names), message if room >= 0 else causes.headline(message), room >= 0

    styles = {each.value: "bad" for each in Outcome if each.counts}
    styles |= {BROKEN: "bad", "rejected": "bad", NOT_RUN: "quiet"}
    page = html.templates().get_template("matrix.html")
    return page.generate(runs=runs, tables=tables, totals=TOTALS, styles=styles, messages=messages)


def _tables(runs: Mapping[str, Results]) -> list[Table]:
    names, results = list(runs), list(runs.values())
    columns = ["Run", "Verdict", "Counts", provenance.TITLE, "Machine"]
    tables = [Table("Runs", columns, [_run(*each) for each in runs.items()])]
    tables += _of_failures(names, results)
    if found := differences.find(results):
        cells = [[f"{each.topic}: {each.name}", *each.values] for each in found]
        tables.append(Table("What differs", ["", *names], cells))
    if any(run.sample for run in results):
        tables.append(_of_samples(names, results))
    return tables


def _of_failures(names: list[str], runs: list[Results]) -> Iterator[Table]:
    """One table for each heading, whichever of the other runs have passed its tests."""
    rows: dict[tuple[str, matrix.Runs], list[matrix.Row]] = defaultdict(list)
    passing: dict[tuple[str, matrix.Runs], set[int]] = defaultdict(set)
    for (bad, good), found in matrix.patterns(runs).items():
        key: tuple[str, matrix.Runs]
        if not good:
            key = EVERYWHERE if len(bad) == len(runs) else WHEREVER, ()
        else:
            key = ONE if len(good) == len(runs) - 1 else SEVERAL, bad
        rows[key] += found
        passing[key].update(good)
    for title, bad in sorted(rows, key=lambda key: list(TOTALS).index(key[0])):
        failures = sorted(rows[title, bad], key=lambda row: (row.test != LISTING, row.suite, row.test))
        remark = "The other runs skipped these tests or did not run them." if title == WHEREVER else ""
        if bad:
            traits = differences.traits(matrix.telling_traits(runs, bad, tuple(passing[title, bad])))
            remark = f"Goes with: {traits}" if traits else "No single recorded fact explains where these fail."
        subject = ", ".join(names[place] for place in bad)
        yield Table(title, ["Test", *names, "Reason"], list(map(_row, failures)), subject, remark, failures)


def _of_samples(names: list[str], runs: list[Results]) -> Table:
    sampled = (suite for run in runs if run.sample for suite in run.suites.values())
    labels = {suite.label: suite.key for suite in sampled if suite.status is not Status.EXCLUDED}
    rows = [[label, *(_size(run.suites.get(labels[label])) for run in runs)] for label in sorted(labels)]
    return Table("Suites in the samples", ["Suite", *names], rows)


def _size(suite: SuiteResult | None) -> str:
    if suite is None or suite.status is Status.EXCLUDED:
        return NOT_RUN
    return plural(suite.total, "test") if suite.status is Status.RAN else str(suite.status.value)


def _run(name: str, results: Results) -> list[str]:
    verdict, lacking = judge(results), differences.unrecorded(results)
    unnamed = sum(suite.unnamed_failures for suite in results.suites.values())
    counts = wording.counts(results, verdict)
    if unnamed:
        counts += f"; it does not name {unnamed} of them"
    if results.interrupted and not results.is_going:
        counts = f"interrupted; {counts}"
    lines = provenance.describe(results)
    machine = [lines.pop("Build", ""), lacking and f"{differences.UNKNOWN}: {lacking}"]
    how = ". ".join(f"{label}: {line}" for label, line in lines.items())
    return [name, verdict.word, counts, how, "; ".join(filter(None, machine))]


def _row(row: matrix.Row) -> list[str]:
    failure = next(filter(matrix.fails, row.cells))
    words = list(map(_word, row.cells))
    if row.test == LISTING:
        words = [{"error": BROKEN, "passed": "ran"}.get(word, word) for word in words]
    return [f"{row.suite} {short(row.test)}", *words, causes.summary(row.test, failure)]


def _word(result: Result) -> str:
    if result.outcome is Outcome.NOT_RUN:
        return "not named" if result is matrix.UNNAMED else NOT_RUN
    return str(result.outcome.value)


def _totals(tables: list[Table]) -> str:
    return ", ".join(
        f"{words}: {sum(len(table.rows) for table in tables if table.title == title)}"
        for title, words in TOTALS.items()
    )
