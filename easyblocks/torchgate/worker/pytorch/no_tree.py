"""Without a source tree, the only suite is the kernel check."""

from __future__ import annotations

from ..kernel_faults import KERNELS
from ..protocol import Command, Suites


def has_torch() -> bool:
    return True


def describe(command: Command) -> Suites:
    return Suites([{"name": KERNELS}])
