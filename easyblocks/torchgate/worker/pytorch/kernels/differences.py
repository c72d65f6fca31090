"""Whether two results differ by more than rounding can explain."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from . import arrays
from .arrays import COMPLEX, EPSILON, HALVES, INEXACT, INTEGERS, Array
from .calls import Call
from .ways import Results

# As a share of an element's size plus the usual size in its tensor.
TOLERANCE = {"float64": 1e-8, "float32": 1e-4, "float16": 6e-3, "bfloat16": 3e-2}
TOLERANCE.update(complex128=TOLERANCE["float64"], complex64=TOLERANCE["float32"])
# A result may always be off by about one step of the number 1, in the type in which it is computed.
TINY = {"float64": 1e-15, "complex128": 1e-15, "float16": 1e-4}
# From here on a result counts as infinite, since its formula may overflow along the way.
LARGEST = {"float16": 3e4, "bfloat16": 1e30, "float32": 1e30, "complex64": 1e30}
SPREADS = 4  # a result may be off by so many times the effect of a rounding error in the inputs
SHARE, ROUGH_SHARE = 0.01, 0.05  # of the elements
GROSS = 10  # times what is allowed
MOST_NUDGED = 4  # arguments that are moved one at a time


class Rules(NamedTuple):
    precision: str  # the coarsest dtype of the inputs
    slack: float
    is_rough: bool  # whether a half type is held against a wider one, so that a few elements or an overflow say nothing
    on_gpu: bool

    @property
    def lenience(self) -> int:
        """Times the tolerance. A GPU has faster formulas, and may add up in a half type."""
        return 10 if self.on_gpu else 3 if self.is_rough else 1


class Difference(NamedTuple):
    result: int  # its position among the call's results
    wrong: Any  # for each element, whether it is
    errors: Any
    allowed: Any


def coarsest(dtypes: Sequence[str]) -> str:
    """Empty if all are exact."""
    return max((dtype for dtype in dtypes if dtype in INEXACT), key=EPSILON.__getitem__, default="")


def find(actual: Results, expected: Results, rules: Rules, spreads: Sequence[Any] = ()) -> Difference | None:
    """The spreads say how sensitive each element is to the inputs."""
    for at, (ours, theirs) in enumerate(zip(actual, expected)):
        if not ours or not theirs or _are_identical(ours, theirs) or (spreads and spreads[at] is None):
            continue
        if ours.values.size != theirs.values.size:
            return Difference(at, np.True_, np.inf, 0)
        errors = errors_between(ours, theirs)
        allowed = _allowed(errors, ours, theirs, rules.precision) * rules.lenience + rules.slack
        if spreads:
            allowed = allowed + SPREADS * spreads[at]
        wrong = errors > allowed
        if rules.is_rough:
            wrong &= np.isfinite(ours.values.ravel()) & np.isfinite(theirs.values.ravel())
        if wrong.any() and _is_more_than_chance(wrong, errors > GROSS * allowed, rules):
            return Difference(at, wrong, errors, allowed)
    return None


def _is_more_than_chance(wrong: Any, gross: Any, rules: Rules) -> bool:
    """Among thousands of rounding errors, a few are large. A fault is either frequent or gross."""
    return bool(wrong.mean() >= ROUGH_SHARE if rules.is_rough else wrong.mean() >= SHARE or gross.any())


def _are_identical(ours: Array, theirs: Array) -> bool:
    return ours.dtype == theirs.dtype and ours.values.tobytes() == theirs.values.tobytes()


def errors_between(ours: Array, theirs: Array) -> Any:
    """Flat. An integer is compared as the narrower type holds it, and so is an overflow."""
    if not (coarse := coarsest([ours.dtype, theirs.dtype])):
        narrow = max(ours.dtype, theirs.dtype, key=(*INTEGERS, "bool").index)
        left, right = ours.values.ravel().astype(narrow), theirs.values.ravel().astype(narrow)
        return np.where(left == right, 0, np.maximum(1, np.abs(left.astype(float) - right)))
    wide = "complex128" if ours.dtype in COMPLEX or theirs.dtype in COMPLEX else "float64"
    left, right = ours.values.ravel().astype(wide), theirs.values.ravel().astype(wide)
    errors = np.abs(left - right)
    if np.isfinite(errors).all():
        return errors
    largest = LARGEST.get(coarse, 1e290)
    if wide == "complex128":  # which has many forms of infinity
        are_alike = ~(np.abs(left) < largest) & ~(np.abs(right) < largest)
    else:
        errors = np.abs(left.clip(-largest, largest) - right.clip(-largest, largest))
        are_alike = (np.isnan(left) & ~(np.abs(right) < largest)) | (np.isnan(right) & ~(np.abs(left) < largest))
    return np.where(are_alike, 0, np.where(np.isnan(errors), np.inf, errors))


def _allowed(errors: Any, ours: Array, theirs: Array, precision: str) -> Any:
    if not (coarse := coarsest([ours.dtype, theirs.dtype])):
        return 0
    coarse = coarsest([coarse, precision])
    sizes = np.fmin(np.abs(theirs.values.ravel()).astype(float), np.abs(ours.values.ravel()))
    sizes[~(sizes < np.inf)] = 0
    allowed = TOLERANCE[coarse] * sizes + TINY.get(coarse, 2e-7)
    if (errors > allowed).any():
        allowed += TOLERANCE[coarse] * _usual(sizes)
    return allowed


def _usual(sizes: Any) -> float:
    """A small result may be the difference of larger numbers, and has their rounding error."""
    sizes = sizes[sizes > 0]
    if not sizes.size:
        return 0
    at = sizes.size * 3 // 4
    return float(np.partition(sizes, at)[at])


def nudged(call: Call, precision: str) -> Iterator[Call]:
    """With inputs that differ by a rounding error: each argument up and down, and all elements at random."""
    inexact = [array for array in call.arrays if array.dtype in INEXACT]
    step, random = EPSILON.get(precision, 0) * (1 if precision in HALVES else 4), np.random.default_rng(0)

    def moved(factors: dict[Array, Any]) -> Call:
        def move(array: Array) -> Array:
            return array.with_values(array.values * factors[array]) if array in factors else array

        return call.with_arguments(lambda value: arrays.each_array(move, value))

    for array in inexact[:MOST_NUDGED]:
        yield moved({array: 1 + step})
        yield moved({array: 1 - step})
    for _ in range(4 if inexact else 0):
        yield moved({array: 1 + step * random.choice([-1, 1], array.values.shape) for array in inexact})


def spreads(results: Results, others: Sequence[Results]) -> list[Any]:
    """For each result: how far the nudged inputs move each element, or None if they change the result's size."""
    found: list[Any] = []
    for at, result in enumerate(results):
        moved = [each for other in others if (each := other[at])]
        if not result or any(each.values.size != result.values.size for each in moved):
            found.append(None)
            continue
        spread = np.zeros(result.values.size)
        for each in moved:  # NaN only says that an input has left the domain, as a whole exponent does
            spread = np.maximum(spread, np.where(np.isnan(each.values.ravel()), 0, errors_between(each, result)))
        if result.dtype in INEXACT:
            found.append(spread + (np.median(spread) if spread.size else 0))
        else:
            found.append(np.where(spread > 0, np.inf, 0))
    return found
