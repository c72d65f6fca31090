"""What the pipeline needs to know about a kind of project."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from torchgate.config.host import Facts
from torchgate.config.rules.model import Layer, Rule
from torchgate.config.rules.policy import RuleFor
from torchgate.config.settings import Settings
from torchgate.kinds import environment
from torchgate.kinds.topics import Topic
from torchgate.runner.model import Launch, Suite
from torchgate.store.fingerprint import Inputs
from torchgate.store.timings import Timing
from torchgate.worker.protocol import Command, Suites, Table

Timings = Mapping[str, Timing]
SHORTEST_PARTED = 20  # seconds; a shorter suite would gain little, and keeps its tests in one process


@dataclass
class Project:
    """Where and how a project's tests are started."""

    command: Command  # with their folder, environment and arguments
    scratch: Path
    facts: Facts
    may_part: bool = False  # whether suites may be parted by device


def on_gpu_node(
    suite: Suite, project: Project, timing: Timing | None, has_variants: bool, is_for_cpu: Callable[[str], bool]
) -> Suite:
    """Until it has been timed here, the variants for the GPU are taken to need as long as those for the CPU."""
    part = timing.gpu_part if timing else None
    if part is None and has_variants:
        suite, part = replace(suite, seconds=2 * suite.seconds), 0.5
    if not (project.may_part and suite.divisible) or suite.seconds < SHORTEST_PARTED:
        return suite
    return replace(suite, is_for_cpu=is_for_cpu, gpu_part=1 if part is None else part)


class Kind(ABC):
    name: str
    worker: str  # the module in worker/ that lists its suites
    lister = "{name} in {folder}"  # what messages call the project's own runner
    has_profiles = False
    is_pytorch = False
    runs_in_python = True  # or else torchgate's own Python will do
    shipped_timings: Sequence[Path] = ()

    @abstractmethod
    def folder(self, source: Path) -> Path:
        """Where the tests of a source folder are. Raises if there are none."""

    @abstractmethod
    def inputs(self, folder: Path) -> Inputs: ...

    @abstractmethod
    def suites(self, found: Sequence[Table], project: Project, timings: Timings) -> list[Suite]:
        """From what its worker module has found."""

    def takes(self, rule: Rule) -> bool:
        """The shipped rules are for PyTorch."""
        return self.is_pytorch or rule.layer is not Layer.CATALOGUE

    def topics(self, suites: Sequence[str], gpus: bool) -> dict[str, Topic]:
        """The suites that a budget serves first."""
        return {}

    def environment(self, inherited: Mapping[str, str], scratch: Path) -> dict[str, str]:
        return environment.private(inherited, scratch)

    def fork_server(self, command: Command) -> Launch | None:
        return None

    def check(self, folder: Path, facts: Facts) -> None:  # noqa: B027 - most kinds have nothing to check
        """Raises if the tests are not for what is installed."""

    def review(self, command: Command, facts: Facts) -> list[str]:
        """Notes on what will not be as the user may expect. Raises for arguments that cannot be honoured."""
        return []

    def filters_tests(self, args: Sequence[str]) -> bool:
        """Whether these arguments may leave out some tests of a suite."""
        return not all(re.fullmatch(r"-[vqsx]+|-r\w+|--(verbose|quiet|tb=.*|output-on-failure)", arg) for arg in args)

    def profile(self, name: str, found: Suites) -> set[str] | None:
        """The suites of a profile. None stands for all."""
        return None

    def lists(self, folder: Path, found: Suites, settings: Settings) -> list[RuleFor]:
        """What the project's own files say about single tests."""
        return []
