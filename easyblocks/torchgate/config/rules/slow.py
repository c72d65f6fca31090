"""Longer time limits for the tests that PyTorch lists as slow. Some take over 20 minutes on a sound build."""

from __future__ import annotations

import json
from pathlib import Path

from torchgate.config.rules import files
from torchgate.config.rules.model import Layer, Rule
from torchgate.util.errors import UsageError

SLOW_FILE = "slow_tests.json"
LONGEST_USUAL = 200  # seconds; a slower test gets a limit that is longer in proportion
LONGEST_SLOW = 3600  # seconds; a time above this counts as this, so that a hang still ends


def seconds(folder: Path) -> dict[str, float]:
    """How long each test takes there. The file calls T.test_1 "test_1 (__main__.T)". Old releases have none."""
    path = folder / SLOW_FILE
    if not path.exists():
        return {}
    try:
        entries = json.loads(files.read_text(path))
        return {_test_id(name): float(time) for name, time in entries.items()}
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise UsageError(f"{path} is not PyTorch's list of slow tests and their seconds: {error}") from None


def _test_id(name: str) -> str:
    method, _, cls = name.strip().rpartition(" ")
    return f"{cls.strip('()').rpartition('.')[2]}.{method.strip()}"


def rules(folder: Path, test_timeout: float) -> dict[str, Rule]:
    """A timeout rule for each test that needs one."""
    found = {}
    for test, time in seconds(folder).items():
        if time > LONGEST_USUAL:
            reason = f"It takes {time:.0f} s in PyTorch's CI"
            limit = test_timeout * min(time, LONGEST_SLOW) / LONGEST_USUAL
            found[test] = Rule(Layer.CATALOGUE, SLOW_FILE, ("*",), "timeout", reason, value=limit)
    return found
