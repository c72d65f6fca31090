"""The summary for a pull request. Text from tests stands in code spans, where it is neither markup nor a mention."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

from torchgate.formats.reports import commands, wording
from torchgate.model import causes, smoke
from torchgate.model.failures import Kind
from torchgate.model.results import Outcome, Results, Status, SuiteResult
from torchgate.model.verdict import judge, plural, regressions

ROOM = 60_000  # bytes; a comment on GitHub has 65,536
LONGEST_CELL, LONGEST_REASON = 400, 200
Row = tuple[int, list[str]]  # how many tests or suites it stands for, and its cells
Table = tuple[list[str], str, list[Row]]  # its titles, the noun for what its rows count, and those


def render(results: Results, room: int = ROOM) -> Iterator[str]:
    """Drops rows until it fits. What they counted stays. The room that is left goes to the names of the tests."""
    groups = causes.group(results)
    head, tables = list(_head(results)), _tables(results, groups)
    for most in (50, 20, 10, 5, 2, 0):
        text = _joined([*head, *(line for table in tables for line in _table(*table, most))])
        if len(text.encode()) <= room:
            break
    yield text + _tests(results, groups, room - len(text.encode()))


def smoke_checks(results: Results) -> str:
    """For an installation whose tests did not run."""
    head = f"**Smoke checks: {smoke.word(results.smoke)}.** {wording.smoke_counts(results.smoke)}"
    return _joined([head, *_table(*_smoke(results), most=20)])


def _smoke(results: Results) -> Table:
    checks = smoke.noteworthy(results.smoke)
    rows = [(1, [code(each["name"]), code(each["state"]), code(each["detail"])]) for each in checks]
    return ["Smoke check", "Outcome", "Details"], "check", rows


def _joined(lines: Iterable[str]) -> str:
    return "".join(f"{line}\n" for line in lines)


def code(text: str) -> str:
    text = wording.printable(text)[:LONGEST_CELL]
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if text else ""


def _head(results: Results) -> Iterator[str]:
    verdict = judge(results)
    whose = "PyTorch's" if results.origin.kind == "pytorch" else "The"
    yield f"**{whose} tests: {verdict.word}.** {wording.counts(results, verdict)}"
    yield ""
    yield from (f"- {verdict.word.capitalize()}: {code(reason)}" for reason in verdict.reasons[:5])
    yield f"- {wording.against_limit(results, verdict)}"
    yield from (f"- {code(line)}" for line in wording.comparisons(results, verdict))
    if results.smoke:
        yield f"- Smoke checks: {wording.smoke_counts(results.smoke)}"
    if machine := wording.machine(results):
        yield f"- Machine: {code(machine)}"
    for command in commands.for_all(results, results.suites.values())[:1]:
        yield f"- To repeat a failure: {code(command)}"


def _tables(results: Results, groups: list[causes.Group]) -> list[Table]:
    suites = sorted(results.suites.values(), key=lambda suite: (-suite.failed, suite.label))
    remarks = [(1, [code(text)]) for text in (*results.inexact, *judge(results).warnings)]
    broken = [(1, [code(s.label), code(wording.why_broken(s))]) for s in suites if s.status is Status.BROKEN]
    failing = [(s.failed, [code(s.label), wording.failures_of(s), str(s.total)]) for s in suites if s.failed]
    flaky = [(count, [code(s.label), str(count)]) for s in suites if (count := s.tally()[Outcome.FLAKY])]
    others = [each for each in groups if not each.reproducer]
    wrong, near = ([_miss(each) for each in others if each.kind is kind] for kind in (Kind.WRONG, Kind.NEAR))
    kernels = [_kernel(each) for each in groups if each.reproducer]
    return [
        (["Faulty kernel", "Tests", "Reproducer", "Consequences"], "failed test", kernels),
        (["Wrong result", "Tests", "At worst", "Example", "Evidence"], "failed test", wrong),
        _smoke(results),
        (["Warning"], "warning", remarks),
        (["No longer run"], "group", [(1, [code(text)]) for text in wording.losses(results)]),
        (["Regression"], "regression", [(1, [code(text)]) for text in regressions(results)]),
        (["Broken suite", "Reason"], "broken suite", broken),
        (["Failing suite", "Failed", "Tests"], "failed test", failing),
        (
            ["Cause", "Tests", "Suites", "Example"],
            "failed test",
            [_cause(each) for each in groups if not each.operator],
        ),
        (["Near miss", "Tests", "At worst", "Example"], "failed test", near),
        (["Suite", "Flaky tests"], "flaky test", flaky),
        (["Sample"], "line", [(1, [code(text)]) for text in wording.coverage(results)]),
        (["Not tested"], "reason", [(1, [code(text)]) for text in wording.not_tested(results)]),
        (["Note"], "note", [(1, [code(text)]) for text in results.notes]),
    ]


def _cause(cause: causes.Group) -> Row:
    what = code(cause.line) + (f" **{cause.name}**: {cause.advice}" if cause.name else "")
    suites = ", ".join(code(label) for label, _ in cause.suites.most_common(3))
    more = f" and {len(cause.suites) - 3} more" if len(cause.suites) > 3 else ""
    return cause.size, [what, str(cause.size), suites + more, code(cause.example[1])]


def _kernel(cause: causes.Group) -> Row:
    return cause.size, [code(cause.line), str(cause.size), code(cause.reproducer), code(wording.consequences(cause))]


def _miss(cause: causes.Group) -> Row:
    cells = [code(cause.line), str(cause.size), cause.worst, code(cause.example[1])]
    if cause.kind is Kind.WRONG:
        cells.append(wording.evidence(cause))
    return cause.size, cells


def _tests(results: Results, groups: list[causes.Group], room: int) -> str:
    """The failing tests in the order of their causes, and then the flaky. Columns are dropped before any test is.

    One test stands for all that fail through a faulty kernel.
    """
    tests = [(suite, test) for each in groups for suite, test in each.tests[: 1 if each.reproducer else None]]
    tests = [
        (suite, test) for suite, test in tests if suite.tests[test].outcome not in (Outcome.NOT_RUN, Outcome.FLAKY)
    ]
    for suite in results.suites.values():
        tests += [(suite, test) for test, result in suite.tests.items() if result.outcome is Outcome.FLAKY]
    titles = ["Test", "Suite", "Outcome", "Reason", "To repeat it"]
    spare = 170  # for the titles, and the row that counts the rest
    for width in (5, 4, 3) if results.origin.folder else (4, 3):
        rows, left = [], room - spare
        for cells in ([*_test(*each), _rerun(results, *each)][:width] for each in tests):
            if (left := left - len(row(cells).encode()) - 1) < 0:
                break
            rows.append(cells)
        if len(rows) == len(tests):
            break
    rest = [[f"{len(tests) - len(rows)} more, in the JSON report"]] if len(rows) < len(tests) else []
    return _joined(["", *map(row, [titles[:width], ["---"] * width, *rows, *rest])]) if rows else ""


def _rerun(results: Results, suite: SuiteResult, test: str) -> str:
    command = commands.rerun(results, suite, test)
    return code(command) if len(command) <= LONGEST_CELL else ""


def _test(suite: SuiteResult, test: str) -> list[str]:
    result = suite.tests[test]
    outcome = result.outcome.value + wording.on_reference(suite, test)
    return [code(test), code(suite.label), outcome, code(causes.summary(test, result)[:LONGEST_REASON])]


def _table(titles: list[str], noun: str, rows: Sequence[Row], most: int) -> Iterator[str]:
    if not rows:
        return
    shown = [cells for _, cells in rows[:most]]
    if rest := rows[most:]:
        shown.append([f"{len(rest)} more, with {plural(sum(count for count, _ in rest), noun)}"])
    yield ""
    yield from map(row, (titles, ["---"] * len(titles), *shown))


def row(cells: list[str]) -> str:
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"
