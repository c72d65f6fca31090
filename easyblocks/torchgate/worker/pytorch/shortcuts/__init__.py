"""Changes to PyTorch that make tests cheaper, and leave what they check alone. A failure's last retry has none."""

from __future__ import annotations

import functools
import importlib.machinery
import sys
import types
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Callable, NamedTuple

from . import compiler, rank_client, stacks

Change = Callable[..., None]  # takes the module, and a folder that all workers share and that ends with the run


class Shortcut(NamedTuple):
    name: str
    module: str
    expected: Sequence[str]  # pieces of the module's source, on which the change relies
    change: Change
    unexpected: Sequence[str] = ()


BUILDER = "torch._inductor.cpp_builder"
SHORTCUTS = (
    Shortcut("test lookup", "torch.testing._internal.common_utils", ["def extract_test_fn("], stacks.find_test_cheaply),
    Shortcut("seeding", "torch.cuda", [stacks.SEED_STACK], stacks.seed_cheaply),
    Shortcut("seeding", "torch.xpu", [stacks.SEED_STACK], stacks.seed_cheaply),
    Shortcut("seeding", "torch.mtia", [stacks.SEED_STACK], stacks.seed_cheaply),
    Shortcut("precompiled headers", BUILDER, [compiler.RUN], compiler.precompile_headers, ["precompiling"]),
    Shortcut("shared headers", "torch._inductor.codecache", ["specified_dir=_HEADER_DIR"], compiler.share_headers),
    Shortcut("shared kernels", BUILDER, [compiler.RUN], compiler.share_kernels),
    Shortcut("shared probes", "torch._inductor.cpu_vec_isa", [compiler.LOAD], compiler.share_probes),
    Shortcut("forked ranks", "torch.testing._internal.common_distributed", rank_client.START, rank_client.fork_ranks),
)


def take(folder: str) -> None:
    """Take those that fit this PyTorch, each as soon as its module is imported."""
    fitting = [each for each in SHORTCUTS if _fits(each)]
    if fitting:
        print(f"[torchgate: shortcuts: {', '.join(dict.fromkeys(each.name for each in fitting))}]", flush=True)
    waiting = _OnImport()
    for each in fitting:
        change = functools.partial(each.change, folder=Path(folder))
        if module := sys.modules.get(each.module):
            change(module)
        else:
            waiting.changes.setdefault(each.module, []).append(change)
    if waiting.changes:
        sys.meta_path.insert(0, waiting)


def _fits(shortcut: Shortcut) -> bool:
    for root in getattr(sys.modules.get("torch"), "__path__", ()):
        stem = Path(root, *shortcut.module.split(".")[1:])
        for path in filter(Path.is_file, (stem.with_suffix(".py"), stem / "__init__.py")):
            has = path.read_text("utf-8", "replace").__contains__
            return all(map(has, shortcut.expected)) and not any(map(has, shortcut.unexpected))
    return False


class _OnImport:
    """Importing the module ourselves would cost time, and could hide a fault in the order of PyTorch's imports."""

    def __init__(self) -> None:
        self.changes: dict[str, list[Callable[[Any], None]]] = {}

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        spec: Any = importlib.machinery.PathFinder.find_spec(name, path) if name in self.changes else None
        if spec is None:
            return None
        real_exec = spec.loader.exec_module

        def exec_module(module: types.ModuleType) -> None:
            real_exec(module)
            for change in self.changes[name]:
                change(module)

        spec.loader.exec_module = exec_module
        return spec
