"""A configured CMake build. Each test is a suite, but tests that share a fixture or an order are one suite."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from torchgate.config.host import Facts
from torchgate.kinds import runner_options
from torchgate.kinds.kind import Kind, Project, Timings
from torchgate.runner.model import Launch, Suite, with_urgency
from torchgate.runner.schedule import Need
from torchgate.store.fingerprint import Inputs
from torchgate.util.errors import UsageError
from torchgate.worker.protocol import Command, Table


class CTest(Kind):
    name, worker, runs_in_python = "ctest", "with_ctest", False

    def folder(self, source: Path) -> Path:
        if not (source / "CTestTestfile.cmake").is_file():
            raise UsageError(f"{source} is not a CMake build folder with tests: it has no CTestTestfile.cmake")
        return source.resolve()

    def review(self, command: Command, facts: Facts) -> list[str]:
        return runner_options.review(command.args, runner_options.CTEST)

    def inputs(self, folder: Path) -> Inputs:
        """Tests often run scripts from the sources."""
        cache = folder / "CMakeCache.txt"
        text = cache.read_text(errors="surrogateescape") if cache.exists() else ""
        sources = map(Path, re.findall(r"^CMAKE_HOME_DIRECTORY:\w+=(.+)", text, re.MULTILINE))
        return Inputs(
            [folder, *sources], outputs=r"Testing/(Temporary|TAG|[0-9-]+)|(?!\.\./)(.*/)?CMakeFiles|\.ninja_\w+"
        )

    def suites(self, found: Sequence[Table], project: Project, timings: Timings) -> list[Suite]:
        made = []
        for each in found:
            seconds, memory, *_ = timings.get(each["name"], (len(each["tests"]), 0))
            launch = Launch("with_ctest.run", replace(project.command, tests=each["tests"]))
            need = Need(cores=each["cores"], memory=memory, lock=each["lock"], alone=each["serial"])
            made.append(Suite(each["name"], launch, need, divisible=False, in_order=True, seconds=seconds))
        return with_urgency(made, gpus=0)
