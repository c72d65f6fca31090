"""Changes to PyTorch that make tests cheaper, and leave what they check alone. A failure's last retry has none."""

from __future__ import annotations

import importlib.machinery
import sys
import types
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Callable, NamedTuple

from . import stacks

Change = Callable[[Any, Path], None]  # takes the module, and a folder that all workers share and that ends with the run


class Shortcut(NamedTuple):
    name: str
    module: str
    expected: Sequence[str]  # pieces of the module's source, on which the change relies
    change: Change


SHORTCUTS = (
    Shortcut("test lookup", "torch.testing._internal.common_utils", ["def extract_test_fn("], stacks.find_test_cheaply),
    Shortcut("seeding", "torch.cuda", [stacks.SEED_STACK], stacks.seed_cheaply),
    Shortcut("seeding", "torch.xpu", [stacks.SEED_STACK], stacks.seed_cheaply),
)


def take(folder: str) -> None:
    """Take those that fit this PyTorch, each as soon as its module is imported."""
    fitting = [each for each in SHORTCUTS if _fits(each)]
    if fitting:
        print(f"[torchgate: shortcuts: {', '.join(dict.fromkeys(each.name for each in fitting))}]", flush=True)
    for each in fitting:
        if module := sys.modules.get(each.module):
            each.change(module, Path(folder))
        else:
            sys.meta_path.insert(0, _OnImport(each, Path(folder)))


def _fits(shortcut: Shortcut) -> bool:
    for root in getattr(sys.modules.get("torch"), "__path__", ()):
        stem = Path(root, *shortcut.module.split(".")[1:])
        for path in filter(Path.is_file, (stem.with_suffix(".py"), stem / "__init__.py")):
            source = path.read_bytes()
            return all(piece.encode() in source for piece in shortcut.expected)
    return False


class _OnImport:
    """Importing the module ourselves would cost time, and could hide a fault in the order of PyTorch's imports."""

    def __init__(self, shortcut: Shortcut, folder: Path) -> None:
        self._shortcut, self._folder = shortcut, folder

    def find_spec(self, name: str, path: Any, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        if name != self._shortcut.module:
            return None
        spec: Any = importlib.machinery.PathFinder.find_spec(name, path)
        real_exec = spec.loader.exec_module

        def exec_module(module: types.ModuleType) -> None:
            real_exec(module)
            self._shortcut.change(module, self._folder)

        spec.loader.exec_module = exec_module
        return spec  # type: ignore[no-any-return]
