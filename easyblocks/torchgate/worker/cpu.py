"""The CPU as this Python sees it. Under an emulator, the tested Python sees another one than the supervisor."""

from __future__ import annotations

import platform
import re
from pathlib import Path
from typing import NamedTuple


class Cpu(NamedTuple):
    arch: str
    flags: list[str]


def seen() -> Cpu:
    flags = re.search(r"^(?:flags|Features)\s*:(.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return Cpu(platform.machine(), flags[1].split() if flags else [])
