"""The messages between the supervisor and a worker or its keeper. Each is one line of JSON.

A worker's first message is a ``Call``, which names the function that takes over. The JSON functions are bound at
import, since tests patch them and do not always put them back.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

Table = dict[str, Any]  # plain data, whose keys are a matter for the two modules that pass it
LIKE_THE_PROGRAM = "_TORCHGATE_PYTEST_PROGRAM"  # set if pytest is run as a program, without "python -m"
_to_json, _from_json = json.JSONEncoder().encode, json.JSONDecoder().raw_decode
_TYPES: dict[str, type[Message]] = {}


class Message:
    def __init_subclass__(cls) -> None:
        _TYPES[cls.__name__] = cls

    def encode(self) -> bytes:
        return _to_json([type(self).__name__, *vars(self).values()]).encode() + b"\n"


def decode(line: bytes | bytearray) -> Message:
    name, *values = _from_json(line.decode())[0]
    return _TYPES[name](*values)


# With the keeper


@dataclass
class Setup(Message):
    env: Mapping[str, str]  # to add
    cwd: str
    scratch: str
    log: str
    secrets: Mapping[str, str]  # the longest first, each with the text that takes its place


@dataclass
class Stop(Message):
    stacks: bool


@dataclass
class Born(Message):
    pid: int


@dataclass
class Exit(Message):
    code: int
    stacks: str = ""
    output: str = ""  # the end of it
    cpu: float = 0.0
    memory: int = 0


# With any worker


@dataclass
class Call(Message):
    function: str  # in worker/, as module.name


class Fork(Message):
    """Comes with the two sockets of the new worker."""


@dataclass
class Command(Message):
    """``[LAUNCHER] python FLAGS [-m pytest] SCRIPT ARGS``, or as much of that as the function needs."""

    script: str = ""
    args: Sequence[str] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    cwd: str = ""
    flags: Sequence[str] = ()
    launcher: Sequence[str] = ()
    bare_pytest: bool = False
    tests: Sequence[str] = ()  # if they are known beforehand, and their own runner takes them all at once
    may_fork: bool = False
    shortcuts: str = ""  # if it may take any: a folder for what the workers share
    results: str = ""  # the run's folder


@dataclass
class Preload(Message):
    """A fork server is to finish its imports, for the Command that follows."""

    gpus: int


@dataclass
class Ready(Message):
    obstacle: str  # why the server cannot be forked, if it cannot


# Discovery: Probe, Build, Devices, Command, Suites


@dataclass
class Probe(Message):
    module: str  # in worker/, with has_torch(), accelerator() and describe()
    accelerator: str | None  # if the user has named it


@dataclass
class Build(Message):
    facts: Table
    digest: str  # of torch
    contents: dict[str, str]  # digests of the other packages


@dataclass
class Devices(Message):
    gpus: list[Table]
    error: str = ""
    facts: Table = field(default_factory=dict)  # those that torch tells only with its driver started


@dataclass
class Suites(Message):
    suites: list[Table]  # each with a name, perhaps with labels, and with whatever else its kind needs
    unselected: Mapping[str, str] = field(default_factory=dict)  # by the project's own runner, with the reason
    modes: Sequence[str] = ()  # that the tests run in, such as rocm
    contents: Mapping[str, str] = field(default_factory=dict)  # digests of code that its configuration brings in
    excludes_by_prefix: bool = True  # whether a name in excluded_tests takes along all that start with it
    notes: Sequence[str] = ()
    left_out: Sequence[str] = ()  # those of the unselected that the build is the reason for, and not the arguments


# A suite: Command, Listed or Declined, Batch, and then Next, Started and Ended for each test


@dataclass
class Listed(Message):
    tests: list[str]
    serial: Sequence[str] = ()
    fixtures: Sequence[Sequence[int]] = ()  # the positions of the first and last test that use each shared one
    can_fork: bool = False
    obstacle: str = ""  # why not, if it was allowed to


@dataclass
class Declined(Message):
    reason: str


@dataclass
class Broken(Message):
    """The suite has tests that cannot be counted."""

    reason: str


@dataclass
class Batch(Message):
    stop_at_failure: bool = False
    is_retry: bool = False
    tests: Sequence[str] = ()  # all of them, with their time limit, for a runner that needs those beforehand
    timeout: float = 0
    debug: bool = False  # whether a failure opens the debugger
    trace: bool = False  # whether to tell which kernels each test calls


@dataclass
class Next(Message):
    test: str | None


@dataclass
class Started(Message):
    test: str


@dataclass
class Missing(Message):
    test: str


class Failing(Message):
    """The current test has failed, and has yet to be torn down."""


@dataclass
class Loaded(Message):
    """May come at any time."""

    paths: list[str]  # of shared libraries, and of packages and modules at the top level


@dataclass
class Ended(Message):
    outcome: str
    message: str = ""
    seconds: float = 0.0
    cause: str = "test"
    case: str = ""  # equal for attempts that ran the same parameters and skipped as many subtests
    again: bool = False  # whether it was skipped after a failure, and perhaps only because of that
    kernels: Sequence[str] = ()  # if it was traced: each as its name, device and dtype


# A handler: it sends a Command for each suite that it would start, and goes on at Next


class Busy(Message):
    """It starts a command of its own."""


@dataclass
class Handled(Message):
    failure: str


# A smoke check


@dataclass
class Check(Message):
    name: str
    gpus: list[int]
    cores: int  # in the job's affinity mask


@dataclass
class Checked(Message):
    state: str
    detail: str
    facts: Table
