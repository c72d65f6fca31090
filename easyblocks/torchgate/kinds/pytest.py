"""Any pytest project, with a suite for each of its files."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from torchgate.config.host import Facts
from torchgate.runner.model import Launch, Site, Suite
from torchgate.runner.schedule import Need
from torchgate.store.fingerprint import Inputs
from torchgate.store.timings import Timing
from torchgate.util.errors import UsageError
from torchgate.worker.channel import Message

CONFIGURATION = ("conftest.py", "pytest.ini", "pytest.toml", "pyproject.toml", "setup.cfg", "tox.ini")


def test_folder(source: Path) -> Path:
    if not source.is_dir():
        raise UsageError(f"{source} is not a folder; name the one in which pytest is run")
    return source.resolve()


def inputs(folder: Path) -> Inputs:
    return Inputs([folder, *(parent / name for parent in folder.parents for name in CONFIGURATION)])


def suites(described: Sequence[Message], site: Site, timings: Mapping[str, Timing], _: Facts) -> list[Suite]:
    made = []
    for each in described:
        seconds, memory = timings.get(each["name"], (1 + each["size"] / 2000, 0))
        launch = Launch(each["path"], site.cwd, site.env, tuple(site.args), job="pytest")
        # Not split, since a project's tests may rely on those before them.
        need = Need(memory=memory, gpu_shares=1)
        made.append(Suite(each["name"], launch, need, divisible=False, seconds=seconds, urgency=seconds))
    return made
