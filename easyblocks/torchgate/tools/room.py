"""Whether a job has the time and the disk for PyTorch's build and tests. All of these are estimates."""

from __future__ import annotations

import contextlib
import os
import re
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from torchgate.config.host import Facts
from torchgate.config.settings import Settings
from torchgate.formats.reports.wording import clock
from torchgate.kinds import kernels
from torchgate.model.verdict import plural
from torchgate.slurm.client import Client
from torchgate.store import timings
from torchgate.util import disk
from torchgate.util.errors import UsageError

# Rough needs in GB, for the CPU and for GPUs: of the build folder, of the tests in TMPDIR, and of a kept build
NEEDS = {"the build": (8, 25), "the tests": (3, 6), "keeping the build": (1, 4)}


def time_warnings(suites: Iterable[str], settings: Settings, cores: int, environ: Mapping[str, str]) -> Iterator[str]:
    if settings.backend != "local" or (left := _seconds_left(environ)) is None:
        return
    known, cores = timings.load(kernels.TIMINGS), settings.jobs or cores
    work = sum(known.get(suite, timings.NOT_TIMED).seconds for suite in suites)
    if (seconds := settings.budget or work / cores) > left:
        yield (
            f"the tests alone may take {clock(seconds)} on {plural(cores, 'core')}, and this job has "
            f"{clock(max(0, left))} left. If the build is kept, run the same eb command in another job to continue"
        )


def _seconds_left(environ: Mapping[str, str]) -> float | None:
    """Of the Slurm job. It has the variable from 23.02 on."""
    if (end := environ.get("SLURM_JOB_END_TIME", "")).isdecimal():
        return int(end) - time.time()
    if job := environ.get("SLURM_JOB_ID"):
        with contextlib.suppress(UsageError, ValueError):  # as for UNLIMITED
            said = Client(environ).call("squeue", "--noheader", f"--jobs={job}", "--format=%L")
            numbers = map(int, reversed(re.split("[-:]", said.strip())))
            return sum(number * unit for number, unit in zip(numbers, (1, 60, 3600, 86400)))
    return None


def disk_warnings(facts: Facts, build: Path, temporary: Path, cache: Path | None) -> Iterator[str]:
    """Folders on one file system share its room. A quota does not show here."""
    needs: dict[int, dict[str, int]] = defaultdict(dict)
    places: dict[int, Path] = {}
    for (purpose, sizes), folder in zip(NEEDS.items(), (build, temporary, cache)):
        if folder:
            device = os.stat(disk.nearest_existing(folder)).st_dev
            needs[device][purpose] = sizes[facts.accelerator != "cpu"]
            places[device] = folder
    for device, folder in places.items():
        needed, free = sum(needs[device].values()), disk.free(folder) / 1e9
        if free < needed:
            yield f"{' and '.join(needs[device])} may need about {needed} GB, and {folder} has {free:.1f} GB free"
