"""Finds a library that has changed how the whole process computes, as one that was linked with -ffast-math does."""

from __future__ import annotations

import contextlib
import struct
import sys
from collections.abc import Iterator

from . import Doubt, expect

FLUSHES, ROUNDS = "flushes subnormal numbers to zero", "no longer rounds to the nearest number"
ELEMENTS = 200_000  # so that each thread gets some


def check() -> str:
    with unchanged_by("the start of this Python, with what it preloads", at_first=set()):
        pass
    with unchanged_by("the import of torch"):
        import torch
    with unchanged_by("the first use of torch's BLAS, LAPACK and convolutions"):
        torch.ones(256, 256) @ torch.ones(256, 256)
        torch.nn.functional.conv2d(torch.ones(2, 8, 16, 16), torch.ones(8, 8, 3, 3))
        if torch._C.has_lapack:
            torch.linalg.inv(torch.eye(64))
    ones, step = torch.ones(ELEMENTS), torch.finfo(torch.float32).eps
    expect((ones + step / 4).max() == 1 < (ones + 3 * step / 4).min(), f"one of torch's threads {ROUNDS}")
    smallest = torch.ones(ELEMENTS, dtype=torch.int32).view(torch.float32)
    if (smallest + smallest).view(torch.int32).min().item() != 2:
        raise Doubt(f"one of torch's threads {FLUSHES}")
    return "subnormal numbers are kept, and results are rounded to the nearest"


@contextlib.contextmanager
def unchanged_by(what: str, at_first: set[str] | None = None) -> Iterator[None]:
    """Some sites flush on purpose, for speed. But other rounding spoils every result."""
    before = _changes() if at_first is None else at_first
    yield
    new = _changes() - before
    expect(ROUNDS not in new, f"after {what}, the process {ROUNDS}: its rounding mode has changed")
    if new:
        raise Doubt(f"after {what}, the process {FLUSHES}; was a library linked with -ffast-math?")


def _changes() -> set[str]:
    """The numbers are variables, which Python does not work out beforehand."""
    found = set()
    one, step, (smallest,) = 1.0, sys.float_info.epsilon, struct.unpack("<d", struct.pack("<q", 1))
    if not any(struct.pack("<d", smallest + smallest)):
        found.add(FLUSHES)
    if one + step / 4 != one or one + 3 * step / 4 == one:
        found.add(ROUNDS)
    return found
