"""How the kernel check words a fault, and how that is read back from a test's message. Pure."""

from __future__ import annotations

import re
from typing import NamedTuple

KERNELS, CLASS = "torchgate/kernels", "Kernels"  # the suite, and the class of its tests
SEED_VARIABLE, REFERENCE_VARIABLE = "_TORCHGATE_KERNEL_SEED", "_TORCHGATE_KERNEL_REFERENCE"
REPRODUCERS = "reproducers"  # a folder among the results
_FAULT = re.compile(
    r"^AssertionError: (\w+), (\w+), ([^:\n]+): (wrong in [^;\n]+); ([^\n]+)\n"
    r"Device: (\w+)\nCall: ([^\n]*)\nValues: ([^\n]*)\nIt calls: ([\w, ]*)$",
    re.MULTILINE,
)
NOTHING, OWNER = "nothing else", "The test of this kernel: "


class Kernel(NamedTuple):
    name: str
    device: str
    dtype: str

    @property
    def reproducer(self) -> str:
        return f"{REPRODUCERS}/{'_'.join(self)}.py"


class Fault(NamedTuple):
    kernel: Kernel
    where: str  # which copy of the kernel, such as AVX2
    size: str  # such as "wrong in 48% of elements"
    evidence: str  # such as "right on the scalar path"
    call: str
    values: str
    callees: tuple[str, ...]  # the kernels that it calls in turn

    @property
    def line(self) -> str:
        return f"{self.kernel.name}, {self.kernel.dtype}, {self.where}: {self.size}; {self.evidence}"

    @property
    def message(self) -> str:
        return (
            f"{self.line}\nDevice: {self.kernel.device}\nCall: {self.call}\nValues: {self.values}\n"
            f"It calls: {', '.join(self.callees) or NOTHING}\n"
        )


def read(message: str) -> list[Fault]:
    """A test may have found several."""
    faults = []
    for name, dtype, where, size, evidence, device, call, values, callees in _FAULT.findall(message):
        names = () if callees == NOTHING else tuple(callees.split(", "))
        faults.append(Fault(Kernel(name, device, dtype), where, size, evidence, call, values, names))
    return faults


def owners(message: str) -> list[str]:
    """The other tests whose faults these are, if the test has none of its own."""
    return re.findall(rf"^{OWNER}(\S+)$", message, re.MULTILINE)


def kernel_name(operator: str) -> str:
    """An ATen operator as users know it: aten::native_layer_norm is layer_norm, and aten::_softmax.out is softmax."""
    name = operator.rpartition("::")[2].partition(".")[0].strip("_")
    return name.removeprefix("native_")
