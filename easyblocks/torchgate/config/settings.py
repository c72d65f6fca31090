"""Every setting of a run, declared once in Settings, and the converters for what users write.

A declaration gives the setting its option, variable, site key and easyconfig parameter. A new one also needs its row
in docs/reference.rst.
"""

from __future__ import annotations

import os
import re
import shlex
import shutil
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Callable

from torchgate.util.errors import UsageError, prefixed, unknown
from torchgate.worker.pytorch.facts import ALL_FEATURES, GPU_ARCH

MOST_TASKS = 1000  # Slurm's default MaxArraySize allows 1001
PREFIX = "TORCHGATE_"
LONGEST_TIME = 365 * 86400


def count(value: object, least: int = 0) -> int:
    if not re.fullmatch(r"[0-9]{1,12}", text := stripped(value)) or int(text) < least:
        raise UsageError(f"{value!r} is not a whole number of at least {least}")
    return int(text)


def positive(value: object) -> int:
    return count(value, least=1)


def duration(value: object) -> float:
    match = re.fullmatch(r"([0-9]+\.?[0-9]*|\.[0-9]+) *([smh]?)", stripped(value).lower())
    seconds = float(match[1]) * {"": 1, "s": 1, "m": 60, "h": 3600}[match[2]] if match else 0
    if not 0 < seconds <= LONGEST_TIME:
        raise UsageError(f"{value!r} is not a time between zero and a year; write seconds, or 90s, 20m, 4h")
    return seconds


def stripped(value: object) -> str:
    return str(value).strip()


def word(value: object, kind: str, valid: Collection[str]) -> str:
    if (text := stripped(value).lower()) not in valid:
        raise unknown(kind, str(value), valid)
    return text


def one_of(kind: str, *valid: str) -> Callable[[object], str]:
    return lambda value: word(value, kind, valid)


def switch(value: object) -> bool:
    truths = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}
    return truths[word(value, "yes/no value", truths)]


def allowance(value: object) -> int | None:
    """EasyBuild's True, False or a number. None stands for any number."""
    text = stripped(value).lower()
    return None if text == "true" else 0 if text == "false" else count(value)


def path(value: object) -> str:
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        raise UsageError(f"{value!r} is not a path")
    return os.path.abspath(os.path.expandvars(os.path.expanduser(value.strip())))


def folder_or_switch(value: object) -> str | None:
    """None stands for the default folder, and an empty text for no folder."""
    try:
        return None if switch(value) else ""
    except UsageError:
        return path(value)


def program(value: object) -> str:
    found = shutil.which(os.path.expanduser(stripped(value)))
    if found is None:
        raise UsageError(f"{value} is not a program that can be run")
    return os.path.abspath(found)


def names(value: object) -> tuple[str, ...]:
    """A list, or one text with commas or spaces."""
    texts = value if isinstance(value, (list, tuple)) else [value]
    if not all(isinstance(text, str) for text in texts):
        raise UsageError(f"expected a list of names, not {value!r:.60}")
    return tuple(",".join(map(str, texts)).replace(",", " ").split())


def features(value: object) -> tuple[str, ...]:
    given = tuple(map(str.lower, names(value)))
    for name in (name.removeprefix("no-") for name in given):
        if not re.fullmatch(GPU_ARCH, name):
            word(name, "feature", ALL_FEATURES)
    return given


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


def slurm_gpus(value: object) -> str | None:
    return None if stripped(value) == "0" else stripped(value)


def slurm_options(value: object) -> tuple[str, ...]:
    for option in words(value):
        if re.match(r"-M|--clusters?(=|$)|-W$|--wait$|--wrap|--test-only", option):
            raise UsageError(f"torchgate cannot track jobs with {option}; for another cluster, set SLURM_CLUSTERS")
    return words(value)


def tasks(value: object) -> int:
    if positive(value) > MOST_TASKS:
        raise UsageError(f"{value} is above the limit of {MOST_TASKS}")
    return count(value)


@dataclass(frozen=True)
class Setting:
    convert: Callable[[object], Any]
    default: Any
    metavar: str
    help: str
    default_text: str = ""  # for help and manual, where the value itself would not be clear
    option: str = ""  # if it is not the setting's name
    commands: Collection[str] = ("run", "plan")  # those that have the option
    repeatable: bool = False
    parameter: str = ""  # its name in an easyconfig
    pytorch_only: bool = False  # the generic easyblocks lack the parameter
    needs_runner: bool = False  # eb warns of the parameter if runtest is a command that torchgate cannot supervise
    limit: str = ""  # the field of Results that holds it; `torchgate report` can judge again with another value

    @property
    def description(self) -> str:
        default = self.default_text or ("" if self.convert is switch or self.default in (None, ()) else self.default)
        return self.help if default == "" else f"{self.help} (default: {default})"


def _setting(*args: Any, **keywords: Any) -> Any:
    setting = Setting(*args, **keywords)
    return field(default=setting.default, metadata={"setting": setting})


@dataclass(frozen=True)
class Settings:
    max_failed_tests: int = _setting(
        count,
        10,
        "N",
        "reject the build if more than N tests fail",
        parameter="max_failed_tests",
        limit="max_failed_tests",
    )
    max_failed_gpu_tests: int | None = _setting(
        count,
        None,
        "N",
        "reject the build if more than N GPU variants of PyTorch's device-generic tests fail",
        "0.2% of those that ran, and at least 10",
        parameter="max_failed_gpu_tests",
        pytorch_only=True,
        limit="max_failed_gpu_tests",
    )
    allow_missing_failures: int | None = _setting(
        allowance,
        0,
        "N|true",
        "accept up to N suites that cannot start or finish, or any number with true",
        parameter="allow_missing_failures",
        limit="allowed_broken",
    )
    max_flaky: int | None = _setting(
        count,
        None,
        "N",
        "reject the build if more than N tests pass only on a retry",
        parameter="max_flaky",
        limit="max_flaky",
    )
    max_wrong: int | None = _setting(
        count,
        None,
        "N",
        "reject the build if more than N tests give wrong results, confirmed or not",
        "reject it if one is confirmed",
        parameter="max_wrong",
        limit="max_wrong",
    )
    baseline: str | None = _setting(
        path,
        None,
        "RESULTS",
        "compare with these results of an earlier, good run",
        commands=["run", "report", "smoke"],
        parameter="test_baseline",
    )
    max_lost: int | None = _setting(
        count,
        None,
        "N",
        "reject the build if more than N tests that ran in the baseline do not run now",
        "1% of them",
        parameter="max_lost",
        limit="max_lost",
    )
    max_regressions: int | None = _setting(
        count,
        None,
        "N",
        "reject the build if more than N failed tests pass in the baseline or with the reference",
        parameter="max_regressions",
        limit="max_regressions",
    )
    expect: tuple[str, ...] = _setting(
        features,
        (),
        "FEATURE",
        "features that torch must have, such as cuda; no-FEATURE accepts a build without that feature",
        repeatable=True,
        parameter="expect_features",
    )
    test_timeout: float = _setting(
        duration,
        20 * 60,
        "T",
        "time limit for one test, in seconds or as 90s, 20m, 4h",
        "20m",
        commands=("run", "plan", "smoke"),
        parameter="test_timeout",
        needs_runner=True,
    )
    suite_timeout: float | None = _setting(
        duration,
        None,
        "T",
        "time limit for one suite",
        "4h, or 10s per test if that is more",
        parameter="suite_timeout",
    )
    retries: int = _setting(
        count, 2, "N", "retry a failed test up to N times", parameter="test_retries", needs_runner=True
    )
    profile: str = _setting(
        one_of("profile", "quick", "core", "full"),
        "full",
        "NAME",
        "which suites to run: quick, core or full",
        parameter="test_profile",
        pytorch_only=True,
        needs_runner=True,
    )
    budget: float | None = _setting(
        duration,
        None,
        "T",
        "run a sample of the tests that fits in this time",
        parameter="test_budget",
        needs_runner=True,
    )
    seed: int = _setting(count, 0, "N", "random seed for the sample of a budget and for the inputs of the kernel check")
    jobs: int | None = _setting(positive, None, "N", "number of cores to use", "all")
    fork: bool = _setting(
        switch, True, "", "start a new Python for every test process instead of forking (slower)", option="--no-fork"
    )
    shortcuts: bool = _setting(
        switch, True, "", "turn off torchgate's speed-ups inside PyTorch's tests", option="--no-shortcuts"
    )
    deadline: float | None = _setting(
        duration, None, "T", "stop the whole run after this time, and reject it as unfinished"
    )
    fail_fast: bool = _setting(switch, False, "", "stop as soon as it is certain that the build is rejected")
    only_failed: bool = _setting(
        switch, False, "", "like --resume, but also run the failed tests again", commands=["run"]
    )
    reference: str | None = _setting(
        program,
        None,
        "PYTHON",
        "a Python with another PyTorch; the failed tests also run there, and kernels and speed are compared with it",
        commands=["run", "smoke"],
        parameter="test_reference",
        needs_runner=True,
    )
    cache: str | None = _setting(
        folder_or_switch,
        None,
        "DIR",
        "folder in which builds and results are kept, or false to keep nothing",
        "in EasyBuild's software folder, until the installation succeeds",
        commands=(),
        parameter="build_cache",
        pytorch_only=True,
    )
    keep_tests: bool = _setting(
        switch,
        True,
        "",
        "save the tests in the installation, for torchgate verify",
        commands=(),
        parameter="keep_tests",
        pytorch_only=True,
    )
    skip_smoke: tuple[str, ...] = _setting(
        lambda value: tuple(map(str.lower, names(value))),
        (),
        "CHECK",
        "names or globs of smoke checks to skip",
        option="--skip",
        commands=["smoke", "verify"],
        repeatable=True,
        parameter="skip_smoke_checks",
        pytorch_only=True,
    )
    neighbours: tuple[str, ...] = _setting(
        neighbours,
        (),
        "NAME",
        "packages that must work together with torch, written as jax or jax=MODULE",
        option="--neighbour",
        commands=["smoke", "verify"],
        repeatable=True,
        parameter="smoke_neighbours",
        pytorch_only=True,
    )
    backend: str = _setting(
        one_of("backend", "local", "slurm"),
        "local",
        "NAME",
        "where tests run: local or slurm",
        parameter="test_backend",
    )
    slurm_partition: str | None = _setting(stripped, None, "NAME", "the partition for the jobs")
    slurm_account: str | None = _setting(stripped, None, "NAME", "the account for the jobs")
    slurm_gpus: str | None = _setting(slurm_gpus, None, "[TYPE:]N", "GPUs for each job")
    slurm_time: float | None = _setting(duration, None, "T", "time limit for each job")
    slurm_options: tuple[str, ...] = _setting(slurm_options, (), "TEXT", "more options for sbatch")
    slurm_tasks: int = _setting(tasks, 4, "N", "number of jobs that share the suites")
    slurm_resubmits: int = _setting(count, 3, "N", "submit unfinished suites again up to N times")
    slurm_wait: float = _setting(duration, 48 * 3600, "T", "stop with an error if no job has run for this long", "48h")
    slurm_folder: str | None = _setting(
        path, None, "DIR", "folder for results that all nodes can write to", commands=()
    )

    def suite_limit(self, tests: int, longer: Iterable[float] = ()) -> float:
        """By default, more than a slow but healthy machine needs. The tests' limits above the usual one are added."""
        return self.suite_timeout or max(4 * 3600, 10 * tests) + sum(longer)

    def limits(self) -> dict[str, Any]:
        """The settings that the verdict needs, by their names in Results."""
        return {limit: getattr(self, name) for name, limit in LIMITS.items()}


SETTINGS: dict[str, Setting] = {each.name: each.metadata["setting"] for each in fields(Settings)}
LIMITS = {name: setting.limit for name, setting in SETTINGS.items() if setting.limit}
# Those that a report shows. The others say where and for whom the tests run, which is a site's own business.
BEAR_ON_THE_VERDICT = (
    *LIMITS,
    *("baseline", "reference", "expect", "profile", "budget", "seed", "deadline", "fail_fast", "only_failed"),
    *("test_timeout", "suite_timeout", "retries", "fork", "shortcuts", "skip_smoke"),
)
PARAMETERS = {setting.parameter: name for name, setting in SETTINGS.items() if setting.parameter}


def option(name: str) -> str:
    return SETTINGS[name].option or "--" + name.replace("_", "-")


def convert(name: str, value: object, written_as: str) -> Any:
    with prefixed(written_as):
        return SETTINGS[name].convert(value)


def from_environment(environ: Mapping[str, str]) -> dict[str, Any]:
    known = {PREFIX + name.upper(): name for name in SETTINGS}
    values = {}
    for variable, value in environ.items():
        if variable in known and value.strip():
            values[known[variable]] = convert(known[variable], value, variable)
        elif variable.startswith(PREFIX) and variable not in (*known, PREFIX + "RULES"):
            raise unknown("environment variable", variable, [*known, PREFIX + "RULES"])
    return values
