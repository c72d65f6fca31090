"""Starts one of PyTorch's suites, in a new interpreter or from the fork server."""

from __future__ import annotations

import builtins
import functools
import gc
import importlib
import os
import pkgutil
import re
import sys
import types
from typing import Any

from .. import contents, forking, script
from ..channel import Channel, load
from ..protocol import Call, Command, Preload, Ready
from ..session import PLAIN_FIXTURES, RESTORING, Session
from . import driver, patches, ranks
from .driver import HELPERS

# What the standard library's own modules link. Nearly every process has them before torch.
NEEDED_BY_PYTHON = re.compile(r"/lib(uuid|ffi|z|bz2|lzma|zstd|ssl|crypto|sqlite3|expat|mpdec|readline|tinfow?)\.so")


def run(channel: Channel, is_preloaded: bool = False) -> None:
    session = Session(channel)
    script.enter(session.command)
    if is_preloaded:
        _adopt_preloaded(session)
    start = _BeforeTorch(session, is_preloaded)
    if session.command.launcher:
        session.run_elsewhere = functools.partial(ranks.under_launcher, session.command)
    PLAIN_FIXTURES.update([HELPERS, "torch.testing._internal.common_device_type"])
    RESTORING.update(["_stack", "_exit_stack", "close", "super", "tearDownClass"])  # dynamo's and inductor's
    session.trace = lambda found: load("pytorch.tracing").kernels(found)
    patches.before_imports()
    ranks.follow_main_block(session)
    session.before_tests.append(start.end)
    session.before_tests.append(lambda: patches.before_tests(session.command.shortcuts, not start.loads_libraries))
    script.run(session, "--use-pytest" in session.command.args)


def serve(channel: Channel) -> None:
    """Import what nearly every suite imports, and then fork a worker for each suite."""
    gc.disable()
    _preload("torch", "torch._dynamo")  # these need not wait until the supervisor knows the suites' command line
    gpus, command = channel.receive(Preload).gpus, channel.receive(Command)
    os.environ.update(command.env)
    sys.argv[:] = ["suite.py", *command.args]
    with driver.spared(gpus):
        _preload("pytest", HELPERS)
    limit_memory = driver.memory_limit(sys.modules.get(HELPERS) if gpus else None)
    channel.send(Ready(forking.obstacle()))
    gc.freeze()
    gc.enable()
    channel = forking.serve(channel, Call)[0]
    driver.renew_generators()
    limit_memory()
    run(channel, is_preloaded=True)


def _preload(*modules: str) -> None:
    for name in modules:
        try:
            importlib.import_module(name)
        except ModuleNotFoundError as error:  # not every release has every one; any other trouble ends this process
            if not (name + ".").startswith(f"{error.name}."):
                raise


def _adopt_preloaded(session: Session) -> None:
    """Make the server's imports look like the suite's own. Where that cannot be, it gets a new interpreter."""
    # Up to 2.9 the helpers copied argv when the server imported them.
    if copied := getattr(sys.modules.get(HELPERS), "UNITTEST_ARGS", None):
        copied[0] = sys.argv[0]
    if any(module.name in sys.modules for module in pkgutil.iter_modules(sys.path[:1])):
        session.give_up("a file beside the suite has the name of an imported module")


class _BeforeTorch:
    """Watches what a suite does before it imports torch. In a fork, that comes too late for torch's imports to see."""

    def __init__(self, session: Session, is_preloaded: bool) -> None:
        self.loads_libraries = False
        self._session, self._is_preloaded = session, is_preloaded
        self._state, self._libraries = self._settings(), contents.libraries()
        self._has_torch = False
        self._real_import = builtins.__import__
        if is_preloaded or session.command.shortcuts:  # forked ranks have torch's libraries first too
            builtins.__import__ = self._import

    @staticmethod
    def _settings() -> object:
        return list(sys.argv), dict(os.environ), sys.getdlopenflags()

    def _import(self, name: str, *args: Any, **kwargs: Any) -> types.ModuleType:
        package = name.partition(".")[0]
        if package == "torch":
            self._see_torch(name)
        elif not self._has_torch and self._is_preloaded and self._has_libraries(package):
            self._refuse(f"{package} is imported before torch")
        return self._real_import(name, *args, **kwargs)

    def _has_libraries(self, package: str) -> bool:
        """Whether the server has loaded its libraries, and so after torch's."""
        folders = getattr(sys.modules.get(package), "__dict__", {}).get("__path__", ())
        own = tuple(f"{os.path.realpath(folder)}/" for folder in folders)
        return bool(own) and any(path.startswith(own) and not contents.is_of_python(path) for path in self._libraries)

    def _see_torch(self, name: str) -> None:
        if not self._has_torch:
            self._has_torch = True
            new = contents.libraries() - self._libraries
            self.loads_libraries = not all(contents.is_of_python(path) or NEEDED_BY_PYTHON.search(path) for path in new)
            if self.loads_libraries:
                self._refuse("a library is loaded before torch")
        if self._settings() != self._state:  # up to the suite's first import of the helpers
            self._refuse("argv or the environment changes before torch is imported")
        if name.startswith("torch.testing._internal.") or not self._is_preloaded:
            builtins.__import__ = self._real_import

    def end(self) -> None:
        builtins.__import__ = self._real_import
        if not self._has_torch:
            self._refuse("the suite has no import statement for torch")

    def _refuse(self, reason: str) -> None:
        if self._is_preloaded:
            self._session.give_up(reason)
