"""Opens whichever kind of results a user points at."""

from __future__ import annotations

from pathlib import Path

from torchgate import folder, journal
from torchgate.errors import UsageError
from torchgate.importers import junit, log
from torchgate.results import Results

KINDS = "a torchgate results folder, a log with run_test.py's output, or a test-reports folder of XML"


def load(path: Path) -> Results:
    if not path.exists():
        raise UsageError(f"there is no {path}")
    if (path / journal.FILE).exists() or path.name in (journal.FILE, folder.RESULTS):
        return folder.load(path)
    try:
        if path.is_dir() or path.suffix.lower() == ".xml":
            files = [file for file in (sorted(path.rglob("*")) if path.is_dir() else [path]) if file.is_file()]
            results = junit.read([file for file in files if file.suffix.lower() == ".xml"])
        else:
            results = log.read(path, "tests")
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    if results is None:
        raise UsageError(f"{path} holds no results of tests; expected {KINDS}")
    return results
