"""Cuts a long message down to what tells the most."""

from __future__ import annotations

import re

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


def worse(first: str, second: str) -> str:
    """Of two failed subtests, the second only if it misses its tolerance by more."""
    return second if _excess(second) > _excess(first) else first


def _excess(message: str) -> float:
    mismatch = comparisons.figures(comparisons.error(message))
    return mismatch.excess() if mismatch else 0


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
