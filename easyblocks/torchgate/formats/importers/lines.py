"""The lines of a log, without what a terminal, a CI system or an archive has added."""

from __future__ import annotations

import bz2
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from torchgate.util.errors import UsageError

OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open}
LONGEST_LINE = 16 << 20  # run_test.py lists all of a suite's tests on one
CUT = "[torchgate: log cut"
_ESCAPE = re.compile(r"\x1b(?:\[[0-9;]{0,20}[mK]|_bk;t=[0-9]+\x07)")
_TIME = r"(?:[0-9]{4}[-/][0-9]{2}[-/][0-9]{2}[T ]|[A-Z][a-z]{2} [ 0-9][0-9] )?[0-9]{2}:[0-9]{2}:[0-9]{2}(?:[.,][0-9]+)?"
# GitHub's command line puts the job and step before it, and GitLab the stream after it.
_STAMP = re.compile(
    rf"(?:[^\t]*\t[^\t]*\t\ufeff?)?\[?{_TIME}(?:Z| UTC|[+-][0-9:]{{4,5}})?\]?(?: [0-9a-f]{{2}}[OE]\+?)?(\s*)"
)


def as_bytes(path: Path) -> IO[bytes]:
    file: IO[bytes] = OPENERS.get(path.suffix.lower(), open)(path, "rb")
    return file


def as_text(path: Path) -> IO[str]:
    return io.TextIOWrapper(as_bytes(path), encoding="utf-8-sig", errors="replace")


def read(path: Path) -> Iterator[str]:
    gap = 2  # behind a timestamp: the narrowest so far, since the rest is the line's own indentation
    with as_text(path) as file:
        try:
            while line := file.readline(LONGEST_LINE):
                line = (_ESCAPE.sub("", line) if "\x1b" in line else line).rstrip()
                if stamp := _STAMP.match(line):
                    gap = min(gap, len(stamp[1]) or gap)
                    line = stamp[1][gap:] + line[stamp.end() :]
                yield line
        except EOFError:
            yield CUT
        except (OSError, zlib.error) as error:
            raise UsageError(f"cannot read it: {error}") from None
