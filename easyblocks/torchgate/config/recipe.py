"""What an easyconfig says about testing, converted and checked. It takes plain values, so it needs no EasyBuild."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from torchgate.config import host, settings
from torchgate.config.promises import DEPENDENCIES
from torchgate.config.rules import conditions, excludes, patches
from torchgate.config.rules.files import Configuration
from torchgate.config.rules.model import Layer, Override, Rule, parse_rule
from torchgate.config.rules.patches import SkipPatch
from torchgate.util.errors import UsageError, prefixed


@dataclass(frozen=True)
class Recipe:
    facts: host.Facts  # as far as they are known before the build
    rules: list[Rule]
    override: Override
    patches: list[str]  # names of those that it applies by itself
    skip_patches: list[SkipPatch]  # its own, then the shipped ones
    from_wheel: bool
    is_pytorch: bool
    software: Sequence[str] = ()  # the toolchain, and then the dependencies

    @property
    def identity(self) -> dict[str, Any]:
        """The facts that only an easyconfig tells."""
        return {"software": self.facts.software, "toolchain": self.facts.toolchain}

    def add_to(self, configuration: Configuration) -> Configuration:
        return Configuration([*configuration.rules, *self.rules], [*configuration.overrides, self.override])


def parse(values: Mapping[str, Any], software: Mapping[str, str], name: str, is_pytorch: bool = True) -> Recipe:
    """The software is the toolchain and the dependencies, with their versions."""
    given = {key: setting for key, setting in settings.PARAMETERS.items() if values.get(key) is not None}
    converted = {setting: settings.convert(setting, values[key], key) for key, setting in given.items()}
    with prefixed("allow_extra_failures"):  # only checked, since torchgate counts no failure twice
        settings.allowance(values.get("allow_extra_failures", True))
    excluded = values.get("excluded_tests") or {}
    rules = excludes.from_excluded_tests({"": excluded} if isinstance(excluded, (str, list, tuple)) else excluded)
    rules += [parse_rule(table, Layer.EASYCONFIG, origin) for table, origin in _entries(values, "test_rules")]
    skips = [patches.parse(entry, origin) for entry, origin in _entries(values, "skip_patches")]
    with prefixed("shipped_skip_patches"):
        wants_shipped = is_pytorch and settings.switch(values.get("shipped_skip_patches", True))
    skips += patches.shipped() if wants_shipped else []
    wheel = any(source.endswith(".whl") for source in file_names(values.get("sources")))
    wheel |= bool(re.match(r"""\s*["']?torch\s*==""", str(values.get("install_src"))))
    version = str(values["version"]) if is_pytorch else software.get("PyTorch") or ""
    toolchain = next((f"{name}/{version}" for name, version in software.items()), None)
    facts = replace(_facts(version, software, wheel and is_pytorch), software=values.get("name"), toolchain=toolchain)
    override = Override(Layer.EASYCONFIG, name, converted)
    return Recipe(facts, rules, override, file_names(values.get("patches")), skips, wheel, is_pytorch, list(software))


def file_names(specs: object) -> list[str]:
    """Of sources or patches, in any of EasyBuild's forms."""
    names = []
    for spec in specs if isinstance(specs, (list, tuple)) else filter(None, [specs]):
        first: Any = spec[0] if isinstance(spec, (list, tuple)) else spec
        names.append(Path(first.get("filename") or first["name"] if isinstance(first, Mapping) else first).name)
    return names


def _entries(values: Mapping[str, Any], key: str) -> list[tuple[object, str]]:
    value = values.get(key) or []
    entries: Sequence[object] = value if isinstance(value, (list, tuple)) else [value]
    return [(entry, f"{key}, entry {number}") for number, entry in enumerate(entries, 1)]


def _facts(version: str, software: Mapping[str, str], wheel: bool) -> host.Facts:
    rocm = next((name for name in DEPENDENCIES["rocm"].split() if name in software), None)
    cuda = any(name in software for name in DEPENDENCIES["cuda"].split())
    if cuda and rocm:
        raise UsageError(f"PyTorch cannot be built for both CUDA and ROCm, and this one has CUDA and {rocm}")
    # A wheel brings its own toolkit, and only says which once it is installed.
    accelerator = "cuda" if cuda else "rocm" if rocm else None if wheel else "cpu"
    no_gpus: dict[str, Any] = {"gpus": 0, "gpu_arch": [], "gpu_model": []} if accelerator == "cpu" else {}
    return host.Facts(
        pytorch=conditions.release(version) or None,
        python=software.get("Python"),
        accelerator=accelerator,
        toolkit=software.get("CUDA") or software.get("ROCm") or software.get("HIP" if rocm else ""),
        **no_gpus,
        **host.cpu_facts(),
    )
