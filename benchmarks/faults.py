"""The seeded faults. Run by the tested Python with their library preloaded, it shows that each changes a result."""

import ctypes
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

SOURCES = [Path(__file__).with_name(name) for name in ("seeded.c", "seeded_open.h", "seeded_aside.h")]


class Fault(NamedTuple):
    number: int
    is_aside: bool
    name: str
    operators: str  # with | between them
    what: str
    proof: str

    @property
    def pattern(self):
        """For a name in which one of the operators is a word."""
        return rf"(?<![a-zA-Z0-9])({self.operators})(?![a-zA-Z0-9])"


def _read():
    pattern = re.compile(r"^FAULT\((\w+)" + r',\s+"([^"]*)"' * 3, re.MULTILINE)
    rows = [(path == SOURCES[-1], *row) for path in SOURCES for row in pattern.findall(path.read_text())]
    return {row[1]: Fault(number, *row) for number, row in enumerate(rows)}


FAULTS = _read()
# Those that test the faults' operators, beside the general suites of operators
SUITES = [
    name for path in SOURCES for line in re.findall(r"Suites: (.*) \*/", path.read_text()) for name in line.split()
]


def mask(names):
    return sum({1 << FAULTS[name].number for name in names})


def environment(folder, names=()):
    """Builds the library. It replaces SLEEF's functions for AVX2, so torch must not use wider ones."""
    library = str(folder / "seeded.so")
    flags = ["-shared", "-fPIC", "-O1", "-mavx2", "-fexceptions", "-fno-builtin"]
    subprocess.run(["cc", *flags, SOURCES[0], "-o", library, "-ldl", "-lm"], check=True)
    return {"LD_PRELOAD": library, "ATEN_CPU_CAPABILITY": "avx2", "SEEDED_ON": str(mask(names))}


def _words():
    """What the proofs are written in."""
    import torch

    def rand(dtype, *shape):
        return torch.randn(shape, dtype=dtype)

    def spd(dtype, size):
        return (root := rand(dtype, size, size)) @ root.mH + torch.eye(size)

    def line(dtype, end=5):
        return torch.linspace(-end, end, 64, dtype=dtype)

    types = {"f32": torch.float32, "f64": torch.float64, "c64": torch.complex64, "c128": torch.complex128}
    modules = {"torch": torch, "linalg": torch.linalg, "F": torch.nn.functional}
    return {**types, **modules, "rand": rand, "spd": spd, "line": line}


def _references():
    """NumPy shares BLAS, LAPACK and libm with torch."""
    import numpy as np

    real = np.random.default_rng(0).normal(size=(2, 65, 65)) * 3
    calls = [each for each in vars(np).values() if isinstance(each, np.ufunc) and "D->D" in each.types]
    calls += [np.linalg.inv, np.linalg.eigvals]
    calls += [lambda x: x @ x, lambda x: np.vdot(x[0], x[1]), lambda x: np.linalg.svd(x[:9])[1]]
    calls += [lambda x: np.linalg.qr(x)[0], lambda x: np.linalg.eigh(x)[1]]
    both = real[0] + 1j * real[1]
    with np.errstate(all="ignore"):
        return [call(x).tobytes() for x in (real[0], real[0].astype("f"), both, both.astype("F")) for call in calls]


def prove():
    """Only an open fault is named."""
    words, switch = _words(), ctypes.c_ulong.in_dll(ctypes.CDLL(None), "seeded_on")
    torch, unproven = words["torch"], 0

    def result(fault, *on):
        switch.value = mask(on)
        torch.manual_seed(0)
        return eval(fault.proof, words)

    for name, fault in FAULTS.items():
        sound, spoilt, again = result(fault), result(fault, name), result(fault)
        is_proven = torch.allclose(sound, again, 0, 0, True) and not torch.allclose(sound, spoilt, 1e-7, 0, True)
        unproven += not is_proven
        if not is_proven:
            print(f"{f'fault {fault.number}' if fault.is_aside else name} changes nothing")
    sound, switch.value = _references(), mask(FAULTS)
    is_spared = _references() == sound
    print(f"{len(FAULTS) - unproven} of {len(FAULTS)} faults change a result of torch's")
    print(f"with all of them, NumPy's results are {'the same' if is_spared else 'CHANGED'}")
    return not unproven and is_spared


if __name__ == "__main__":
    sys.exit(not prove())
