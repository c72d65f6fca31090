"""Gives a failure's message what tells the most, and cuts a long one down to that."""

from __future__ import annotations

import linecache
import re
from collections.abc import Iterable
from typing import AnyStr

from . import comparisons

LIMIT = 8000
CUT = "\n[...]\n"
LONGEST_LINE, MOST_FRAMES = 180, 8  # of what is kept from the middle, so that it takes less than half
# The heading of a test's frame under pytest; the same under unittest, with its line; and pytest's line, with its place.
_TEST_FRAME = re.compile(
    r"^(?: +def test\w+\(|.{0,500} in test\w+$(?:\n.{0,100})?|>.{0,100}(?=(?:.*\n){1,3}\S*test_[\w-]+\.py:[0-9]+:)"
    r"|\S{0,200}test_[\w-]+\.py:[0-9]+: ?)",
    re.MULTILINE,
)
_ERROR = re.compile(r"^(?:E +)?(?:\w+\.)*\w*Error:.*(?:\n.*){0,9}", re.MULTILINE)
_HANDLED = "During handling of the above exception, another exception occurred:"
_PLACE = re.compile(r'^ *File "((?:[^"]*/)?test[^"/]*\.py)", line ([0-9]+), in (\w+)', re.MULTILINE)
# A use of NumPy or SciPy that may give a test its expected values, unlike their assertions and plain arrays.
OUTSIDE_REFERENCE = re.compile(
    r"scipy|\b(?:np|numpy)\.(?!testing|(?:as)?array\b|ones|zeros|full|arange|(?:u?int|float|complex|bool)[0-9_]*\b)"
)
FRAGMENT = 5  # characters; a shorter part of a secret may be any text


def worse(first: str, second: str) -> str:
    """Of two failed subtests, the second only if it misses its tolerance by more."""
    return max(first, second, key=_size_of_miss)


def _size_of_miss(message: str) -> tuple[bool, float]:
    """Two unequal whole numbers may be only counts, so they yield to any other gross miss."""
    if not (mismatch := comparisons.figures(comparisons.error(message))):
        return False, 0
    may_be_counts = mismatch.integers and not mismatch.elements
    return mismatch.is_gross() and not may_be_counts, mismatch.excess()


def with_reference(message: str) -> str:
    """A failed comparison is headed by the test's last use of NumPy or SciPy, which a short traceback does not show."""
    if not comparisons.error(message):
        return message
    for path, end, function in reversed(_PLACE.findall(message)):
        for line in reversed(linecache.getlines(path)[: int(end) - 1]):
            if re.match(rf"\s*def {function}\(", line):
                break
            if OUTSIDE_REFERENCE.search(line):
                return f"Earlier in {function}: {line.strip()[:LONGEST_LINE]}\n{message}"
    return message


def hide_ends(piece: AnyStr, secrets: Iterable[AnyStr], mark: AnyStr) -> AnyStr:
    """Where a text was cut, a part of a secret may be left at the end of a piece or at its start."""
    for secret in (secret for secret in secrets if len(secret) > FRAGMENT):
        start = piece.find(secret[:FRAGMENT], max(0, len(piece) - len(secret)))
        if start >= 0 and secret.startswith(piece[start:]):
            piece = piece[:start] + mark
        end = piece.rfind(secret[-FRAGMENT:], 0, len(secret)) + FRAGMENT
        if end >= FRAGMENT and secret.endswith(piece[:end]):
            piece = mark + piece[end:]
    return piece


def shorten(message: str) -> str:
    """Keeps both ends, and from between them the frames of tests and the last error, which another may wrap."""
    if len(message) <= LIMIT:
        return message
    frames = dict.fromkeys(_TEST_FRAME.findall(message, LIMIT // 4, len(message) - LIMIT // 4))
    lines = [frame[-LONGEST_LINE:] for frame in list(frames)[:MOST_FRAMES]]
    middle = "\n".join([*lines, *_last_error(message)])
    end = (LIMIT - len(middle)) // 2
    return CUT.join(filter(None, [message[:end], middle, message[-end:]]))


def _last_error(message: str) -> list[str]:
    """Unless it is safely within the last quarter of what is kept."""
    last = max(_ERROR.finditer(message), key=lambda error: error.start(), default=None)
    if not last or last.start() >= len(message) - LIMIT // 4:
        return []
    lines = [line[:LONGEST_LINE] for line in last[0].split("\n")]
    return [*lines, _HANDLED] if _HANDLED in message[last.start() :] else lines
