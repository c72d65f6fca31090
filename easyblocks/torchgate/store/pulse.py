"""What a runner says of itself while it lives, for other shells and nodes. It removes the file when it ends."""

from __future__ import annotations

import contextlib
import errno
import json
import os
import platform
import time
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import NamedTuple

from torchgate.formats.reports.wording import clock
from torchgate.model.verdict import short
from torchgate.util.errors import UsageError

FORMAT = 1
FILE = "status.json"
LONGEST_SILENCE = 120  # seconds; NFS may show another node a file that is a minute old
STALE_TRIES = 5
RANGE = 0.6, 3  # of the time left, in estimates; a slow test that is still to come cannot be foreseen


class Running(NamedTuple):
    suite: str
    test: str  # empty between tests, and while they are listed
    seconds: float
    limit: float = 0  # if it is overdue

    def __str__(self) -> str:
        overdue = f", overdue (its limit is {clock(self.limit)})" if self.limit else ""
        return f"{self.suite} {short(self.test) or '(outside any test)'} for {clock(self.seconds)}{overdue}"


@dataclass
class Pulse:
    doing: str = ""  # if it is not running suites here
    suites: int = 0
    finished: int = 0  # suites
    tests: int = 0  # that have a result
    failing: int = 0
    running: list[Running] = field(default_factory=list)  # the longest first
    left: float | None = None  # seconds
    is_budget: bool = False  # whether those are what is left of a budget, and not an estimate
    # Filled in when it is written
    gone: float = 0.0  # seconds since the runner started
    deadline: float | None = None  # in those seconds
    time: float = 0.0
    node: str = ""
    pid: int = 0
    birth: str = ""  # tells the process from a later one with its id
    space: str = ""  # in which the id means that process

    def at(self, gone: float) -> Pulse:
        """The same at a later time, when less of a budget is left."""
        left = max(0, self.left - (gone - self.gone)) if self.is_budget and self.left else self.left
        return replace(self, gone=gone, left=left)

    @property
    def age(self) -> float:
        return max(0, time.time() - self.time)

    @property
    def is_ours(self) -> bool:
        return (self.pid, self.birth, self.space) == (os.getpid(), _birth(os.getpid()), _space())

    @property
    def is_here(self) -> bool:
        """Whether its process can be looked up."""
        return bool(self.space and self.space == _space() and self.birth)

    @property
    def is_alive(self) -> bool:
        """Not by the journal's lock: it may not reach other nodes, and trying it could turn a starting run away."""
        if self.is_here:
            return _birth(self.pid) in (self.birth, None) and _exists(self.pid)
        return self.age < LONGEST_SILENCE

    @property
    def time_left(self) -> str:
        if self.left is None:
            left = ""
        elif self.is_budget:
            left = f"{clock(self.left)} of the budget left" if self.left else "the budget is used up"
        else:
            left = " to ".join(_rough(self.left * each) for each in RANGE) + " left"
        deadline = self.deadline and f"deadline in {clock(max(0, self.deadline - self.gone))}"
        return ", ".join(filter(None, [left, deadline or ""]))


def _rough(seconds: float) -> str:
    return (
        f"{seconds:.0f}s" if seconds < 100 else f"{seconds / 60:.0f}m" if seconds < 6000 else f"{seconds / 3600:.1f}h"
    )


def _space() -> str:
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip() + os.readlink("/proc/self/ns/pid")
    except OSError:
        return ""


def _exists(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True


def _birth(pid: int) -> str | None:
    """Empty for a zombie, and None if the process is gone or hidden from this user."""
    try:
        state, *rest = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return None
    return "" if state == b"Z" else rest[18].decode()


def write(folder: Path, pulse: Pulse, name: str = FILE) -> None:
    """A full disk stops the run at its next result, and not here."""
    own = {"time": time.time(), "node": platform.node(), "pid": os.getpid(), "birth": _birth(os.getpid())}
    with contextlib.suppress(OSError):
        (draft := folder / f".{name}").write_text(
            json.dumps({"format": FORMAT, **vars(pulse), **own, "space": _space()})
        )
        draft.replace(folder / name)


def remove(folder: Path, name: str = FILE) -> None:
    for path in (folder / name, folder / f".{name}"):
        with contextlib.suppress(OSError):
            path.unlink()


def read(folder: Path, name: str = FILE) -> Pulse | None:
    """One that is damaged, as after a crash of its node, is that of an unknown runner that is dead."""
    for _ in range(STALE_TRIES):
        try:
            return _parse(folder / name)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (OSError, ValueError, LookupError, TypeError) as error:
            if getattr(error, "errno", None) != errno.ESTALE:
                return Pulse()
    return Pulse(time=time.time())  # NFS says so of a file that another node has just replaced


def _parse(path: Path) -> Pulse:
    document = json.loads(path.read_bytes())
    if document["format"] != FORMAT:
        raise UsageError(f"{path} has format {document['format']}, but this torchgate reads only format {FORMAT}")
    known = {each.name: document[each.name] for each in fields(Pulse) if each.name in document}
    return Pulse(**{**known, "running": list(map(Running._make, document["running"]))})
