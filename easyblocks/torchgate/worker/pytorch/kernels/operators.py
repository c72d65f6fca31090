"""The operators that are checked: those of PyTorch's own database, with more inputs from models.py."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import itertools
import re
import sys
import types
import zlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from ...patching import replaced
from . import arrays, exceptions, samples
from .arrays import COMPLEX, DTYPES, FLOATS, INEXACT, INTEGERS, Array
from .models import MODELS, Model
from .recipes import RECIPES, Recipe
from .samples import Random, Sample

MOST_LOOKED_AT, MOST_TAKEN = 120, 8  # of the samples that the database has for one entry
ELEMENTWISE_SIZE = 541
# The database's samples are made in these, and converted. No tensor of indices is of int16.
BASE_DTYPES = {
    **dict.fromkeys(FLOATS, "float64"),
    **dict.fromkeys(COMPLEX, "complex128"),
    **dict.fromkeys(INTEGERS, "int16"),
    "bool": "bool",
}
LAYOUTS = (Array.contiguous, samples.permuted, Array.contiguous, samples.strided, samples.permuted)  # in turns
Attempts = Iterator[Sample]  # of which the first that the operator accepts is used


class Entry:
    """Of op_db."""

    def __init__(self, info: Any) -> None:
        self.info, self.name = info, str(info.name)
        self.is_elementwise = type(info).__name__ in ("UnaryUfuncInfo", "BinaryUfuncInfo")

    def dtypes(self, device: str, backward: bool) -> set[str]:
        if backward and not self.info.supports_autograd:
            return set()
        dtypes = self.info.supported_backward_dtypes(device) if backward else self.info.supported_dtypes(device)
        return {str(dtype).removeprefix("torch.") for dtype in dtypes}


@dataclass(eq=False)
class Operator:
    name: str
    entries: list[Entry] = field(default_factory=list)
    models: list[Model] = field(default_factory=list)
    recipes: list[Recipe] = field(default_factory=list)

    def dtypes(self, device: str, backward: bool) -> list[str]:
        found = {dtype for entry in self.entries for dtype in entry.dtypes(device, backward)}
        if not self.entries:
            found.update(dtype for model in self.models for dtype in model.dtypes if dtype in INEXACT or not backward)
        if not backward:
            found.update(dtype for recipe in self.recipes for dtype in recipe.dtypes)
        return [dtype for dtype in DTYPES if dtype in found]

    def attempts(self, dtype: str, seed: int, draw: int) -> Iterator[Attempts]:
        """The seed chooses among the database's samples. Each draw has new values for them."""
        random = self.random(dtype, seed, draw)
        for model in self.models:
            if dtype in model.dtypes:
                yield from (iter([sample]) for sample in model.samples(random, dtype))
        for entry in self.entries:
            if dtype in entry.dtypes("cpu", False):
                yield from _of_entry(entry, dtype, random, seed, draw)

    def random(self, dtype: str, seed: int, draw: int) -> Random:
        return np.random.default_rng([seed, draw, zlib.crc32(f"{self.name} {dtype}".encode())])


@functools.cache
def load() -> dict[str, Operator]:
    """Those that models use come first."""
    found: dict[str, Operator] = {}

    def named(name: str) -> Operator:
        return found.setdefault(name, Operator(name))

    for model in MODELS:
        named(model.name).models.append(model)
    for recipe in RECIPES:
        named(recipe.name).recipes.append(recipe)
    for entry in map(Entry, _database()):
        name = re.sub(r"\W+", "_", entry.name).strip("_")
        if not exceptions.LEFT_OUT_OPERATORS.fullmatch(name) and not exceptions.LEFT_OUT.fullmatch(name):
            named(name.removeprefix("nn_functional_")).entries.append(entry)
    return found


class _Absent(types.ModuleType):
    """Each of its names is an empty class."""

    def __getattr__(self, name: str) -> type:
        if name.startswith("__"):
            raise AttributeError(name)
        return type(name, (), {})


def _database() -> Any:
    """Its module imports packages that its samples do not need. SciPy would only cost time."""
    sys.modules["scipy"] = None  # type: ignore[assignment]
    for name in ("expecttest", "packaging", "yaml"):
        if importlib.util.find_spec(name) is None:
            sys.modules[name] = _Absent(name)
    with replaced(sys, "argv", sys.argv[:1]):
        return importlib.import_module("torch.testing._internal.common_methods_invocations").op_db


def _of_entry(entry: Entry, dtype: str, random: Random, seed: int, draw: int) -> Iterator[Attempts]:
    base = BASE_DTYPES[dtype]
    chosen = _chosen(entry, base, seed, draw)
    if entry.is_elementwise:
        yield from _elementwise(entry, [_as_dtype(sample, base, dtype) for sample in chosen], dtype, random)
        return
    for turn, sample in enumerate(chosen):
        sample = _as_dtype(sample, base, dtype)
        larger = () if exceptions.NOT_GROWN.search(entry.name) else samples.grown(random, sample, turn)
        layout = LAYOUTS[turn % len(LAYOUTS)]
        yield (each.with_arrays(layout) for each in itertools.chain(larger, [sample]))


def _as_dtype(sample: Sample, base: str, dtype: str) -> Sample:
    if dtype == "uint8":
        sample = sample.with_arrays(
            lambda array: array.with_values(abs(array.values)) if array.dtype == base else array
        )
    if dtype == base:
        return sample
    return Sample(sample.function, *arrays.converted([sample.args, sample.kwargs], base, dtype))


def _elementwise(entry: Entry, chosen: list[Sample], dtype: str, random: Random) -> Iterator[Attempts]:
    """The shapes matter little here, and the values a lot."""
    by_options = {repr(arrays.mapped(_without_shape, sample[1:])): sample for sample in chosen}
    for turn, sample in enumerate(by_options.values()):
        ordinary = sample.with_arrays(lambda array: samples.redrawn(random, array, [ELEMENTWISE_SIZE]))
        unusual = sample.with_arrays(lambda array: samples.varied(random, ELEMENTWISE_SIZE, array.dtype))
        yield iter([ordinary, sample])
        if not exceptions.needs_ordinary_values(entry.name):
            yield iter([unusual])
        if turn == 0:
            yield iter([ordinary.with_arrays(samples.strided)])
            for array in ordinary.arrays if len(ordinary.arrays) > 1 else ():
                yield iter([_with_scalar(ordinary, array)])


def _without_shape(leaf: Any) -> Any:
    return leaf.dtype if isinstance(leaf, Array) else leaf


def _with_scalar(sample: Sample, which: Array) -> Sample:
    """Kernels have loops of their own for an operand that is one number."""
    return sample.with_arrays(lambda array: array.with_values(array.values[0]) if array is which else array)


@functools.lru_cache(maxsize=32)
def _chosen(entry: Entry, dtype: str, seed: int, draw: int) -> list[Sample]:
    """Samples that differ in their options, and have no empty or huge tensor."""
    info, by_options = entry.info, defaultdict(list)
    torch.manual_seed(seed * 100 + draw)
    with contextlib.suppress(Exception):  # as for a dtype that the entry lacks
        made = info.sample_inputs_func(info, "cpu", getattr(torch, dtype), False)
        for each in itertools.islice(made, MOST_LOOKED_AT):
            arguments = [[each.input, *each.args], each.kwargs]
            tensors = [leaf for leaf in arrays.leaves(arguments) if isinstance(leaf, torch.Tensor)]
            if all(0 < tensor.numel() <= 4 * samples.MOST_GROWN for tensor in tensors):
                options = repr(arrays.mapped(_option, arguments))
                by_options[options].append((sum(tensor.numel() for tensor in tensors), arguments))
    largest = [max(alike, key=lambda each: each[0]) for alike in by_options.values()]
    most = 3 * MOST_TAKEN if entry.name.startswith("linalg.") else MOST_TAKEN  # which are small, with many options
    order = np.random.default_rng(seed).permutation(len(largest))
    # Those whose tensors have one element each come last.
    taken = sorted((largest[at] for at in order), key=lambda each: each[0] < 4)[:most]
    found = []
    for _, arguments in taken:
        with contextlib.suppress(arrays.Unsupported):
            found.append(Sample(info.op, *arrays.held(arguments)).with_arrays(samples.shortened))
    return found


def _option(leaf: Any) -> Any:
    if isinstance(leaf, torch.Tensor):
        return leaf.dim(), leaf.dtype
    return "number" if isinstance(leaf, (float, complex)) and not leaf.real.is_integer() else leaf
