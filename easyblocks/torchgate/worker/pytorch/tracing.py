"""Watches the ATen calls that a piece of code makes."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, Callable

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ..kernel_faults import kernel_name


class Watcher(TorchDispatchMode):
    """Shows each ATen call to a function, and then makes it."""

    def __init__(self, see: Callable[[Any, Sequence[Any], dict[str, Any]], None]) -> None:
        super().__init__()
        self._see = see

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or else torch imports its compiler, to keep that away from this class

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self._see(operator, args, kwargs or {})
        return operator(*args, **(kwargs or {}))


@contextlib.contextmanager
def kernels(found: set[str]) -> Iterator[None]:
    """Adds each kernel that is called, as its name, device and dtype."""

    def see(operator: Any, args: Sequence[Any], _: dict[str, Any]) -> None:
        name = kernel_name(operator._schema.name)
        for tensor in (each for each in args if isinstance(each, torch.Tensor)):
            found.add(f"{name} {tensor.device.type} {str(tensor.dtype).removeprefix('torch.')}")

    with Watcher(see):
        yield
