"""Asks the tree's own run_test.py which suites there are, and how it would start each one.

run_test.py is imported and left to prepare each suite, whatever that takes. Only the moment at which it starts a
suite's process is intercepted, so a handler that we have never seen needs no code here.
"""

from __future__ import annotations

import contextlib
import copy
import importlib.util
import io
import json
import os
import subprocess
import sys
import types
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Callable

from ..channel import Channel
from ..kernel_faults import KERNELS
from ..patching import replaced
from ..protocol import Busy, Command, Handled, Next, Suites, Table
from . import patches

MODE = "PYTORCH_TEST_WITH_"


def has_torch() -> bool:
    return True


def describe(command: Command) -> Suites:
    runner, options = _load(command)
    shard, shards = getattr(options, "shard", None) or (1, 1)
    options.shard = None  # old releases would deal the suites out themselves, by times that they download
    checks_kernels = _asks_for_kernels(options)
    selected = _selected(runner, options)
    others = set(selected) - set(sorted(selected)[shard - 1 :: shards])
    # Beside ROCm with one GPU or none, run_test.py has one process, and calls every suite serial for that reason alone.
    runner.NUM_PROCS = 2
    suites = [_describe_suite(runner, options, name) for name in selected if name not in others]
    switched_on = (name for name, value in os.environ.items() if name.startswith(MODE) and value == "1")
    unselected = {name: "run_test.py leaves it out for this build" for name in runner.TESTS if name not in selected}
    unselected.update(dict.fromkeys(sorted(others), f"--shard {shard} {shards} leaves it to another shard"))
    if hasattr(sys.modules["torch"], "ops"):
        if checks_kernels and shard == 1:
            suites.append({"name": KERNELS})
        else:
            unselected[KERNELS] = "the arguments of run_test.py leave it out"
    modes = [name.removeprefix(MODE).lower() for name in switched_on]
    notes = [f"--shard {shard} {shards}: the verdict leaves out {len(others)} suites of other shards"] if others else []
    if _is_serial(runner, "any suite"):
        notes.append(
            "all suites take turns, as TEST_CONFIG or PYTORCH_TEST_RUN_EVERYTHING_IN_SERIAL asks of run_test.py"
        )
    notes += patches.misfits()
    by_prefix, left_out = _excludes_by_prefix(runner, selected), _left_out(runner, selected)
    return Suites(suites, unselected, modes, excludes_by_prefix=by_prefix, notes=notes, left_out=left_out)


def _options(runner: Any) -> Any:
    """-i and -x may name the kernel check too."""
    runner.TESTS.append(KERNELS)
    try:
        options = runner.parse_args()
        if getattr(options, "include", None):  # by default it is TESTS itself, from which the tree would remove suites
            options.include = list(options.include)
    finally:
        runner.TESTS.remove(KERNELS)
    return options


def _asks_for_kernels(options: Any) -> bool:
    include, exclude = getattr(options, "include", None) or [KERNELS], getattr(options, "exclude", None) or []
    return KERNELS in include and KERNELS not in exclude


def _selected(runner: Any, options: Any) -> list[str]:
    names = dict.fromkeys(str(name).split(".")[0] for name in runner.get_selected_tests(options))
    return [name for name in names if name != KERNELS]


def _left_out(runner: Any, selected: list[str]) -> list[str]:
    with replaced(sys, "argv", sys.argv[:1]):
        return sorted(set(runner.TESTS) - {*selected, *_selected(runner, _options(runner))})


def _excludes_by_prefix(runner: Any, selected: list[str]) -> bool:
    """Try it: the newest releases match -x exactly."""
    if not selected:
        return True
    options = _options(runner)
    options.include, options.exclude = selected[:1], [selected[0][:-1]]
    options.shard = options.first = options.last = options.bring_to_front = None
    return selected[0] not in _selected(runner, options)


def _is_serial(runner: Any, name: str) -> bool:
    return bool(runner.must_serial(name) if hasattr(runner, "must_serial") else name in runner.CUSTOM_HANDLERS)


def _describe_suite(runner: Any, options: Any, name: str) -> Table:
    launches: list[Command] = []
    if name not in runner.CUSTOM_HANDLERS:
        with _intercepted(runner, name, launches.append, lambda: None), contextlib.redirect_stderr(io.StringIO()):
            _run(runner, options, name)
    return {
        "name": name,
        "launch": vars(launches[0]) if len(launches) == 1 else None,
        "serial": _is_serial(runner, name),
        "needs_memory": name in getattr(runner, "CI_SERIAL_LIST", ()),
        "indivisible": name in getattr(runner, "RUN_PARALLEL_BLOCKLIST", ()),
        "core": name in getattr(runner, "CORE_TEST_LIST", ()),
    }


def run_handler(channel: Channel) -> None:
    """Let a special handler work. At each suite that it starts, it waits until the supervisor has run that."""

    def launch(command: Command) -> None:
        channel.send(command)
        channel.receive(Next)

    runner, options = _load(asked := channel.receive(Command))
    with _intercepted(runner, asked.script, launch, lambda: channel.send(Busy())):
        failure = _run(runner, options, asked.script)
    channel.send(Handled(str(getattr(failure, "message", failure) or "")))


def _load(command: Command) -> tuple[Any, Any]:
    os.environ.update(command.env)
    path = os.path.abspath("run_test.py")
    sys.argv[:] = [path, *command.args]
    sys.path.insert(0, os.getcwd())
    sys.modules["__main__"].__file__ = path  # up to 2.1, PyTorch's helpers look there to see who imports them
    if importlib.util.find_spec("pkg_resources") is None:
        # Gone from setuptools. run_test.py imports it only to look for pytest plugins that we do without.
        sys.modules["pkg_resources"] = types.ModuleType("pkg_resources")
    runner = importlib.import_module("run_test")
    options = _options(runner)
    # What main() does between reading its options and running the suites.
    options.pipe_logs = False
    if getattr(options, "dynamo", False):
        os.environ["PYTORCH_TEST_WITH_DYNAMO"] = "1"
    elif getattr(options, "inductor", False):
        os.environ["PYTORCH_TEST_WITH_INDUCTOR"] = "1"
    if not getattr(options, "no_translation_validation", True):
        os.environ["PYTORCH_TEST_WITH_TV"] = "1"
    return runner, options


def _run(runner: Any, options: Any, name: str) -> Any:
    options = copy.copy(options)
    under_pytest = getattr(runner, "can_run_in_pytest", getattr(runner, "USE_PYTEST_LIST", ()).__contains__)
    options.pytest = getattr(options, "pytest", False) or under_pytest(name)
    suite = runner.ShardedTest(name, 1, 1, None) if hasattr(runner, "ShardedTest") else name
    return runner.run_test_module(suite, os.getcwd(), options)


@contextlib.contextmanager
def _intercepted(runner: Any, name: str, launch: Callable[[Command], None], busy: Callable[[], None]) -> Iterator[None]:
    real_init = subprocess.Popen.__init__

    def init(self: Any, args: Any, *more: Any, **options: Any) -> None:
        command = _as_launch(args, name)
        if command is None:
            busy()
            real_init(self, args, *more, **options)
            return
        launch(
            replace(command, cwd=os.path.abspath(options.get("cwd") or "."), env=dict(options.get("env") or os.environ))
        )
        real_init(self, ["/bin/sh", "-c", ":"], *more, **options)  # a handler goes on only after a success

    def doctest_module(package: str, config: Table, exclude: Any = (), **options: Any) -> Table:
        search = {name: options.get(name, "auto") for name in ("style", "analysis")}
        arguments = json.dumps([package, config, {"exclude": list(exclude), **search}])
        launch(Command(_beside_us("doctests.py"), [arguments], dict(os.environ), os.getcwd()))
        return {}

    with contextlib.ExitStack() as stack:
        stack.enter_context(replaced(subprocess.Popen, "__init__", init))
        for attribute in vars(runner).keys() & {"Pool", "get_context"}:
            stack.enter_context(replaced(runner, attribute, _InlinePool))
        if "doctest" in name and importlib.util.find_spec("xdoctest"):
            stack.enter_context(replaced(importlib.import_module("xdoctest.runner"), "doctest_module", doctest_module))
        yield


def _as_launch(args: Any, suite: str) -> Command | None:
    """The parts of ``[LAUNCHER...] PYTHON [FLAG...] [-m pytest] FILE [ARG...]``, if FILE holds tests.

    ``-m unittest`` takes the place of FILE where a handler has unittest find the tests.
    """
    words = [] if isinstance(args, (str, bytes, os.PathLike)) else [os.fsdecode(word) for word in args]
    python = next((at for at, word in enumerate(words) if word in (sys.executable, "python", "python3")), len(words))
    launcher = list(filter(None, words[:python]))
    for at in range(python + 1, len(words)):
        if words[at : at + 2] == ["-m", "unittest"]:
            return _command(launcher, words[python + 1 : at], _beside_us("like_unittest.py"), words[at + 2 :])
    script = next((at for at in range(python + 1, len(words)) if words[at].endswith(".py")), None)
    if script is None or not (words[script] == f"{suite}.py" or "test" in os.path.basename(words[script])):
        return None
    return _command(launcher, words[python + 1 : script], words[script], words[script + 1 :])


def _beside_us(script: str) -> str:
    return os.path.join(os.path.dirname(__file__), script)


def _command(launcher: list[str], flags: list[str], script: str, args: list[str]) -> Command:
    bare_pytest = flags[-2:] == ["-m", "pytest"]
    return Command(script, args, flags=flags[:-2] if bare_pytest else flags, launcher=launcher, bare_pytest=bare_pytest)


class _InlinePool:
    """Stands in for multiprocessing's pools and contexts, whose processes would escape the interception."""

    def __init__(self, *_: Any, **__: Any) -> None:
        self.Pool = _InlinePool
        self.close = self.join = self.terminate = lambda: None

    def apply_async(self, function: Any, args: Any = (), kwds: Any = None, callback: Any = None) -> Any:
        value = function(*args, **(kwds or {}))
        if callback:
            callback(value)
        return types.SimpleNamespace(get=lambda *_: value)
