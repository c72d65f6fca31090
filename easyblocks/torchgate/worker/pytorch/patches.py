"""Every change that a worker makes to PyTorch or Python, and whether each fits the tested release."""

from __future__ import annotations

import ctypes
import functools
import importlib.machinery
import os
import re
import sys
import types
import unittest
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Callable, NamedTuple

from .driver import HELPERS
from .shortcuts import compiler, rank_client, stacks

Change = Callable[..., None]  # takes the module, and a folder that all workers share and that ends with the run
Release = tuple[int, ...]
BUILDER, RANKS = "torch._inductor.cpp_builder", "torch.testing._internal.common_distributed"
# Under SANDCASTLE=1 some suites ask for libraries by the names that they have in Meta's build system.
META_LIBRARIES = {"test_custom_class_registrations": "libtorchbind_test.so", "custom_ops": "libaoti_custom_ops.so"}


class Patch(NamedTuple):
    name: str
    module: str
    change: Change | str  # or the place that makes it, at a moment of its own
    expected: Sequence[str] = ()  # pieces of the module's source, on which the change relies
    since: Release = (2, 6)  # from here on it is meant to fit
    unexpected: Sequence[str] = ()  # pieces that make it needless


def _skip_without_ranks(helpers: Any, folder: Path) -> None:
    """A test with as many ranks as there are GPUs starts none where there is no GPU, and would pass."""
    real_start = helpers.MultiProcessTestCase._start_processes

    def start(test: Any, *args: Any, **kwargs: Any) -> Any:
        if int(test.world_size) < 1:
            raise unittest.SkipTest("Its world size is 0, so it would start no rank")
        return real_start(test, *args, **kwargs)

    helpers.MultiProcessTestCase._start_processes = start


ALWAYS = (
    Patch("listing under unittest", "unittest", "with_unittest.hook"),
    Patch("listing under pytest", "pytest", "with_pytest.hook"),
    Patch("starts of suites", "subprocess", "tree._intercepted, while run_test.py prepares a suite"),
    Patch("order of imports", "builtins", "suite._BeforeTorch, until the helpers are imported"),
    Patch("exit handlers", "atexit", "forking.Imports, until the tests are listed"),
    Patch("Meta's libraries", "ctypes", "before_imports, below"),
    Patch("ranks of a main block", "torch.multiprocessing", "ranks.follow_main_block", ["spawn"], (1, 12)),
    Patch("count of GPUs", "torch.cuda", "driver.spared, in a fork server", ["_cuda_getDeviceCount"], (1, 12)),
    Patch("no ranks", RANKS, _skip_without_ranks, ["def _start_processes("], (1, 12)),
)
FORKED_RANKS = Patch("forked ranks", RANKS, rank_client.fork_ranks, rank_client.START)
SHORTCUTS = (
    Patch("test lookup", HELPERS, stacks.find_test_cheaply, ["def extract_test_fn("]),
    Patch("seeding", "torch.cuda", stacks.seed_cheaply, [stacks.SEED_STACK]),
    Patch("seeding", "torch.xpu", stacks.seed_cheaply, [stacks.SEED_STACK]),
    Patch("seeding", "torch.mtia", stacks.seed_cheaply, [stacks.SEED_STACK], (2, 14)),
    Patch("fake modes", "torch._subclasses.fake_tensor", stacks.make_fake_modes_cheaply, [stacks.MODE_STACK]),
    Patch("precompiled headers", BUILDER, compiler.precompile_headers, [compiler.RUN], unexpected=["precompiling"]),
    Patch("shared headers", "torch._inductor.codecache", compiler.share_headers, ["specified_dir=_HEADER_DIR"], (2, 8)),
    Patch("shared kernels", BUILDER, compiler.share_kernels, [compiler.RUN]),
    Patch("shared probes", "torch._inductor.cpu_vec_isa", compiler.share_probes, [compiler.LOAD]),
    FORKED_RANKS,
)


def misfits() -> list[str]:
    """A note for each patch whose module has changed, so that the patch is not made."""
    release = tuple(map(int, re.findall("[0-9]+", sys.modules["torch"].__version__)[:2]))
    return [
        f"torchgate's patch {patch.name!r} does not fit this release's {patch.module}, and is left out"
        for patch in (*ALWAYS, *SHORTCUTS)
        if release >= patch.since
        and (source := _source(patch.module))
        and not all(map(source.__contains__, patch.expected))
    ]


def before_imports() -> None:
    """Load the build's own library in place of Meta's. Without one, only the tests that use it fail, not the suite."""
    real_init = ctypes.CDLL.__init__

    def init(self: ctypes.CDLL, name: Any, *args: Any, **kwargs: Any) -> None:
        if isinstance(name, str) and name.lstrip("/").startswith("caffe2/") and ":" in name:
            folder = os.path.join(sys.modules["torch"].__path__[0], "lib")
            own = os.path.join(folder, META_LIBRARIES.get(name.rpartition(":")[2], ""))
            name = own if os.path.isfile(own) else None
        real_init(self, name, *args, **kwargs)

    ctypes.CDLL.__init__ = init  # type: ignore[method-assign]


def before_tests(folder: str, may_fork_ranks: bool) -> None:
    """Make those that fit, each as soon as its module is imported. Without a folder, there are no shortcuts."""
    shortcuts = [each for each in SHORTCUTS if folder and _fits(each) and (may_fork_ranks or each is not FORKED_RANKS)]
    if shortcuts:
        print(f"[torchgate: shortcuts: {', '.join(dict.fromkeys(each.name for each in shortcuts))}]", flush=True)
    waiting = _OnImport()
    for patch in (*ALWAYS, *shortcuts):
        if isinstance(patch.change, str) or not _fits(patch):
            continue
        change = functools.partial(patch.change, folder=Path(folder))
        if module := sys.modules.get(patch.module):
            change(module)
        elif patch in shortcuts:
            waiting.changes.setdefault(patch.module, []).append(change)
    if waiting.changes:
        sys.meta_path.insert(0, waiting)


def _fits(patch: Patch) -> bool:
    has = _source(patch.module).__contains__
    return all(map(has, patch.expected)) and not any(map(has, patch.unexpected))


@functools.cache
def _source(module: str) -> str:
    for root in getattr(sys.modules.get("torch"), "__path__", ()) if module.startswith("torch.") else ():
        stem = Path(root, *module.split(".")[1:])
        for path in filter(Path.is_file, (stem.with_suffix(".py"), stem / "__init__.py")):
            return path.read_text("utf-8", "replace")
    return ""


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
