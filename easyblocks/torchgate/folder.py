"""The folder that holds a run's journal, results and logs."""

from __future__ import annotations

import shutil
from pathlib import Path

from torchgate import journal
from torchgate.errors import UsageError
from torchgate.reports import json_report, text
from torchgate.results import Results

RESULTS, SUMMARY, LOGS = "results.json", "summary.txt", "logs"
LEAST_SPACE = 16 << 20


def check(out: Path, overwrite: bool) -> None:
    if out.exists() and not out.is_dir():
        raise UsageError(f"{out} is a file; --out needs a folder")
    if out.exists() and any(out.iterdir()):
        if not (out / journal.FILE).exists():
            raise UsageError(f"{out} is not empty and holds no torchgate results; choose another folder")
        if not overwrite:
            raise UsageError(f"{out} already holds results; choose another folder, or pass --overwrite")
    check_space(next(path for path in (out, *out.parents) if path.exists()))


def check_space(path: Path) -> None:
    free = shutil.disk_usage(path).free
    if free < LEAST_SPACE:
        raise UsageError(f"no space left on the disk of {path}: only {free >> 10} kB are free")


def create(out: Path, overwrite: bool) -> journal.Journal:
    check(out, overwrite)
    if overwrite:
        shutil.rmtree(out / LOGS, ignore_errors=True)
        for name in (RESULTS, SUMMARY, journal.FILE):
            (out / name).unlink(missing_ok=True)
    out.mkdir(parents=True, exist_ok=True)
    return journal.Journal(out)


def save(out: Path, results: Results) -> None:
    for name, lines in ((RESULTS, json_report.render(results)), (SUMMARY, text.render(results))):
        draft = out / f".{name}"
        with draft.open("w", encoding="utf-8") as file:
            file.writelines(lines)
        draft.replace(out / name)


def load(path: Path) -> Results:
    """From the journal, which is never behind results.json."""
    file = path if path.name == journal.FILE else (path if path.is_dir() else path.parent) / journal.FILE
    if not path.exists() or not file.exists() or (path.is_file() and path.name not in (journal.FILE, RESULTS)):
        raise UsageError(f"{path} is not a torchgate results folder with its {journal.FILE}")
    return journal.read(file)
