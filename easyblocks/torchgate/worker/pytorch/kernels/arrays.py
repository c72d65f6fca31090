"""The arguments and results of a call, held outside torch."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Callable

import numpy as np
import torch

HALVES = ("float16", "bfloat16")
FLOATS = ("float64", "float32", *HALVES)
COMPLEX = ("complex128", "complex64")
INTEGERS = ("int64", "int32", "int16", "int8", "uint8")
INEXACT = (*FLOATS, *COMPLEX)
DTYPES = (*INEXACT, *INTEGERS, "bool")
EPSILON = {name: torch.finfo(getattr(torch, name)).eps for name in INEXACT}
_NAMES = {getattr(torch, name): name for name in DTYPES}
_AS_COMPLEX = dict(zip(FLOATS, COMPLEX))
_AS_REAL = dict(zip(COMPLEX, FLOATS))


class Unsupported(Exception):
    """A value that cannot be held or converted."""


class Symbol(str):
    """The name of one of torch's constants, such as a dtype. The name "device" stands for the tested device."""


@dataclass(frozen=True, eq=False)
class Array:
    dtype: str
    values: Any  # a NumPy array; for bfloat16, which NumPy lacks, one of float32
    strides: tuple[int, ...] | None = None  # in elements; None if it is contiguous
    is_conj: bool = False  # whether the tensor is a conjugated view
    is_index: bool = False  # whether it selects, so that its dtype has a meaning

    def __reduce__(self) -> Any:
        """Without NumPy's own pickles, which another release of NumPy may not read."""
        data = self.values.tobytes(), self.values.dtype.str, self.values.shape
        return _unpickled, (self.dtype, data, self.strides, self.is_conj, self.is_index)

    def __repr__(self) -> str:
        return f"{self.dtype}{list(self.values.shape)}"

    def with_values(self, values: Any, dtype: str = "") -> Array:
        dtype = dtype or self.dtype
        return Array(dtype, rounded(values, dtype), self.strides, self.is_conj, self.is_index)

    def contiguous(self) -> Array:
        return replace(self, strides=None, is_conj=False) if self.strides or self.is_conj else self

    def memory(self) -> Any:
        """Its values, flat and where its strides put them."""
        if self.strides is None:
            return self.values.flatten()
        span = 1 + sum((size - 1) * stride for size, stride in zip(self.values.shape, self.strides))
        memory = np.zeros(span, self.values.dtype)
        steps = [stride * memory.itemsize for stride in self.strides]
        np.ndarray(self.values.shape, memory.dtype, memory, strides=steps)[...] = self.values
        return memory

    def tensor(self, device: str = "cpu") -> Any:
        memory = self.memory().conj() if self.is_conj else self.memory()
        tensor, shape = torch.from_numpy(raw(memory, self.dtype)), self.values.shape
        if self.dtype == "bfloat16":
            tensor = tensor.view(torch.bfloat16)
        if device != "cpu":
            tensor = tensor.to(device)
        tensor = tensor.as_strided(shape, self.strides) if self.strides else tensor.view(shape)
        return tensor.conj() if self.is_conj else tensor


def raw(memory: Any, dtype: str) -> Any:
    """With the bytes that torch has for these values."""
    return (memory.view("uint32") >> 16).astype("uint16").view("int16") if dtype == "bfloat16" else memory


def _unpickled(dtype: str, data: tuple[bytes, str, tuple[int, ...]], *layout: Any) -> Array:
    return Array(dtype, np.frombuffer(data[0], data[1]).reshape(data[2]), *layout)


def rounded(values: Any, dtype: str) -> Any:
    """As a NumPy array that the dtype can hold exactly."""
    if dtype != "bfloat16":
        return np.asarray(values).astype(dtype)
    bits = np.asarray(values).astype("float32").view("uint32")
    return np.asarray((bits + np.uint32(0x8000)) & np.uint32(0xFFFF0000)).view("float32")


def of_tensor(tensor: Any, is_index: bool = False) -> Array:
    if tensor.layout != torch.strided or tensor.dtype not in _NAMES or tensor.is_nested or tensor.is_meta:
        raise Unsupported
    dtype, is_conj = _NAMES[tensor.dtype], tensor.is_conj()
    strides = None if tensor.is_contiguous() else tuple(tensor.stride())
    tensor = tensor.detach().resolve_conj().resolve_neg().cpu()
    if dtype == "bfloat16":
        bits = tensor.view(torch.int16).numpy().view("uint16").astype("uint32", order="C")
        values = np.asarray(bits << np.uint32(16)).view("float32")
    else:
        values = tensor.numpy().copy()
    return Array(dtype, values, strides, is_conj, is_index and dtype not in INEXACT)


def held(value: Any, is_index: bool = False) -> Any:
    """An argument of a call, in the form that can be converted and sent to another process."""
    if isinstance(value, torch.Tensor):
        return of_tensor(value, is_index)
    if isinstance(value, (list, tuple)):
        items = [held(each, is_index) for each in value]
        return items if isinstance(value, list) else tuple(items)
    if isinstance(value, dict):
        return {key: held(each) for key, each in value.items()}
    if isinstance(value, torch.device):
        return Symbol("device")
    if isinstance(value, (torch.dtype, torch.layout, torch.memory_format)):
        return Symbol(str(value).removeprefix("torch."))
    return value


def for_torch(value: Any, device: str) -> Any:
    def convert(leaf: Any) -> Any:
        if isinstance(leaf, Symbol):
            return torch.device(device) if leaf == "device" else getattr(torch, leaf)
        return leaf.tensor(device) if isinstance(leaf, Array) else leaf

    return mapped(convert, value)


def results(value: Any) -> list[Array | None]:
    """Of a call or of a formula, as a flat list."""
    found: list[Array | None] = []
    for leaf in leaves(value):
        if isinstance(leaf, torch.Tensor):
            found.append(of_tensor(leaf))
        elif leaf is None:
            found.append(None)
        elif (values := np.asarray(leaf)).dtype.name in DTYPES:
            found.append(Array(values.dtype.name, values))
        else:
            raise Unsupported
    return found


def mapped(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, list):
        return [mapped(function, each) for each in value]
    if isinstance(value, tuple):
        return tuple(mapped(function, each) for each in value)
    if isinstance(value, dict):
        return {key: mapped(function, each) for key, each in value.items()}
    return function(value)


def each_array(function: Callable[[Array], Array], value: Any) -> Any:
    return mapped(lambda leaf: function(leaf) if isinstance(leaf, Array) else leaf, value)


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, (list, tuple, dict)):
        for each in value.values() if isinstance(value, dict) else value:
            yield from leaves(each)
    else:
        yield value


def arrays_in(value: Any) -> list[Array]:
    return [leaf for leaf in leaves(value) if isinstance(leaf, Array)]


def converted(value: Any, old: str, new: str) -> Any:
    """With the new dtype in place of the old. If that is inexact, all inexact ones get the new precision."""
    if old in INEXACT:
        real = _AS_REAL.get(new, new)
        table = {**dict.fromkeys(FLOATS, real), **dict.fromkeys(COMPLEX, _AS_COMPLEX.get(real, "complex64"))}
    else:
        table = {old: new}

    def convert(leaf: Any) -> Any:
        if isinstance(leaf, Symbol):
            return Symbol(table.get(leaf, leaf))
        if isinstance(leaf, Array) and leaf.dtype in table and not leaf.is_index:
            return leaf.with_values(leaf.values, table[leaf.dtype])
        return leaf

    return mapped(convert, value)


def strides_in_order(shape: Sequence[int], order: Sequence[int], step: int = 1) -> tuple[int, ...]:
    """The order of the dimensions is from the innermost to the outermost."""
    strides = [0] * len(shape)
    for dimension in order:
        strides[dimension] = step
        step *= shape[dimension]
    return tuple(strides)
