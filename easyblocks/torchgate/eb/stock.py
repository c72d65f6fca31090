"""EasyBuild's own PyTorch easyblock, and the few places where it must be kept from doing something."""

from __future__ import annotations

import contextlib
import importlib.util
import platform
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import easybuild.easyblocks
from easybuild.easyblocks.generic import pythonpackage
from easybuild.tools.build_log import EasyBuildError


def _load() -> Any:
    """By its path and under another name, since an included pytorch.py takes the name of the stock module."""
    for folder in easybuild.easyblocks.__path__:
        for path in Path(folder).glob("p/pytorch.py"):
            spec = importlib.util.spec_from_file_location("easybuild.easyblocks._stock_pytorch", path)
            assert spec and spec.loader
            sys.modules[spec.name] = loaded = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(loaded)
            return loaded
    raise EasyBuildError("torchgate builds on the stock PyTorch easyblock; install easybuild-easyblocks")


module = _load()


@contextlib.contextmanager
def without_needless_edits(has_setup_py: bool) -> Iterator[None]:
    """The stock configure step edits the test harness to get XML reports, and fails where its patterns do not fit.

    It also edits a helper of setup.py, which the releases without setup.py neither have nor need.
    """
    real_edit, real_warning = module.apply_regex_substitutions, module.print_warning

    def edit(path: str, *args: Any, **kwargs: Any) -> None:
        if Path(path).name not in ("common_utils.py", "run_test.py") and has_setup_py:
            real_edit(path, *args, **kwargs)

    def warning(message: str, *args: Any, **kwargs: Any) -> None:
        if "xmlrunner" not in message:
            real_warning(message, *args, **kwargs)

    with mock.patch.multiple(module, apply_regex_substitutions=edit, print_warning=warning):
        yield


def keeping_test_installation(block: Any) -> contextlib.AbstractContextManager[Any]:
    """Before 5.4.1, PythonPackage removes it when the test command ends, which is where our tests begin."""
    real_remove = pythonpackage.remove_dir

    def remove(path: str) -> None:
        if path != block.pypkg_test_installdir:
            real_remove(path)

    return mock.patch.object(pythonpackage, "remove_dir", remove)


def with_own_python_version() -> contextlib.AbstractContextManager[Any]:
    """In a dry run PythonPackage gets no answer from Python, and gives up long before the test command.

    With the Python module not loaded, it wants one at least as new as EasyBuild's own, whatever the easyconfig names.
    """
    return mock.patch.object(pythonpackage, "det_python_version", lambda _: platform.python_version())
