"""The PyTorch easyblock that torchgate builds on, and the few places where it must be kept from doing something."""

from __future__ import annotations

import contextlib
import functools
import importlib
import importlib.util
import inspect
import platform
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import easybuild.easyblocks
from easybuild.tools.build_log import EasyBuildError

from torchgate.eb import internals
from torchgate.worker.patching import replaced

FILE, KEPT_FILE = "pytorch.py", "pytorch_base.py"  # the latter in a reprod folder, where the former is torchgate's
_INCLUDED_WITH_US = list(map(Path, internals.easyblocks_being_included()))


def pythonpackage() -> Any:
    """Anew for each use, since a pull request's easyblocks are included after torchgate's."""
    return importlib.import_module("easybuild.easyblocks.generic.pythonpackage")


def easyblock(ours: type) -> Any:
    """The class that eb would use now, if it were not for ours and its subclasses."""
    imported = sys.modules.get("easybuild.easyblocks.pytorch")
    is_ours = imported and issubclass(getattr(imported, "EB_PyTorch", ours), ours)
    for path in _candidates():
        if not (imported and is_ours and path.samefile(inspect.getfile(imported))):
            found = _load(path, pythonpackage())
            if not issubclass(found, ours):
                return found
    raise EasyBuildError("torchgate builds on the stock PyTorch easyblock; install easybuild-easyblocks")


def _candidates() -> list[Path]:
    folders = [Path(folder) for folder in easybuild.easyblocks.__path__]
    paths = [folder / name for folder in folders for name in (KEPT_FILE, FILE)]
    included = [path for path in paths if "/included-easyblocks-" in str(path)]
    passed_over = [path for path in _INCLUDED_WITH_US if path.name == FILE]
    return [path.resolve() for path in (*included, *passed_over, *paths) if path.is_file()]


@functools.cache
def _load(path: Path, _its_base: object) -> Any:
    """By its path and under another name, since torchgate's included file takes the name of the stock module."""
    spec = importlib.util.spec_from_file_location(f"easybuild.easyblocks._pytorch{len(sys.modules)}", path)
    assert spec and spec.loader
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
        return module.EB_PyTorch
    except Exception as error:
        raise EasyBuildError("torchgate cannot build on the PyTorch easyblock in %s: %r", path, error) from error


def is_released(base: type) -> bool:
    return Path(inspect.getfile(base)) == Path(easybuild.easyblocks.__file__).with_name("p").joinpath(FILE).resolve()


@contextlib.contextmanager
def without_needless_edits(base: type, has_setup_py: bool) -> Iterator[None]:
    """The stock configure step edits the test harness to get XML reports, and fails where its patterns do not fit.

    It also edits a helper of setup.py, which the releases without setup.py neither have nor need.
    """

    def edit(real: Any, path: str, *args: Any, **kwargs: Any) -> None:
        name = Path(path).name
        is_for_xml = name in ("common_utils.py", "run_test.py") and re.search("XML|report_path", f"{args}{kwargs}")
        if not is_for_xml and (has_setup_py or name != "cmake.py"):
            real(path, *args, **kwargs)

    def warning(real: Any, message: str, *args: Any, **kwargs: Any) -> None:
        if "xmlrunner" not in message:
            real(message, *args, **kwargs)

    with contextlib.ExitStack() as stack:
        for module in {sys.modules[each.__module__] for each in base.__mro__ if each.__name__ == "EB_PyTorch"}:
            for name, wrapper in (("apply_regex_substitutions", edit), ("print_warning", warning)):
                if real := getattr(module, name, None):
                    stack.enter_context(replaced(module, name, functools.partial(wrapper, real)))
        yield


def keeping_test_installation(block: Any) -> contextlib.AbstractContextManager[Any]:
    """Before 5.4.1, PythonPackage removes it when the test command ends, which is where our tests begin."""
    real_remove = pythonpackage().remove_dir

    def remove(path: str) -> None:
        if path != block.pypkg_test_installdir:
            real_remove(path)

    return replaced(pythonpackage(), "remove_dir", remove)


def with_own_python_version() -> contextlib.AbstractContextManager[Any]:
    """In a dry run PythonPackage gets no answer from Python, and gives up long before the test command.

    With the Python module not loaded, it wants one at least as new as EasyBuild's own, whatever the easyconfig names.
    """
    return replaced(pythonpackage(), "det_python_version", lambda _: platform.python_version())
