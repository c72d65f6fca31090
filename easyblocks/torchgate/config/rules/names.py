"""Matches globs against many names quickly. Only * and ? are special, since test names hold brackets."""

from __future__ import annotations

import bisect
import fnmatch
import functools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator


class Exact(str):
    """A name that stands where a pattern can stand. Its * and ? are not wildcards."""


def matches(pattern: str, name: str) -> bool:
    return pattern == name if isinstance(pattern, Exact) else _regex(pattern).match(name) is not None


@functools.lru_cache(maxsize=1 << 15)
def _regex(pattern: str) -> re.Pattern[str]:
    return re.compile(fnmatch.translate(pattern.replace("[", "[[]")))


@functools.lru_cache(maxsize=1 << 15)
def _literals(pattern: str) -> list[str]:
    return re.split(r"[*?]", pattern)


class Names:
    def __init__(self, names: Iterable[str]) -> None:
        self._set = set(names)
        self._sorted = sorted(self._set)
        self._text = "\0".join(["", *self._sorted, ""])

    def select(self, pattern: str) -> list[str]:
        literals = _literals(pattern)
        if len(literals) == 1 or isinstance(pattern, Exact):
            return [pattern] if pattern in self._set else []
        longest = max(literals, key=len)
        if pattern == f"{longest}*":
            return self._starting(longest)
        candidates = self._starting(longest) if longest == literals[0] else self._containing(longest)
        if pattern == f"*{longest}*":
            return [name for name in candidates if name in self._set and longest in name]
        return [name for name in candidates if name in self._set and matches(pattern, name)]

    def _starting(self, prefix: str) -> list[str]:
        first = bisect.bisect_left(self._sorted, prefix)
        return self._sorted[first : bisect.bisect_left(self._sorted, prefix + "\U0010ffff", first)]

    @functools.cached_property
    def _by_word(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for name in self._sorted:
            for word in set(name.split("_")):
                index[word].append(name)
        return index

    def _containing(self, part: str) -> Iterator[str]:
        """The names that hold the part, and maybe others."""
        if words := part.split("_")[1:-1]:
            yield from min((self._by_word.get(word, []) for word in words), key=len)
            return
        end = 0
        while (at := self._text.find(part, end)) >= 0:
            end = self._text.find("\0", at + 1)
            yield self._text[self._text.rfind("\0", 0, at) + 1 : end]
