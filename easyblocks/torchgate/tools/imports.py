"""What the suites of a PyTorch tree import when they are loaded. Their sources are read, so it needs no built torch."""

from __future__ import annotations

import ast
import functools
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from torchgate.util import disk

BUILT = ("torch", "torchgen", "functorch", "caffe2")
FOLLOWED_IN_TORCH = "torch.testing"
PACKAGES = {"_pytest": "pytest", "yaml": "PyYAML", "PIL": "Pillow", "z3": "z3-solver", "google": "protobuf"}
DEADLINE_CHECK = "assert_deadline_disabled()"  # stands among the imports of a file that calls it
NOT_BY_DEFAULT = ("onnx/", "xpu/", "test_xpu", "test_mps", "test_metal", "dynamo/cpython/")
_LEAVES = re.compile(r"\b(exit|_exit|quit|SkipTest|importorskip|skip)\b")


class Import(NamedTuple):
    name: str  # with all its parts; a relative one starts with dots
    is_sure: bool  # whether nothing before it can end the file's loading in good order


def package_of(module: str) -> str:
    return PACKAGES.get(module, module)


def suites(folder: Path) -> list[str]:
    """Those that run_test.py selects on any machine, going by its lists of those that it leaves out."""
    blocked: set[str] = set()
    for path in (folder / "run_test.py", folder.parent / "tools/testing/discover_tests.py"):
        for node in ast.walk(_parse(path)):
            if isinstance(node, ast.keyword) and node.arg in ("blocklisted_patterns", "blocklisted_tests"):
                blocked |= _texts(node.value)
    names = sorted(str(path.relative_to(folder))[:-3] for path in folder.rglob("test_*.py"))
    folders = tuple(name for name in blocked if (folder / name).is_dir())
    return [name for name in names if name not in blocked and not name.startswith((*folders, *NOT_BY_DEFAULT))]


def listed(folder: Path, variable: str) -> set[str]:
    """The texts in one of run_test.py's lists."""
    assignments = (each for each in _parse(folder / "run_test.py").body if isinstance(each, ast.Assign))
    values = (each.value for each in assignments if ast.unparse(each.targets[0]) == variable)
    return {text for value in values for text in _texts(value)}


def _texts(value: ast.expr) -> set[str]:
    return {str(node.value) for node in ast.walk(value) if isinstance(node, ast.Constant)}


class Imports:
    def __init__(self, folder: Path, site: Path | None = None) -> None:
        """The site has an installed torch, for a tree that lacks the test helpers."""
        self._roots = [folder, folder.parent]
        self._torchs = [root for root in (folder.parent, site) if root]
        files = list(disk.walk(folder))
        # Suites add folders of the tree to their path, and handlers build extensions there.
        self._own = {path.stem for path in files if path.suffix == ".py"} | {path.parent.name for path in files}
        self._of_file = functools.cache(lambda path: list(_imports(_parse(path))))
        self._resolved = functools.cache(self._resolve)

    def of(self, path: Path) -> dict[str, bool]:
        """The modules from outside the tree, each with whether its import is sure to be reached."""
        found: dict[str, bool] = {}
        seen, waiting = set(), [(path, True)]
        while waiting:
            file, is_reached = step = waiting.pop()
            if step in seen:
                continue
            seen.add(step)
            for name, is_sure in self._of_file(file):
                files = self._resolved(name, file.parent if name.startswith(".") else path.parent)
                waiting += [(each, is_reached and is_sure) for each in files]
                top = name.partition(".")[0]
                if not files and top and top not in self._own and top not in BUILT:
                    found[top] = found.get(top, False) or (is_reached and is_sure)
        return found

    def text_of(self, module: str) -> str:
        files = self._resolve(module, self._roots[0])
        return files[-1].read_text(errors="replace") if files else ""

    def _resolve(self, name: str, start: Path) -> list[Path]:
        """The files of the tree that an import runs. Of torch, only its test helpers."""
        plain = name.lstrip(".")
        if dots := len(name) - len(plain):
            return _files([start, *start.parents][dots - 1], plain)
        if name.startswith(f"{FOLLOWED_IN_TORCH}."):
            found = [_files(root / "torch", name.removeprefix("torch.")) for root in self._torchs]
        else:
            found = [_files(root, name) for root in (start, *self._roots) if name.partition(".")[0] not in BUILT]
        return next(filter(None, found), [])


def _files(root: Path, name: str) -> list[Path]:
    parts = name.split(".")
    places = [root.joinpath(*parts[:count]) for count in range(1, len(parts) + 1)]
    return [path for place in places for path in (place / "__init__.py", place.with_suffix(".py")) if path.is_file()]


def _parse(path: Path) -> ast.Module:
    """A file that this Python cannot read tells nothing."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(path.read_bytes())
    except (OSError, SyntaxError, ValueError, RecursionError):
        return ast.Module([], [])


def _imports(module: ast.Module) -> Iterator[Import]:
    """Only those at the top level, and under no condition."""
    is_sure = True
    for node in module.body:
        if isinstance(node, ast.Import):
            yield from (Import(each.name, is_sure) for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = "." * node.level + (f"{node.module}." if node.module else "")
            yield from (Import(start + each.name, is_sure) for each in node.names)
        elif isinstance(node, (ast.If, ast.Try, ast.Expr, ast.Raise)) or _is_import_or_skip(node):
            text = ast.unparse(node)
            if isinstance(node, ast.Expr) and text.endswith(DEADLINE_CHECK):
                yield Import(DEADLINE_CHECK, is_sure)
            is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
            is_sure &= is_docstring or not _LEAVES.search(text)


def _is_import_or_skip(node: ast.stmt) -> bool:
    call = node.value if isinstance(node, ast.Assign) else None
    return isinstance(call, ast.Call) and ast.unparse(call.func).endswith("importorskip")
