"""Cuts a long message down to what tells the most."""

from __future__ import annotations

import re

LIMIT = 8000
CUT = "\n[...]\n"
LONGEST_LINE = 180  # of an error that is kept from the middle
_ERROR = re.compile(r"^(?:E +)?(?:\w+\.)*\w*Error:.*(?:\n.*){0,9}", re.MULTILINE)
_HANDLED = "\nDuring handling of the above exception, another exception occurred:"


def shorten(message: str) -> str:
    """Keeps both ends, and the last error if it lies between them, as it does when another is wrapped around it."""
    if len(message) <= LIMIT:
        return message
    last = max(_ERROR.finditer(message), key=lambda error: error.start(), default=None)
    end = LIMIT // 2
    handled = _HANDLED if last and _HANDLED in message[last.start() :] else ""
    if not last or last.start() >= len(message) - end or (last.end() <= end and not handled):
        return CUT.join([message[:end], message[-end:]])
    middle = "\n".join(line[:LONGEST_LINE] for line in last[0].split("\n")) + handled
    end = (LIMIT - len(middle)) // 2
    return CUT.join([message[:end], middle, message[-end:]])
