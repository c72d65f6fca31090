"""Runs a suite's file as ``python FILE`` would, main block and all, with the test frameworks hooked."""

from __future__ import annotations

import builtins
import importlib.machinery
import os
import re
import sys
import types
import unittest

from . import with_unittest
from .channel import load
from .protocol import Command
from .session import Session


def enter(command: Command) -> None:
    sys.argv[:] = [command.script, *command.args]
    sys.path.insert(0, os.getcwd() if command.bare_pytest else os.path.dirname(os.path.realpath(command.script)))


def run(session: Session, uses_pytest: bool) -> None:
    command = session.command
    path = os.path.abspath(command.script)
    with_unittest.hook(session)
    if command.bare_pytest or uses_pytest or _mentions_pytest_main(path):
        load("with_pytest").hook(session)
    try:
        _execute(path, command.bare_pytest)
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
