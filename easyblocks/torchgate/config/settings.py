"""The tunable values of a run, and their conversion from whatever form a user wrote them in."""

from __future__ import annotations

import os
import re
import shlex
import shutil
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Callable

from torchgate.util.errors import UsageError, unknown

PROFILES = ("quick", "core", "full")
BACKENDS = ("local", "slurm")
MOST_TASKS = 1000  # Slurm's default MaxArraySize allows 1001
PREFIX = "TORCHGATE_"
LONGEST_TIME = 365 * 86400


@dataclass(frozen=True)
class Settings:
    max_failed_tests: int = 10
    allow_missing_failures: int | None = 0  # None: any number
    max_flaky: int | None = None
    test_timeout: float = 20 * 60
    suite_timeout: float | None = None
    retries: int = 2
    profile: str = "full"
    jobs: int | None = None
    fork: bool = True
    deadline: float | None = None
    only_failed: bool = False
    reference: str | None = None  # a Python
    cache: str | None = None
    skip_smoke: tuple[str, ...] = ()
    neighbours: tuple[str, ...] = ()
    backend: str = "local"
    slurm_partition: str | None = None
    slurm_account: str | None = None
    slurm_gpus: str | None = None
    slurm_time: float | None = None
    slurm_options: tuple[str, ...] = ()
    slurm_tasks: int = 4
    slurm_resubmits: int = 3
    slurm_folder: str | None = None

    def suite_limit(self, tests: int) -> float:
        """By default, more than a slow but healthy machine needs."""
        return self.suite_timeout or max(4 * 3600, 10 * tests)


def count(value: object, least: int = 0) -> int:
    if not re.fullmatch(r"[0-9]{1,12}", text := str(value).strip()) or int(text) < least:
        raise UsageError(f"{value!r} is not a whole number of at least {least}")
    return int(text)


def duration(value: object) -> float:
    match = re.fullmatch(r"([0-9]+\.?[0-9]*|\.[0-9]+) *([smh]?)", str(value).strip().lower())
    seconds = float(match[1]) * {"": 1, "s": 1, "m": 60, "h": 3600}[match[2]] if match else 0
    if not 0 < seconds <= LONGEST_TIME:
        raise UsageError(f"{value!r} is not a time between zero and a year; write seconds, or 90s, 20m, 4h")
    return seconds


def word(value: object, kind: str, valid: Collection[str]) -> str:
    if (text := str(value).strip().lower()) not in valid:
        raise unknown(kind, str(value), valid)
    return text


def switch(value: object) -> bool:
    truths = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}
    return truths[word(value, "truth value", truths)]


def allowance(value: object) -> int | None:
    """EasyBuild's True, False or a number."""
    text = str(value).strip().lower()
    return None if text == "true" else 0 if text == "false" else count(value)


def path(value: object) -> str:
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        raise UsageError(f"{value!r} is not a path")
    return os.path.abspath(os.path.expandvars(os.path.expanduser(value.strip())))


def program(value: object) -> str:
    found = shutil.which(os.path.expanduser(str(value).strip()))
    if found is None:
        raise UsageError(f"{value} is not a program that can be run")
    return os.path.abspath(found)


def names(value: object) -> tuple[str, ...]:
    """A list, or one text with commas or spaces."""
    texts = value if isinstance(value, (list, tuple)) else [value]
    if not all(isinstance(text, str) for text in texts):
        raise UsageError(f"expected a list of names, not {value!r:.60}")
    return tuple(",".join(map(str, texts)).replace(",", " ").split())


def neighbours(value: object) -> tuple[str, ...]:
    for name in names(value):
        if not re.fullmatch(r"[A-Za-z_][\w.]*(=\S+)?", name):
            raise UsageError(f"{name!r} is not a name to import, such as jax, or jax=MODULE")
    return names(value)


def words(value: object) -> tuple[str, ...]:
    """A list, or one text as a shell would split it."""
    try:
        return tuple(map(str, value) if isinstance(value, (list, tuple)) else shlex.split(str(value)))
    except ValueError as error:
        raise UsageError(f"{value!r}: {error}") from None


def slurm_options(value: object) -> tuple[str, ...]:
    for option in words(value):
        if re.match(r"-M|--clusters?(=|$)|-W$|--wait$|--wrap|--test-only", option):
            raise UsageError(f"with {option} the jobs could not be followed; for another cluster, set SLURM_CLUSTERS")
    return words(value)


def tasks(value: object) -> int:
    if count(value, least=1) > MOST_TASKS:
        raise UsageError(f"{value} is above the limit of {MOST_TASKS}")
    return count(value)


CONVERTERS: dict[str, Callable[[object], Any]] = {
    "max_failed_tests": count,
    "allow_missing_failures": allowance,
    "max_flaky": count,
    "test_timeout": duration,
    "suite_timeout": duration,
    "retries": count,
    "profile": lambda value: word(value, "profile", PROFILES),
    "jobs": lambda value: count(value, least=1),
    "fork": switch,
    "deadline": duration,
    "only_failed": switch,
    "reference": program,
    "cache": path,
    "skip_smoke": lambda value: tuple(name.lower() for name in names(value)),
    "neighbours": neighbours,
    "backend": lambda value: word(value, "backend", BACKENDS),
    "slurm_partition": lambda value: str(value).strip(),
    "slurm_account": lambda value: str(value).strip(),
    "slurm_gpus": lambda value: str(value).strip() if str(value).strip() != "0" else None,
    "slurm_time": duration,
    "slurm_options": slurm_options,
    "slurm_tasks": tasks,
    "slurm_resubmits": count,
    "slurm_folder": path,
}


def convert(name: str, value: object, written_as: str) -> Any:
    try:
        return CONVERTERS[name](value)
    except UsageError as error:
        raise UsageError(f"{written_as}: {error}") from None


def from_environment(environ: Mapping[str, str]) -> dict[str, Any]:
    known = {PREFIX + name.upper(): name for name in CONVERTERS}
    values = {}
    for variable, value in environ.items():
        if variable in known and value.strip():
            values[known[variable]] = convert(known[variable], value, variable)
        elif variable.startswith(PREFIX) and variable not in (*known, PREFIX + "RULES"):
            nearest = unknown("setting", variable.removeprefix(PREFIX), [*CONVERTERS, "rules"])
            raise UsageError(f"environment variable {variable}: {nearest}")
    return values
