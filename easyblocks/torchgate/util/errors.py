"""The error for everything that a user can put right."""

from __future__ import annotations

import contextlib
import difflib
from collections.abc import Collection, Iterable, Iterator


class UsageError(Exception):
    """Wrong usage, configuration or environment. The message says what, where and what to do."""


class OtherRun(UsageError):
    """A folder cannot be resumed: its results are of another build or machine, or its journal is damaged."""


@contextlib.contextmanager
def prefixed(where: str) -> Iterator[None]:
    """Start the message of any UsageError with the place of the mistake."""
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{where}: {error}") from None


def unknown(kind: str, word: str, valid: Iterable[str]) -> UsageError:
    """The error for a misspelt word, with the nearest valid one."""
    nearest = difflib.get_close_matches(word.lower(), list(valid), n=1, cutoff=0)
    return UsageError(f"unknown {kind} {word!r}" + (f"; the nearest valid one is {nearest[0]!r}" if nearest else ""))


def refuse_unknown(kind: str, words: Iterable[object], valid: Collection[str]) -> None:
    for word in words:
        if word not in valid:
            raise unknown(kind, str(word), valid)
