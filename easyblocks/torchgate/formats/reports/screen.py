"""Lays sections out as lines of text, and chooses the items that fit on one screen."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Iterable, Sequence

from torchgate.formats.reports.sections import WARNINGS, Section
from torchgate.formats.reports.wording import printable

ROWS, COLUMNS = 40, 120
SPARE_ROWS = 5  # only for the most important items, when the path in their commands is long
CONTINUED = " " * 6  # starts the second row of a long line


def wrap(line: str, rows: int | None = 2) -> list[str]:
    """What does not fit in these rows is cut off. With None, the line stays as it is."""
    line = printable(line)
    if rows is None or len(line) <= COLUMNS:
        return [line]
    if rows == 1:
        return [f"{line[: COLUMNS - 3]}..."]
    return textwrap.wrap(
        line, COLUMNS, subsequent_indent=CONTINUED, max_lines=rows, placeholder=" ...", break_on_hyphens=False
    )


def height(lines: Iterable[str]) -> int:
    """A command is never cut, so the terminal may break it into several rows."""
    return sum(math.ceil(len(line) / COLUMNS) or 1 for line in lines)


def lines(section: Section, count: int, is_whole: bool = False) -> list[str]:
    """Its first items. Unless they are to be whole, those that do not lead get one row each."""
    if not count:
        return []
    part = f" ({count} of {len(section.items)} shown)" if count < len(section.items) else ""
    title, start = [f"{section.title}{part}:"], "  "
    if section.title == WARNINGS:
        title, start = [], "WARNING: "
    found, leading = ["", *title], len(section.lead)
    for place, item in enumerate(section.items[:count]):
        if place >= leading and not is_whole:
            found += wrap(start + item.line, rows=1)
            continue
        found += wrap(start + item.line, None if is_whole else 2)
        for detail in item.details:
            found += wrap(f"    {detail}", None if is_whole else 1)
        if item.command:
            found.append(f"    {printable(item.command)}")
    return [*found, f"  {section.advice}"] if section.advice else found


def choose(sections: Sequence[Section], room: int, with_lists: bool = True) -> list[int]:
    """How many items of each section fit in so many rows.

    The sections take turns with their leading items. Then each gets the rest of its list, if all of that fits.
    """
    turns = sorted(
        (count - section.head_start, place, count)
        for place, section in enumerate(sections)
        for count in range(1, min(len(section.lead), room) + 1)
    )
    if with_lists:
        turns += [(room, place, len(each.items)) for place, each in enumerate(sections) if len(each.items) < room]
    counts, heights = [0] * len(sections), [0] * len(sections)
    for turn, place, count in turns:
        needed = height(lines(sections[place], count))
        if sum(heights) - heights[place] + needed <= room + (SPARE_ROWS if turn < 0 else 0):
            counts[place], heights[place] = count, needed
    return counts
