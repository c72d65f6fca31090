"""The two older ways to skip: an easyconfig's ``excluded_tests``, and PyTorch's file of disabled tests."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from pathlib import Path

from torchgate.errors import UsageError, unknown
from torchgate.host import VISIBLE_DEVICES
from torchgate.rules import conditions, files
from torchgate.rules.model import Layer, Rule

EXCLUDED_TESTS = "excluded_tests"
DISABLED_FILE = ".pytorch-disabled-tests.json"
_DTYPES = r"bool|b?float\d+\w*|u?int\d+|complex\d+|qu?int\w+"
_DEVICE_SUFFIX = re.compile(rf"_(cpu|cuda|meta|xpu|mps|xla|lazy)(_({_DTYPES}))*$")


def from_excluded_tests(value: object) -> list[Rule]:
    """A rule for each name. Like run_test.py's -x, a name takes along every suite that starts with it."""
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
    return rule.suites[0][:-1] if rule.origin.startswith(EXCLUDED_TESTS) else None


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
    """PyTorch ignores this file under SANDCASTLE=1, so we apply it ourselves."""

    def __init__(self, folder: Path | None = None, accelerator: str | None = None) -> None:
        self._by_method: dict[str, list[tuple[str, Rule]]] = {}
        if folder is None or not (path := folder / DISABLED_FILE).exists():
            return
        try:
            for name, (url, platforms) in json.loads(files.read_text(path)).items():
                match = re.fullmatch(r"\s*(\S+)\s+\((?:\S*\.)?(\w+)\)\s*", name)
                if match and (not platforms or {"linux", accelerator} & ({*platforms} - {"cpu", "cuda"})):
                    rule = Rule(Layer.EASYCONFIG, DISABLED_FILE, ("*",), "skip", f"Disabled by PyTorch: {url}")
                    self._by_method.setdefault(match[1], []).append((match[2], rule))
        except (ValueError, TypeError, AttributeError, RecursionError) as error:
            raise UsageError(f"{path} is not PyTorch's list of disabled tests: {error}") from None

    def rule_for(self, test: str) -> Rule | None:
        """Classes match by prefix, and methods with or without their device and type."""
        if not self._by_method:
            return None
        cls, _, method = test.partition(".")
        entries = self._by_method.get(method, []) + self._by_method.get(_DEVICE_SUFFIX.sub("", method), [])
        return next((rule for prefix, rule in entries if cls.startswith(prefix)), None)
