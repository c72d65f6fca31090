"""The two older ways to skip: an easyconfig's ``excluded_tests``, and PyTorch's file of disabled tests."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from torchgate.config.host import VISIBLE_DEVICES
from torchgate.config.rules import conditions, files
from torchgate.config.rules.model import Layer, Rule
from torchgate.util.errors import UsageError, unknown

EXCLUDED_TESTS = "excluded_tests"
DISABLED_FILE = ".pytorch-disabled-tests.json"
_DTYPE_SUFFIX = re.compile(r"(_cpu|_cuda)?_(bool|uint8|int(8|16|32|64)|bfloat16|float(16|32|64)|complex(64|128))$")
_PLATFORMS = (
    *("linux", "mac", "macos", "win", "windows", "xpu"),
    *("rocm", "asan", "slow", "dynamo", "dynamo_wrapped", "inductor"),
)


def from_excluded_tests(value: object) -> list[Rule]:
    """A rule for each name. Like -x of most releases, a name takes along every suite that starts with it."""
    if not isinstance(value, Mapping):
        raise UsageError(f"{EXCLUDED_TESTS} must be a dict, such as {{'': ['test_x']}}, not {value!r:.60}")
    rules = []
    for key, names in value.items():
        origin = f"{EXCLUDED_TESTS}[{key!r}]"
        try:
            when = conditions.parse(_condition(str(key or "").strip().lower()))
            prefixes = " ".join(conditions.strings(names)).split() if names else []
        except UsageError as error:
            raise UsageError(f"{origin}: {error}") from None
        rules += [
            Rule(Layer.EASYCONFIG, origin, (f"{name}*",), "skip", f"Excluded as {name}", when=when) for name in prefixes
        ]
    return rules


def prefix_of(rule: Rule) -> str | None:
    is_ours = rule.layer is Layer.EASYCONFIG and rule.origin.startswith(f"{EXCLUDED_TESTS}[")
    return rule.suites[0].removesuffix("*") if is_ours else None


def exact(rule: Rule) -> Rule:
    """For a tree whose -x does not match by prefix."""
    return replace(rule, suites=(name,)) if (name := prefix_of(rule)) else rule


def _condition(key: str) -> dict[str, str]:
    if not key:
        return {}
    if key in VISIBLE_DEVICES:
        return {"accelerator": key}
    if key in conditions.CPU_ARCHS:
        return {"cpu_arch": key}
    if conditions.GPU_ARCH.fullmatch(key):
        return {"gpu_arch": key}
    raise unknown("key", key, [*VISIBLE_DEVICES, *conditions.CPU_ARCHS, "sm_80", "gfx90a"])


class DisabledTests:
    """Matches as PyTorch does. It reads this file only in its CI or after a patch, so we apply it ourselves."""

    def __init__(self, folder: Path, modes: Collection[str] = ()) -> None:
        """The modes are those that PYTORCH_TEST_WITH_* variables switch on, such as rocm."""
        self._by_method: dict[str, list[tuple[str, Rule]]] = {}
        if not (path := folder / DISABLED_FILE).exists():
            return
        for name, (*_, url, platforms) in _disabled_entries(path).items():
            words = name.split()
            if len(words) > 1 and _is_disabled_here(platforms, modes):
                rule = Rule(Layer.EASYCONFIG, DISABLED_FILE, ("*",), "skip", f"Disabled by PyTorch: {url}")
                self._by_method.setdefault(words[0], []).append((words[1][1:-1].rpartition(".")[2], rule))

    def rule_for(self, test: str) -> Rule | None:
        """Classes match by prefix, and methods with or without their dtype and the device before that."""
        if not self._by_method:
            return None
        cls, _, method = test.partition(".")
        entries = self._by_method.get(method, []) + self._by_method.get(_DTYPE_SUFFIX.sub("", method), [])
        return next((rule for prefix, rule in entries if cls.startswith(prefix)), None)


def _disabled_entries(path: Path) -> dict[str, list[Any]]:
    """The list as it is published has an issue's number first in each entry; run_test.py's copy lacks that."""
    refusal = f"{path} is not PyTorch's list of disabled tests"
    try:
        entries = json.loads(files.read_text(path))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{refusal}: {error}") from None
    if not isinstance(entries, dict):
        raise UsageError(f"{refusal}: expected an object with an entry for each test")
    for name, entry in entries.items():
        platforms = entry[-1] if isinstance(entry, list) and len(entry) > 1 else None
        if not isinstance(platforms, list) or not all(isinstance(word, str) for word in platforms):
            raise UsageError(f"{refusal}: the entry of {name!r:.200} must end in a URL and a list of platforms")
    return entries


def _is_disabled_here(platforms: list[str], modes: Collection[str]) -> bool:
    """PyTorch drops the words that it does not know, cuda too, and takes an empty list for every platform."""
    known = {word.removesuffix("_wrapped") for word in platforms if word in _PLATFORMS}
    here = {"linux", *modes}
    if "inductor" in modes:
        here.add("dynamo")
    return not known or not known.isdisjoint(here)
