"""Makes the inputs of an operator large and varied enough to reach all the loops of its kernels."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Callable, NamedTuple

import numpy as np

from . import arrays
from .arrays import COMPLEX, INEXACT, Array

# Primes, so that a vector loop has a tail. The first is past four vectors of 64 bytes, as reductions unroll them.
SIDES = (271, 67, 19)
AXES = (-1, -1, 1, 0, -2, 1)  # that grow, in turns
MOST_GROWN = 8_000  # elements of a tensor
FOR_THREADS = 40_009  # elements; torch keeps up to 32,768 for one thread
Random = Any  # a generator of NumPy's


class Sample(NamedTuple):
    function: Callable[..., Any]
    args: Sequence[Any]
    kwargs: dict[str, Any]

    @property
    def arrays(self) -> list[Array]:
        return arrays.arrays_in([self.args, self.kwargs])

    def with_arrays(self, change: Callable[[Array], Array]) -> Sample:
        return Sample(self.function, *arrays.each_array(change, [self.args, self.kwargs]))


def uniform(random: Random, shape: Sequence[int], dtype: str, low: float, high: float) -> Array:
    if dtype == "bool":
        values = random.integers(0, 2, shape)
    elif dtype not in INEXACT:
        values = random.integers(max(low, 0) if dtype == "uint8" else low, high, shape, endpoint=True)
    else:
        values = random.uniform(low, high, shape)
    if dtype in COMPLEX:
        values = values + 1j * random.uniform(low, high, shape)
    return shortened(Array(dtype, arrays.rounded(values, dtype)))


def shortened(array: Array) -> Array:
    """With no more digits than single precision has, so that the kernel for that gets the very same numbers."""
    single = {"float64": "float32", "complex128": "complex64"}.get(array.dtype)
    return array.with_values(array.values.astype(single)) if single else array


def varied(random: Random, size: int, dtype: str) -> Array:
    """For an element-wise operator: small and large numbers, and whole ones, among which some are equal."""
    if dtype == "bool":
        return uniform(random, [size], dtype, 0, 1)
    if dtype not in INEXACT:
        limits = np.iinfo(dtype)
        anywhere = uniform(
            random, [size], dtype, max(limits.min + 1, -(2**23)), min(limits.max, 2**23)
        )  # as float32 holds
        small = uniform(random, [size], dtype, -9, 9)
        return small.with_values(np.where(random.random(size) < 0.5, anywhere.values, small.values))
    largest = 3 if dtype in ("float64", "float32") else 1  # powers of ten; the others would overflow along the way

    def draw() -> Any:
        sizes = [10 ** random.uniform(-2, largest, size), random.uniform(0, 1, size), random.uniform(0, 6, size)]
        if dtype not in COMPLEX:
            sizes.append(random.integers(1, 9, size) / 2)
        return np.choose(random.integers(len(sizes), size=size), sizes) * random.choice([-1, 1], size)

    return shortened(Array(dtype, arrays.rounded(draw() + 1j * draw() if dtype in COMPLEX else draw(), dtype)))


def redrawn(random: Random, array: Array, shape: Sequence[int]) -> Array:
    """New values like the old ones, which may be probabilities, labels or indices."""
    old = array.values
    finite = np.sort(old.real[np.isfinite(old)])
    if array.dtype not in INEXACT or finite.size < 2 or (finite == finite.round()).all():
        return Array(array.dtype, random.choice(old.ravel(), shape), is_index=array.is_index)
    outliers = finite.size // 20
    return uniform(random, shape, array.dtype, float(finite[outliers]), float(finite[-1 - outliers]))


def grown(random: Random, sample: Sample, turn: int) -> Iterator[Sample]:
    """Attempts to make one side of the first tensor longer, for an operator that may refuse each.

    Not every kernel checks that its tensors fit each other. So unless they have one shape, all sides of that size grow.
    """
    shapes = [array.values.shape for array in sample.arrays]
    if not shapes or not shapes[0]:
        return
    axis = AXES[turn % len(AXES)] % len(shapes[0])
    old, has_one_shape = shapes[0][axis], len(set(shapes) - {()}) == 1
    for only in (axis, None) if has_one_shape and shapes[0].count(old) > 1 else (None,):
        for new in (side for side in SIDES if side > old):
            longer = [
                [new if size == old and only in (at, None) else size for at, size in enumerate(each)] for each in shapes
            ]
            if max(map(math.prod, longer)) <= MOST_GROWN:
                larger = _with_shapes(random, sample, list(map(tuple, longer)))
                yield larger
                yield _with_number(larger, old, new)
                break


def _with_shapes(random: Random, sample: Sample, shapes: list[tuple[int, ...]]) -> Sample:
    wanted = dict(zip(sample.arrays, shapes))
    return sample.with_arrays(
        lambda array: array if array.values.shape == wanted[array] else redrawn(random, array, wanted[array])
    )


def _with_number(sample: Sample, old: int, new: int) -> Sample:
    def change(leaf: Any) -> Any:
        return new if type(leaf) is int and leaf == old else leaf

    return Sample(sample.function, *arrays.mapped(change, [sample.args, sample.kwargs]))


def strided(array: Array) -> Array:
    """With a gap after each element."""
    shape = array.values.shape
    return replace(array, strides=arrays.strides_in_order(shape, range(len(shape))[::-1], 2)) if shape else array


def permuted(array: Array) -> Array:
    """Channels-last, or with its last two dimensions swapped in memory."""
    shape = array.values.shape
    order = list(range(len(shape)))[::-1]
    if len(shape) < 2:
        return array
    order.insert(0, order.pop(-2 if len(shape) in (4, 5) else 1))
    return replace(array, strides=arrays.strides_in_order(shape, order))
