"""Any pytest project, with a suite for each of its files. A file runs whole, in order, in a new interpreter."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from torchgate.config.host import Facts
from torchgate.kinds import runner_options
from torchgate.kinds.environment import gpu_shares
from torchgate.kinds.kind import Kind, Project, Timings
from torchgate.runner.model import Launch, Suite
from torchgate.runner.schedule import Need
from torchgate.store.fingerprint import Inputs
from torchgate.util.errors import UsageError
from torchgate.worker.protocol import Command, Table

CONFIGURATION = ("conftest.py", "pytest.ini", "pytest.toml", "pyproject.toml", "setup.cfg", "tox.ini")


class Pytest(Kind):
    name, worker = "pytest", "with_pytest"

    def folder(self, source: Path) -> Path:
        if not source.is_dir():
            raise UsageError(f"{source} is not a folder; name the one in which pytest is run")
        return source.resolve()

    def review(self, command: Command, facts: Facts) -> list[str]:
        return runner_options.review(command.args, runner_options.PYTEST)

    def inputs(self, folder: Path) -> Inputs:
        return Inputs([folder, *(parent / name for parent in folder.parents for name in CONFIGURATION)])

    def suites(self, found: Sequence[Table], project: Project, timings: Timings) -> list[Suite]:
        made = []
        for each in found:
            seconds, memory, *_ = timings.get(each["name"], (1 + each["size"] / 2000, 0))
            launch = Launch("with_pytest.run", replace(project.command, script=each["path"]))
            need = Need(memory=memory, gpu_shares=gpu_shares(project.facts))
            made.append(
                Suite(each["name"], launch, need, divisible=False, in_order=True, seconds=seconds, urgency=seconds)
            )
        return made
