"""PyTorch looks up the source of every frame on the stack, for each sample input and each traced value."""

from __future__ import annotations

import functools
import inspect
import sys
import traceback
import types
from pathlib import Path
from typing import Any

SEED_STACK = "queue_seed_all(callable, traceback.format_stack())"
MODE_STACK = "self._stack_trace = traceback.extract_stack()"
NO_STACK = "(left out by a shortcut of torchgate's)\n"


def find_test_cheaply(helpers: Any, folder: Path) -> None:
    """The helpers' own search for the running test, on a stack that has only the frames."""
    real = helpers.extract_test_fn
    offered = [name for name in dir(inspect) if not name.startswith("__")]  # any class has a __name__ too
    uses = set(real.__code__.co_names) & {*offered, *inspect.FrameInfo._fields, "positions"}
    if uses != {"stack", "frame"} or any(map(inspect.iscode, real.__code__.co_consts)):
        return
    if getattr(helpers, "TEST_WITH_TORCHDYNAMO", False):  # which would compile our function, and not the library's
        return
    cheap = types.FunctionType(real.__code__, {**vars(helpers), "inspect": copy_of(inspect, stack=_frames)})
    for name, module in list(sys.modules.items()):
        if name.startswith("torch.testing._internal.") and vars(module).get("extract_test_fn") is real:
            vars(module)["extract_test_fn"] = cheap


def _frames() -> list[types.SimpleNamespace]:
    return [types.SimpleNamespace(frame=frame) for frame, _ in traceback.walk_stack(sys._getframe(1))]


def seed_cheaply(device: Any, folder: Path) -> None:
    """A seed for a device that has not started is put off, with a stack that only goes into the text of an error."""
    # Not a function of ours, which Dynamo would count among the frames of a test.
    device.traceback = copy_of(traceback, format_stack=functools.partial(list, [NO_STACK]))


def make_fake_modes_cheaply(fake_tensor: Any, folder: Path) -> None:
    """A FakeTensorMode keeps the stack that made it, which also only goes into the text of an error."""
    stack = [("torchgate", 0, NO_STACK.strip(), "")]
    fake_tensor.traceback = copy_of(traceback, extract_stack=functools.partial(list, stack))


def copy_of(module: types.ModuleType, **changes: Any) -> types.ModuleType:
    """A copy, so that all other users of the module keep the real thing."""
    copy = types.ModuleType(module.__name__)
    vars(copy).update(vars(module), **changes)
    return copy
