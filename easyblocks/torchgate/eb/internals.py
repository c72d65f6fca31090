"""Reaches into EasyBuild where it has no supported way. If it has changed there, an error or a warning says so."""

from __future__ import annotations

import contextlib
import functools
import importlib
import inspect
import sys
from collections.abc import Iterator
from typing import Any, Callable

from easybuild.tools.filetools import expand_glob_paths

from torchgate.eb import output
from torchgate.util.errors import UsageError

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


def bundle_being_made(must_exist: bool) -> Any:
    """A bundle makes its components in its own __init__, and does not tell them who it is."""
    for variables in _callers("__init__"):
        if hasattr(variables.get("self"), "comp_instances"):
            return variables["self"]
    if must_exist:
        raise UsageError("this EasyBuild makes a bundle's components in a way that torchgate does not know")
    return None


def easyblocks_being_included() -> list[str]:
    """Of the files in --include-easyblocks that have one name, EasyBuild takes the first and says nothing."""
    paths = []
    for variables in _callers("include_easyblocks"):
        if "paths" not in variables:
            output.warn(
                None, "this EasyBuild does not tell which other pytorch.py it was given, so the stock one builds"
            )
        paths += expand_glob_paths(variables.get("paths", ()))
    return paths


def _callers(function: str) -> Iterator[dict[str, Any]]:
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
