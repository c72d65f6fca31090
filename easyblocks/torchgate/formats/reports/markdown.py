"""The report for a pull request: the summary, and the rest in sections that are folded.

Text from tests stands in code spans, where it is neither markup nor a mention.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from torchgate.formats.reports import provenance, screen, sections, wording
from torchgate.formats.reports.sections import Item, Section
from torchgate.model import smoke
from torchgate.model.results import Results
from torchgate.model.verdict import judge

ROOM = 60_000  # bytes; a comment on GitHub has 65,536
LONGEST_CELL = 400
MOST_ITEMS = 3000  # more never fit in that room
FOLDED_ROWS = 4  # that the titles of the folded sections usually take
Style = Callable[[Item], list[str]]


def render(results: Results, room: int = ROOM) -> Iterator[str]:
    """To fit, the folded sections lose their commands, then the reasons of tests, and then items. Their counts stay."""
    head, found = _head(results), sections.find(results)
    end = ["", f"To see everything: {code(wording.see_everything(results))}"]
    counts = screen.choose(found, screen.ROWS - screen.height([*head, *end]) - FOLDED_ROWS, with_lists=False)
    attempts = [(counts, _whole, MOST_ITEMS), (counts, _line, MOST_ITEMS)]
    attempts += [(counts, _name, int(MOST_ITEMS * 0.8**step)) for step in range(40)]
    for shown, style, most in [*attempts, ([0] * len(found), _name, 0)]:
        body = [line for each, count in zip(found, shown) for line in _open(each, count)]
        body += [line for each, count in zip(found, shown) for line in _folded(each, count, style, most)]
        text = _joined([*head, *body, *end])
        if len(text.encode()) <= room:
            break
    yield text


def smoke_checks(results: Results) -> str:
    """For an installation whose tests did not run."""
    checks = sections.smoke_checks(results)
    head = [f"**Smoke checks: {smoke.word(results.smoke)}.** {wording.smoke_counts(results.smoke)}", ""]
    head.append(f"- Run: {code(provenance.run(results))}")
    head.append("- Tests: only the smoke checks, since the test step was left out or gave no results")
    (count,) = screen.choose([checks], screen.ROWS - len(head), with_lists=False)
    return _joined([*head, *_open(checks, count), *_folded(checks, count, _line, most=20)])


def code(text: str) -> str:
    text = wording.printable(text)[:LONGEST_CELL]
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if text else ""


def row(cells: list[str]) -> str:
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def _joined(lines: Iterable[str]) -> str:
    return "".join(f"{line}\n" for line in lines)


def _head(results: Results) -> list[str]:
    verdict = judge(results)
    whose = "PyTorch's" if results.origin.kind == "pytorch" else "The"
    was_interrupted = results.interrupted and not results.is_going
    word = f"interrupted, and so {verdict.word}" if was_interrupted else verdict.word
    lines = [f"**{whose} tests: {word}.** {wording.counts(results, verdict)}", ""]
    lines += [f"- {verdict.word.capitalize()}: {code(reason)}" for reason in wording.first_reasons(verdict)]
    if not was_interrupted:  # that count includes the tests that never ran
        lines.append(f"- {wording.against_limit(results, verdict)}")
    lines += [f"- {code(line)}" for line in wording.comparisons(results, verdict)]
    return lines + [f"- {label}: {code(line)}" for label, line in provenance.describe(results).items()]


def _open(section: Section, count: int) -> list[str]:
    if not count:
        return []
    title = f"**{section.title}.** {section.advice}".rstrip()
    return ["", title, "", *_listed(section.items[:count], _whole)]


def _folded(section: Section, start: int, style: Style, most: int) -> list[str]:
    if not (items := section.items[start:]):
        return []
    count = f"{len(items)} more" if start else len(items)
    lines = _listed(items[:most], style)
    if len(items) > most:
        lines.append(f"- {len(items) - most} that do not fit here")
    return ["", f"<details><summary>{section.title} ({count})</summary>", "", *lines, "", "</details>"]


def _listed(items: Sequence[Item], style: Style) -> list[str]:
    return [line for item in items for line in style(item)]


def _whole(item: Item) -> list[str]:
    command = [item.command] if 0 < len(wording.printable(item.command)) <= LONGEST_CELL else []
    return [*_line(item), *(f"  - {code(line)}" for line in (*item.details, *command))]


def _line(item: Item) -> list[str]:
    return [f"- {code(item.line)}"]


def _name(item: Item) -> list[str]:
    return [f"- {code(item.name or item.line)}"]
