"""The kinds of project that can be tested."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Callable, NamedTuple

from torchgate.config.host import Facts
from torchgate.kinds import ctest, environment, pytest, pytorch
from torchgate.runner.model import Site, Suite
from torchgate.store.fingerprint import Inputs
from torchgate.store.timings import Timing
from torchgate.worker.channel import Message


class Kind(NamedTuple):
    folder: Callable[[Path], Path]  # where the tests of a source folder are
    environment: Callable[[Mapping[str, str], Path], dict[str, str]]
    suites: Callable[[Sequence[Message], Site, Mapping[str, Timing], Facts], list[Suite]]
    inputs: Callable[[Path], Inputs]


PYTORCH = "pytorch"
KINDS = {
    PYTORCH: Kind(pytorch.test_folder, environment.for_pytorch, pytorch.suites, pytorch.inputs),
    "pytest": Kind(pytest.test_folder, environment.private, pytest.suites, pytest.inputs),
    "ctest": Kind(ctest.test_folder, environment.private, ctest.suites, ctest.inputs),
}
