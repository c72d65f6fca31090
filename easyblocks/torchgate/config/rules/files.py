"""Finds and reads rule files."""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torchgate.config import settings
from torchgate.config.host import Facts
from torchgate.config.rules.model import Layer, Override, Rule, parse_override, parse_rule
from torchgate.util.errors import UsageError, file_hint, prefixed, refuse_unknown

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

FORMAT = 1
SIZE_LIMIT = 20 << 20
VARIABLES = "TORCHGATE_*"  # the origin of the settings that they give
CATALOGUE = Path(__file__).with_name("catalogue")


@dataclass
class Configuration:
    """The rules and settings of all layers."""

    rules: list[Rule] = field(default_factory=list)
    overrides: list[Override] = field(default_factory=list)

    def read(self, path: Path, layer: Layer) -> None:
        name = path.name if layer is Layer.CATALOGUE else str(path)
        document = parse_toml(read_text(path), name)
        with prefixed(name):
            refuse_unknown("key", document, ("format", "rule", "setting"))
        if document.get("format", FORMAT) != FORMAT:
            raise UsageError(f"{name} has format {document['format']!r}, but this torchgate reads format {FORMAT}")
        self.rules += [parse_rule(table, layer, origin) for table, origin in _tables(document, "rule", name)]
        self.overrides += [parse_override(table, layer, origin) for table, origin in _tables(document, "setting", name)]

    def rules_for(self, facts: Facts) -> list[Rule]:
        """Those that hold, weakest first."""
        return sorted((rule for rule in self.rules if rule.when.holds(facts)), key=lambda rule: rule.layer)

    def overrides_for(self, facts: Facts) -> list[Override]:
        return sorted((each for each in self.overrides if each.when.holds(facts)), key=lambda each: each.layer)

    def settings_for(self, facts: Facts) -> settings.Settings:
        layers = self.overrides_for(facts)
        return settings.Settings(**{key: value for each in layers for key, value in each.values.items()})


def catalogue() -> Configuration:
    return Configuration(list(_catalogue().rules), list(_catalogue().overrides))


@functools.cache
def _catalogue() -> Configuration:
    configuration = Configuration()
    for path in sorted(CATALOGUE.glob("*.toml")):
        configuration.read(path, Layer.CATALOGUE)
    return configuration


def load(environ: Mapping[str, str], files: Iterable[Path] = ()) -> Configuration:
    """Everything but what an easyconfig or a command-line option says."""
    configuration = catalogue()
    for path in _site_files(environ):
        configuration.read(path, Layer.SITE)
    for path in files:
        configuration.read(path, Layer.COMMAND_LINE)
    configuration.overrides.append(Override(Layer.COMMAND_LINE, VARIABLES, settings.from_environment(environ)))
    return configuration


def _site_files(environ: Mapping[str, str]) -> list[Path]:
    """Weakest first: the system's, the user's, then those that TORCHGATE_RULES names."""
    system = ["/etc", *reversed((environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":"))]
    user = environ.get("XDG_CONFIG_HOME") or "~/.config"
    usual = [Path(folder, "torchgate").expanduser() for folder in dict.fromkeys([*system, user]) if folder]
    named = [Path(name.strip()).expanduser() for name in environ.get("TORCHGATE_RULES", "").split(":") if name.strip()]
    return [file for path in [*filter(Path.is_dir, usual), *named] for file in _rule_files(path)]


def _rule_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    return sorted(file for file in path.iterdir() if file.suffix.lower() == ".toml" and not file.name.startswith("."))


def read_text(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(SIZE_LIMIT + 1)
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        meant = file_hint(path) if isinstance(error, FileNotFoundError) else ""
        raise UsageError(f"cannot read {path}: {error.strerror}{meant}") from None
    if len(text) > SIZE_LIMIT:
        raise UsageError(f"{path} is larger than the limit of {SIZE_LIMIT >> 20} MB")
    return text


def parse_toml(text: str, name: str) -> dict[str, Any]:
    try:
        document: dict[str, Any] = tomllib.loads(text)
    except RecursionError:
        raise UsageError(f"{name} is nested too deeply") from None
    except ValueError as error:
        raise UsageError(f"{name} is not valid TOML: {error}") from None
    return document


def _tables(document: dict[str, Any], key: str, name: str) -> list[tuple[object, str]]:
    tables = document.get(key, [])
    if not isinstance(tables, list):
        raise UsageError(f"{name}: write [[{key}]], with two brackets, above each {key}")
    return [(table, f"{name}, {key} {number}") for number, table in enumerate(tables, 1)]
