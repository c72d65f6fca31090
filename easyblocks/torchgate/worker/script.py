"""Runs a suite's file as ``python FILE`` would, main block and all, with the test frameworks hooked."""

from __future__ import annotations

import builtins
import ctypes
import importlib.machinery
import os
import pkgutil
import re
import sys
import types
import unittest
from typing import Any

from . import with_unittest
from .channel import Channel, Message
from .session import Session

TEST_HELPERS = "torch.testing._internal.common_utils"
# Under SANDCASTLE=1 some suites ask for libraries by the names that they have in Meta's build system.
META_LIBRARIES = {"test_custom_class_registrations": "libtorchbind_test.so", "custom_ops": "libaoti_custom_ops.so"}


def run(channel: Channel, job: Message) -> None:
    session = Session(channel, job)
    path = os.path.abspath(job["script"])
    sys.argv[:] = [job["script"], *job["args"]]
    sys.path.insert(0, os.getcwd() if job["bare_pytest"] else os.path.dirname(os.path.realpath(path)))
    if job.get("warm"):
        _adopt_warm_imports(session)
    _redirect_meta_libraries()
    with_unittest.hook(session)
    if job["bare_pytest"] or "--use-pytest" in job["args"] or _mentions_pytest_main(path):
        from . import with_pytest

        with_pytest.hook(session)
    try:
        _execute(path, job["bare_pytest"])
    except unittest.SkipTest as skip:
        session.decline(str(skip))
    except SystemExit as end:
        if with_unittest.forget_failures() and end.code == 1:  # under a runner of the suite's own
            sys.exit(0)
        if not end.code:
            session.decline("")
        raise
    else:
        session.decline("")


def _execute(path: str, bare_pytest: bool) -> None:
    if bare_pytest:
        import pytest

        sys.exit(pytest.main(sys.argv))
    # Not runpy, which takes the module away again before threads and exit handlers have finished with it.
    main = types.ModuleType("__main__")
    loader = importlib.machinery.SourceFileLoader("__main__", path)
    vars(main).update(__file__=path, __loader__=loader, __cached__=None, __builtins__=builtins)
    sys.modules["_torchgate_boot"], sys.modules["__main__"] = sys.modules["__main__"], main
    exec(compile(loader.get_data(path), path, "exec", dont_inherit=True), vars(main))


def _mentions_pytest_main(path: str) -> bool:
    with open(path, "rb") as file:
        return bool(re.search(rb"pytest\.main\(|from pytest import .*\bmain\b", file.read()))


def _adopt_warm_imports(session: Session) -> None:
    """Make the parent's imports look like this suite's own, or ask for a new interpreter where they cannot."""
    # The helpers copied argv when the parent imported them.
    getattr(sys.modules.get(TEST_HELPERS), "UNITTEST_ARGS", [""])[0] = sys.argv[0]
    if any(module.name in sys.modules for module in pkgutil.iter_modules(sys.path[:1])):
        session.ask_for_new_interpreter("a file beside the suite has the name of an imported module")

    state = (list(sys.argv), dict(os.environ))
    real_import = builtins.__import__

    def watching_import(name: str, *args: Any, **kwargs: Any) -> types.ModuleType:
        # Up to the suite's first import of the helpers, what it changes was meant for torch's imports to see.
        if name.partition(".")[0] == "torch":
            if state != (sys.argv, dict(os.environ)):
                session.ask_for_new_interpreter("it changes argv or the environment before it imports torch")
            if name.startswith("torch.testing._internal."):
                builtins.__import__ = real_import
        return real_import(name, *args, **kwargs)

    builtins.__import__ = watching_import
    session.before_tests = lambda: setattr(builtins, "__import__", real_import)


def _redirect_meta_libraries() -> None:
    """Load the build's own library instead. Without one, only the tests that use it fail, not the whole suite."""
    real_init = ctypes.CDLL.__init__

    def init(self: ctypes.CDLL, name: Any, *args: Any, **kwargs: Any) -> None:
        if isinstance(name, str) and name.lstrip("/").startswith("caffe2/") and ":" in name:
            folder = os.path.join(sys.modules["torch"].__path__[0], "lib")
            own = os.path.join(folder, META_LIBRARIES.get(name.rpartition(":")[2], ""))
            name = own if os.path.isfile(own) else None
        real_init(self, name, *args, **kwargs)

    ctypes.CDLL.__init__ = init  # type: ignore[method-assign]
