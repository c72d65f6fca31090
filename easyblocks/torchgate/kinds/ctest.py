"""A configured CMake build. Each test is a suite, but tests that share a fixture or an order are one suite."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from torchgate.config.host import Facts
from torchgate.runner.model import Launch, Site, Suite, with_urgency
from torchgate.runner.schedule import Need
from torchgate.store.fingerprint import Inputs
from torchgate.store.timings import Timing
from torchgate.util.errors import UsageError
from torchgate.worker.channel import Message


def test_folder(source: Path) -> Path:
    if not (source / "CTestTestfile.cmake").is_file():
        raise UsageError(f"{source} is not a CMake build folder with tests: it has no CTestTestfile.cmake")
    return source.resolve()


def inputs(build: Path) -> Inputs:
    """Tests often run scripts from the sources."""
    cache = build / "CMakeCache.txt"
    text = cache.read_text(errors="surrogateescape") if cache.exists() else ""
    sources = map(Path, re.findall(r"^CMAKE_HOME_DIRECTORY:\w+=(.+)", text, re.MULTILINE))
    return Inputs([build, *sources], outputs=r"Testing|(?!\.\./)(.*/)?CMakeFiles|\.ninja_\w+")


def suites(described: Sequence[Message], site: Site, timings: Mapping[str, Timing], _: Facts) -> list[Suite]:
    made = []
    for each in described:
        seconds, memory = timings.get(each["name"], (len(each["labels"]), 0))
        launch = Launch("ctest", site.cwd, site.env, tuple(site.args), job="ctest", together=tuple(each["tests"]))
        need = Need(cores=each["cores"], memory=memory, lock=each["lock"], alone=each["serial"])
        made.append(Suite(each["name"], launch, need, divisible=False, seconds=seconds))
    return with_urgency(made, gpus=False)
