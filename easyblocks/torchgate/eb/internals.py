"""Reaches into EasyBuild where it has no supported way. If it has changed there, that costs a feature and a warning."""

from __future__ import annotations

import contextlib
import functools
import importlib
import inspect
import sys
from collections.abc import Iterator
from typing import Any, Callable

from torchgate.eb import output

_wrapped: set[tuple[str, str]] = set()


def wrap(module: str, name: str, wrapper: Callable[[Any, inspect.BoundArguments], Any]) -> None:
    """Once. The wrapper gets the real function and the arguments of each call."""
    if (module, name) in _wrapped:
        return
    home = importlib.import_module(module)
    real = getattr(home, name)
    signature = inspect.signature(real)

    @functools.wraps(real)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(real, signature.bind(*args, **kwargs))

    for user in (home, sys.modules.get("easybuild.main"), sys.modules["__main__"]):
        if getattr(user, name, None) is real:
            setattr(user, name, wrapped)
    _wrapped.add((module, name))


def callers(function: str) -> Iterator[dict[str, Any]]:
    """The variables of each running function of that name, the innermost first."""
    frame = inspect.currentframe()
    while frame:
        if frame.f_code.co_name == function:
            yield frame.f_locals
        frame = frame.f_back


@contextlib.contextmanager
def guard(loss: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        output.warn(None, f"{loss}: {error!r}")
