"""What the gate is asked to test."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torchgate.rules.files import Configuration


@dataclass(frozen=True)
class Request:
    source: Path
    python: str
    environ: Mapping[str, str]
    configuration: Configuration
    suites: Sequence[str] = ()
    tests: Sequence[str] = ()
    run_test_args: Sequence[str] = ()
    assumed: Mapping[str, Any] = field(default_factory=dict)
    command: str | None = None  # a shell command, to run in the source folder in place of the suites
    repeat_prefix: str = ""  # what a shell needs before a command that runs a test again
    temporary: Sequence[Path] = ()  # folders on this node that the tests need, and that have other names next time
