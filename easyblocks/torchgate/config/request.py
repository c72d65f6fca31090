"""What torchgate is asked to test."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from torchgate.config.host import Facts
from torchgate.config.rules.files import Configuration
from torchgate.config.rules.model import Override, Rule
from torchgate.config.settings import Settings
from torchgate.util.secrets import Secrets, find

PYTORCH_KINDS = ("pytorch", "kernels")  # with a source tree, and without


@dataclass(frozen=True)
class Request:
    source: Path
    python: str
    environ: Mapping[str, str]
    configuration: Configuration
    suites: Sequence[str] = ()
    tests: Sequence[str] = ()
    args: Sequence[str] = ()  # for run_test.py, pytest or ctest
    kind: str = "pytorch"
    assumed: Mapping[str, Any] = field(default_factory=dict)
    command: str | None = None  # a shell command, to run in the source folder in place of the suites
    variables: Mapping[str, str] | None = None  # what an easyconfig's test command has added to environ, less secrets
    kept_tests: str = ""  # the archive from which the source was unpacked
    temporary: Sequence[Path] = ()  # folders on this node that the tests need, and that have other names next time
    promises: Mapping[str, str] | None = None  # features that an easyconfig asks for, and what in it does
    known: Facts = Facts()  # the facts that are known before the tested Python is probed
    with_smoke_checks: bool = False  # after the tests, on this node
    build_is_reused: bool = False  # whether an earlier eb command has compiled it
    colour: bool = True  # whether the progress may have colour on a terminal

    @property
    def software(self) -> str | None:
        return self.known.software or ("PyTorch" if self.kind in PYTORCH_KINDS else None)

    @property
    def secrets(self) -> Secrets:
        given = [rule.value for rule in self.configuration.rules if rule.action == "env"]
        return find(self.environ, given, [self.command or ""], self.args)

    @property
    def early_facts(self) -> Facts:
        return replace(self.known, software=self.software)

    @property
    def early_settings(self) -> Settings:
        return self.configuration.settings_for(self.early_facts)

    def to_json(self) -> str:
        """Without the environment."""
        fields = {
            **vars(self),
            "environ": {},
            "source": str(self.source),
            "temporary": list(map(str, self.temporary)),
            "known": vars(self.known),
            "configuration": {
                name: [each.stored() for each in held] for name, held in vars(self.configuration).items()
            },
        }
        return json.dumps(fields)

    @staticmethod
    def from_json(text: str, environ: Mapping[str, str]) -> Request:
        fields = json.loads(text)
        stored = fields["configuration"]
        rules, overrides = map(Rule.restore, stored["rules"]), map(Override.restore, stored["overrides"])
        return replace(
            Request(**fields),
            environ=environ,
            source=Path(fields["source"]),
            temporary=list(map(Path, fields["temporary"])),
            known=Facts(**fields["known"]),
            configuration=Configuration(list(rules), list(overrides)),
        )
