"""A call of one kernel, and how the calls of an operator are recorded."""

from __future__ import annotations

import contextlib
import functools
import itertools
import re
from collections.abc import Sequence
from typing import Any, Callable, NamedTuple

import torch

from ...kernel_faults import kernel_name
from ..tracing import Watcher
from . import arrays, exceptions, formulas
from .arrays import INEXACT, Array, Symbol, Unsupported

MOST_ELEMENTS = 600_000  # in one argument or result
MOST_CALLS = 200  # of one operator
_SELECTS = re.compile(r"mask|ind(ex|ices)|condition|offset|target|pivots|sorter|lengths|repeats")


class Call(NamedTuple):
    kernel: str
    function: str  # as source code, so that another process or a reproducer can have it
    args: Sequence[Any]
    kwargs: dict[str, Any]
    formula: str = ""  # a second function that gives the same results
    slack: float = 0.0  # by how much a result may differ beyond rounding, as by a step of a quantised type
    compared: slice = slice(None)  # which of its results
    was_refused: bool = False  # whether it raised an error when it was recorded

    def __str__(self) -> str:
        words = [*map(repr, self.args), *(f"{name}={value!r}" for name, value in self.kwargs.items())]
        function = f"({self.function})" if self.is_recipe else self.function
        return f"{function}({', '.join(words)})"

    @property
    def is_recipe(self) -> bool:
        return self.function.startswith("lambda")

    @property
    def arrays(self) -> list[Array]:
        return arrays.arrays_in([self.args, self.kwargs])

    @property
    def dtype(self) -> str:
        """That of the data that it works on, or else that of the tensor that it makes."""
        data = [array.dtype for array in self.arrays if not array.is_index]
        made = self.kwargs.get("dtype")
        inexact = [dtype for dtype in data if dtype in INEXACT]
        return str([*inexact, *data, made if made in arrays.DTYPES else "float32"][0])

    def with_arguments(self, change: Callable[[Any], Any]) -> Call:
        args, kwargs = change([self.args, self.kwargs])
        return self._replace(args=args, kwargs=kwargs)


class TooLarge(Exception):
    pass


class Refused(Exception):
    def __init__(self, call: Call) -> None:
        self.call = call._replace(was_refused=True)


def record(work: Callable[[], object], is_wanted: Callable[[str, str], bool], most: float = MOST_CALLS) -> list[Call]:
    """The calls that can be checked, and are wanted by their kernel and function. Raises if the work is too large."""
    calls, count = [], itertools.count()

    def see(operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        is_large = any(isinstance(each, torch.Tensor) and each.numel() > MOST_ELEMENTS for each in args)
        if is_large or next(count) > most:
            raise TooLarge
        if (known := _operator(operator)) and is_wanted(known.kernel, known.function):
            with contextlib.suppress(Unsupported):
                calls.append(_call(known, args, kwargs))

    try:
        with Watcher(see):
            work()
    except RuntimeError as error:
        if calls:
            raise Refused(calls[-1]) from error
        raise
    return calls


class _Operator(NamedTuple):
    kernel: str
    function: str
    formula: str
    compared: slice
    selects: list[bool]  # for each argument


@functools.cache
def _operator(operator: Any) -> _Operator | None:
    schema = operator._schema
    kernel, aliases = kernel_name(schema.name), [each.alias_info for each in schema.returns]
    is_view = any(alias and not alias.is_write for alias in aliases)
    is_random = torch.Tag.nondeterministic_seeded in operator.tags and not exceptions.NOT_RANDOM.fullmatch(kernel)
    if is_view or is_random or exceptions.LEFT_OUT.fullmatch(kernel):
        return None
    if not schema.returns or not schema.name.startswith("aten::"):
        return None
    function = f"torch.ops.{operator}"
    selects = [bool(_SELECTS.search(each.name)) for each in schema.arguments]
    return _Operator(
        kernel, function, formulas.source_for(kernel, function), exceptions.compared_results(kernel), selects
    )


def _call(operator: _Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> Call:
    held = [arrays.held(each, is_index) for each, is_index in zip(args, operator.selects)]
    named = {name: arrays.held(each, bool(_SELECTS.search(name))) for name, each in kwargs.items()}
    plain = (Array, Symbol, str, bool, int, float, complex, type(None))
    if not all(isinstance(leaf, plain) for leaf in arrays.leaves([held, named])):
        raise Unsupported
    return Call(operator.kernel, operator.function, held, named, operator.formula, compared=operator.compared)
