"""The error for everything that a user can correct, and the nearest name to a mistyped one."""

from __future__ import annotations

import contextlib
import difflib
import heapq
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

SIMILAR = 0.6  # a cutoff for where the name may be no typing mistake
MOST_COMPARED = 300  # names
LONGEST_COMPARED = 190  # characters; difflib compares longer texts less exactly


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


def nearest(word: str, valid: Iterable[str], cutoff: float = 0) -> str | None:
    """The most similar name, whatever its letter case. The cutoff is the least similarity, from 0 to 1."""
    word = word.lower()[:LONGEST_COMPARED]
    names = {name.lower()[:LONGEST_COMPARED]: name for name in valid}
    # difflib would take a minute for all of PyTorch's tests, so it gets those that share most pieces with the word.
    pieces = [word[at : at + 3] for at in range(0, len(word), 2)]
    candidates = heapq.nlargest(
        MOST_COMPARED, names, key=lambda name: (sum(map(name.__contains__, pieces)), -len(name))
    )
    return next((names[name] for name in difflib.get_close_matches(word, candidates, 1, cutoff)), None)


def hint(word: str, valid: Iterable[str], cutoff: float = 0) -> str:
    """The end of a message about a mistyped name. It is empty if no name is near enough."""
    name = nearest(word, valid, cutoff)
    return f"; the nearest valid one is {name!r}" if name else ""


def file_hint(path: Path, others: Iterable[Path] = ()) -> str:
    """For a missing file. It looks at the files in its folder, and at the others."""
    return hint(path.name, (file.name for file in [*path.parent.glob("*"), *others]), SIMILAR)


def unknown(kind: str, word: str, valid: Iterable[str]) -> UsageError:
    return UsageError(f"unknown {kind} {word!r}{hint(word, valid)}")


def refuse_unknown(kind: str, words: Iterable[object], valid: Collection[str]) -> None:
    for word in words:
        if word not in valid:
            raise unknown(kind, str(word), valid)
