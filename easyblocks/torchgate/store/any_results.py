"""Opens whichever kind of results a user points at."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from torchgate.formats.importers import junit, lines, log, own, summary
from torchgate.model import unfinished
from torchgate.model.results import Results
from torchgate.store import folder, journal, pulse
from torchgate.util.errors import UsageError

KINDS = "a results folder or report of torchgate, an installation, a test log, an EasyBuild log, or JUnit XML"


def load(path: Path) -> Results:
    with contextlib.suppress(MemoryError):  # the error is raised outside, when the memory is free again
        return _load(path)
    raise UsageError(f"there is not enough memory to read {path}")


def _load(path: Path) -> Results:
    if not path.exists():
        raise UsageError(f"{path} does not exist")
    if folder.find_journal(path):
        return folder.load(path)
    if path.name == folder.SUMMARY and all(path.with_name(name).exists() for name in (journal.FILE, pulse.FILE)):
        return folder.load(path.parent)  # the summary may still be that of the run before
    try:
        results = _from_folder(path) if path.is_dir() else _from_file(path)
    except UsageError as error:
        raise UsageError(str(error) if str(path) in str(error) else f"{path}: {error}") from None
    if results is None:
        raise UsageError(f"{path} holds no results of tests. It must be {KINDS}")
    if results.origin.folder and not os.path.isdir(results.origin.folder):  # no command may name it any more
        results.origin = replace(results.origin, folder="")
    return results


def load_named(paths: Sequence[Path]) -> dict[str, Results]:
    """Each is named by what its path does not share with all the others."""
    parts = [Path(os.path.abspath(path)).parts for path in paths]
    while all(len(each) > 1 for each in parts) and len({each[0] for each in parts}) == 1:
        parts = [each[1:] for each in parts]
    while all(len(each) > 1 for each in parts) and len({each[-1] for each in parts}) == 1:
        parts = [each[:-1] for each in parts]
    names = [str(Path(*each)) for each in parts]
    names = [f"{name} #{place}" if names.count(name) > 1 else name for place, name in enumerate(names, 1)]
    return {name: load(path) for name, path in zip(names, paths)}


def _from_folder(path: Path) -> Results | None:
    file = path / folder.RESULTS
    if file.is_file() and _first_lines(file).startswith("{") and (results := own.read_json(file)):
        return results
    return junit.read([file for file in sorted(path.rglob("*")) if file.suffix.lower() == ".xml" and file.is_file()])


def _from_file(path: Path) -> Results | None:
    start = _first_lines(path) if path.is_file() else ""  # a pipe can be read only once
    if path.suffix.lower() == ".xml" or start.startswith(("<?xml", "<testsuite")):
        return junit.read([path])
    if re.match(r'\{\s*"', start):
        keys = _keys(start.partition("\n")[0])
        if keys and "record" in keys:
            return unfinished.shown(journal.read(path))
        if keys is None or "format" in keys:  # or else it is a log that starts with a line of JSON
            return own.read_json(path)
    ours = summary.Summaries()
    printed = log.read(ours.watch(lines.read(path)), "tests")
    return ours.results(path, folder.load) or printed


def _first_lines(path: Path) -> str:
    return "\n".join(itertools.islice(filter(None, lines.read(path)), 2)).lstrip()


def _keys(line: str) -> list[str] | None:
    """None unless the line is a whole JSON object."""
    try:
        return list(json.loads(line))
    except (ValueError, RecursionError):
        return None
