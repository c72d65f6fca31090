"""The folder that holds a run's journal, results and logs."""

from __future__ import annotations

import contextlib
import gzip
import shutil
import tarfile
from collections.abc import Iterable, Iterator
from dataclasses import replace
from enum import Enum, auto
from pathlib import Path

from torchgate.formats.reports import json_report, text
from torchgate.model import kernels, unfinished
from torchgate.model.events import Event
from torchgate.model.parts import joined
from torchgate.model.results import Results, State
from torchgate.store import journal, lock, pulse
from torchgate.util import disk
from torchgate.util.errors import OtherRun, UsageError
from torchgate.worker.kernel_faults import REPRODUCERS

RESULTS, SUMMARY, LOGS, REFERENCE = "results.json", "summary.txt", "logs", "reference"
TASKS, STAGE = "tasks", "stage"  # while there are tasks on other nodes
REQUEST = "request.json"  # in a task's folder
PACKED_LOGS = "logs.tar.gz"
IN_INSTALLATION = ("torchgate", "torchgate-PyTorch", "torchgate-*")  # by itself, or in a bundle
NOT_COPIED = ("request.*", lock.CLAIMS)  # the requests of tasks that are left may hold secrets
LEAST_SPACE = 16 << 20


class Mode(Enum):
    """What becomes of the results that a folder holds."""

    NEW = auto()  # there must be none
    OVERWRITE = auto()
    RESUME = auto()


@contextlib.contextmanager
def claim(out: Path, mode: Mode) -> Iterator[journal.Journal]:
    """Lock the folder. A run that ends before its first record leaves it as it was."""
    if out.exists() and not out.is_dir():
        raise UsageError(f"{out} is a file; --out needs a folder")
    if out.exists() and any(out.iterdir()) and not (out / journal.FILE).exists():
        raise OtherRun(f"{out} is not empty and holds no torchgate results; choose another folder")
    check_space(out)
    is_new, had_journal = not out.exists(), (out / journal.FILE).exists()
    out.mkdir(parents=True, exist_ok=True)
    is_unused = False
    try:
        with journal.Journal(out) as opened:
            try:
                if mode is Mode.NEW and not opened.is_empty:
                    raise UsageError(
                        f"{out} already holds results; choose another folder, or pass --resume or --overwrite"
                    )
                if mode is Mode.RESUME:
                    opened.load()
                yield opened
            finally:
                is_unused = opened.is_empty and not had_journal and not (out / TASKS).exists()
    finally:
        if is_unused:  # only now, since NFS cannot remove a file that is open
            shutil.rmtree(out if is_new else out / LOGS, ignore_errors=True)
            with contextlib.suppress(OSError):
                (out / journal.FILE).unlink()


def recorded(out: Path) -> int | None:
    """When its journal was last written, if it has one."""
    return (out / journal.FILE).stat().st_mtime_ns if (out / journal.FILE).exists() else None


def check_space(path: Path) -> None:
    if (free := disk.free(path)) < LEAST_SPACE:
        raise UsageError(f"no space left on the disk of {path}: only {free >> 10} kB are free")


def clear(out: Path, opened: journal.Journal) -> None:
    for name in (RESULTS, SUMMARY):
        (out / name).unlink(missing_ok=True)
    for name in (LOGS, REFERENCE, REPRODUCERS):
        shutil.rmtree(out / name, ignore_errors=True)
    opened.clear()


def save(out: Path, results: Results, names: Iterable[str] = (RESULTS, SUMMARY)) -> None:
    for name in names:
        draft = out / f".{name}"
        with draft.open("w", encoding="utf-8") as file:
            file.writelines((json_report if name == RESULTS else text).render(results))
        draft.replace(out / name)


def amend(out: Path, event: Event) -> Results:
    """Add to the results of a run that has ended."""
    with journal.Journal(out) as opened:
        opened.load()
        opened.add(event)
    save(out, results := load(out))
    return results


def tidy_reproducers(out: Path, results: Results) -> None:
    """Keep those of the faulty kernels, and not those of their callers or of what a rule or a resume has cleared."""
    if (out / REPRODUCERS).is_symlink():  # in a Slurm task, which has only a part of the results
        return
    wanted = {out / kernel.reproducer for kernel in kernels.Faults(results).causes}
    for path in set((out / REPRODUCERS).glob("*")) - wanted:
        path.unlink(missing_ok=True)
    with contextlib.suppress(OSError):
        (out / REPRODUCERS).rmdir()


def copy(out: Path, target: Path) -> None:
    shutil.copytree(out, target, symlinks=True, ignore=shutil.ignore_patterns(*NOT_COPIED))
    with contextlib.suppress(UsageError):  # of a run that has not begun
        save(target, load(target))  # its commands name the folder


def pack(out: Path, target: Path) -> Results:
    """A small copy for an installation. Its files are new ones, which get the group and the modes of that place."""
    (target / REPRODUCERS if (out / REPRODUCERS).exists() else target).mkdir(parents=True, exist_ok=True)
    for path in (out / REPRODUCERS).glob("*"):
        shutil.copyfile(path, target / REPRODUCERS / path.name)
    with tarfile.open(target / PACKED_LOGS, "w:gz", compresslevel=6) as archive:
        for name in (name for name in (LOGS, REFERENCE) if (out / name).exists()):
            archive.add(out / name, name)
    with (out / journal.FILE).open("rb") as plain, gzip.open(target / journal.PACKED, "wb", 6) as packed:
        shutil.copyfileobj(plain, packed)
    save(target, results := load(target))  # its commands name the folder
    return results


def find_journal(path: Path) -> Path | None:
    """In a results folder, beside one of its files, or in the installation that has this prefix."""
    if path.name in (journal.FILE, journal.PACKED):
        return path if path.is_file() else None
    folders = [path.parent] if path.name == RESULTS and path.is_file() else [path]
    folders += [each for name in IN_INSTALLATION for each in sorted(path.glob(f"easybuild/{name}"))]
    files = (folder / name for folder in folders for name in (journal.FILE, journal.PACKED))
    return next(filter(Path.is_file, files), None)


def load(path: Path) -> Results:
    """From the journal, which is never behind results.json."""
    if not (file := find_journal(path)):
        raise UsageError(f"{path} is not a torchgate results folder with its {journal.FILE}")
    runner = pulse.read(file.parent)
    if not runner and not file.stat().st_size:
        raise UsageError(f"{file} is empty: it is damaged, or its run has not begun")
    results = journal.read(file)
    if not runner or runner.is_ours:  # a run may have the results that it replaces as its baseline
        return unfinished.shown(results)
    # Until a runner has begun, the journal is that of the run before it.
    results = with_tasks(file.parent, results, journal.Follower())
    return unfinished.shown(results, State.GOING if runner.is_alive else State.DEAD)


def shares(out: Path) -> list[Path]:
    """The folders of the Slurm tasks that run suites, and have yet to be merged."""
    return sorted((out / TASKS).glob("torchgate-share-*"))


def with_tasks(out: Path, results: Results, follower: journal.Follower) -> Results:
    """With what those tasks have recorded so far."""
    suites = dict(results.suites)
    for place in shares(out):
        with contextlib.suppress(OSError, UsageError):  # it is being made, or merged
            theirs = joined(replace(results, suites=suites), follower.read(place / journal.FILE))
            names = theirs.by_name().keys()
            suites = {key: suite for key, suite in suites.items() if suite.name not in names} | theirs.suites
    return replace(results, suites=suites)
