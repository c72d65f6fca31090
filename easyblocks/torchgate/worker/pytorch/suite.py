"""Starts one of PyTorch's suites, in a new interpreter or from the fork server."""

from __future__ import annotations

import builtins
import ctypes
import functools
import gc
import importlib
import os
import pkgutil
import sys
import types
import unittest
from typing import Any

from .. import forking, script
from ..channel import Channel
from ..protocol import Call, Command, Preload, Ready
from ..session import PLAIN_FIXTURES, RESTORING, Session
from . import driver, ranks, shortcuts

TEST_HELPERS = "torch.testing._internal.common_utils"
# Under SANDCASTLE=1 some suites ask for libraries by the names that they have in Meta's build system.
META_LIBRARIES = {"test_custom_class_registrations": "libtorchbind_test.so", "custom_ops": "libaoti_custom_ops.so"}


def run(channel: Channel, is_preloaded: bool = False) -> None:
    session = Session(channel)
    script.enter(session.command)
    if is_preloaded:
        _adopt_preloaded(session)
    if session.command.launcher:
        session.run_elsewhere = functools.partial(ranks.under_launcher, session.command)
    PLAIN_FIXTURES.update([TEST_HELPERS, "torch.testing._internal.common_device_type"])
    RESTORING.update(["_stack", "_exit_stack", "close", "super", "tearDownClass"])  # dynamo's and inductor's
    _redirect_meta_libraries()
    ranks.follow_main_block(session)
    session.before_tests.append(_skip_without_ranks)
    if session.command.shortcuts:
        session.before_tests.append(functools.partial(shortcuts.take, session.command.shortcuts))
    script.run(session, "--use-pytest" in session.command.args)


def serve(channel: Channel) -> None:
    """Import what nearly every suite imports, and then fork a worker for each suite."""
    gc.disable()
    _preload("torch", "torch._dynamo")  # these need not wait until the supervisor knows the suites' command line
    gpus, command = channel.receive(Preload).gpus, channel.receive(Command)
    os.environ.update(command.env)
    sys.argv[:] = ["suite.py", *command.args]
    with driver.spared(gpus):
        _preload("pytest", TEST_HELPERS)
    limit_memory = driver.memory_limit(sys.modules.get(TEST_HELPERS) if gpus else None)
    channel.send(Ready(forking.obstacle()))
    gc.freeze()
    gc.enable()
    channel = forking.serve(channel, Call)[0]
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
    if copied := getattr(sys.modules.get(TEST_HELPERS), "UNITTEST_ARGS", None):
        copied[0] = sys.argv[0]
    if any(module.name in sys.modules for module in pkgutil.iter_modules(sys.path[:1])):
        session.give_up("a file beside the suite has the name of an imported module")

    state = (list(sys.argv), dict(os.environ))
    real_import = builtins.__import__

    def watching_import(name: str, *args: Any, **kwargs: Any) -> types.ModuleType:
        # Up to the suite's first import of the helpers, what it changes was meant for torch's imports to see.
        if name.partition(".")[0] == "torch":
            if state != (sys.argv, dict(os.environ)):
                session.give_up("argv or the environment changes before torch is imported")
            if name.startswith("torch.testing._internal."):
                builtins.__import__ = real_import
        return real_import(name, *args, **kwargs)

    builtins.__import__ = watching_import
    session.before_tests.append(lambda: setattr(builtins, "__import__", real_import))


def _skip_without_ranks() -> None:
    """A test with as many ranks as there are GPUs starts none where there is no GPU, and would pass."""
    base = getattr(sys.modules.get("torch.testing._internal.common_distributed"), "MultiProcessTestCase", None)
    if base is None or (real_start := getattr(base, "_start_processes", None)) is None:
        return

    def start(test: Any, *args: Any, **kwargs: Any) -> Any:
        if int(test.world_size) < 1:
            raise unittest.SkipTest("Its world size is 0, so it would start no rank")
        return real_start(test, *args, **kwargs)

    base._start_processes = start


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
