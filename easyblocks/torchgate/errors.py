"""The error for everything that a user can put right."""

from __future__ import annotations

import difflib
from collections.abc import Iterable


class UsageError(Exception):
    """Wrong usage, configuration or environment. The message says what, where and what to do."""


class OtherRun(UsageError):
    """A run cannot go on from results that are for another build or kind of machine."""


def unknown(kind: str, word: str, valid: Iterable[str]) -> UsageError:
    """The error for a misspelt word, with the nearest valid one."""
    nearest = difflib.get_close_matches(word.lower(), list(valid), n=1, cutoff=0)
    return UsageError(f"unknown {kind} {word!r}" + (f"; the nearest valid one is {nearest[0]!r}" if nearest else ""))
