"""A suite's dialogue with the supervisor, whichever framework runs it: list the tests, then run those asked for."""

from __future__ import annotations

import atexit
import contextlib
import functools
import gc
import os
import re
import sys
import zlib
from collections import Counter, deque
from collections.abc import Hashable, Iterator, Sequence
from contextlib import AbstractContextManager
from time import monotonic  # bound here, out of reach of tests that patch the clock
from typing import Any, Callable, NamedTuple

from . import contents, forking, gpus, keeper
from .channel import Channel
from .messages import shorten, with_reference, worse
from .protocol import Batch, Broken, Command, Declined, Ended, Failing, Listed, Loaded, Missing, Next, Started

RARE_COLLECTIONS = 200_003  # imports and listing make little garbage, yet spend a seventh of their time looking for it
TELL_EVERY = 10  # seconds between looks at what is loaded
SECRET_IN_A_NAME = 12  # characters; a shorter value may be a word that rules know a test by
WORST_FIRST = ("timeout", "crashed", "failed", "error", "xfailed", "skipped", "flaky", "passed")
FAILURES = WORST_FIRST[:4]
CLASS_FIXTURES = ("setUpClass", "tearDownClass", "setup_class", "teardown_class")
MODULE_FIXTURES = ("setUpModule", "tearDownModule")
# Class fixtures from these modules are cheap, and share nothing between tests.
PLAIN_FIXTURES = {"unittest.case"}
# So are those of a class whose tearDownClass uses only these names, with which it puts settings back.
RESTORING: set[str] = set()
_ADDRESS = re.compile(r"0x[0-9a-f]{7,}")


class Test(NamedTuple):
    name: str
    handle: Any  # the framework's object
    cls: type | None = None
    serial: bool = False
    fixtures: Sequence[Hashable] = ()  # those that outlive the test, apart from unittest's
    parameters: Sequence[Any] = ()


class Session:
    def __init__(self, channel: Channel) -> None:
        self.command = channel.receive(Command)
        self.before_tests: list[Callable[[], None]] = []
        self.run_elsewhere: Callable[[str], list[tuple[str, str]]] | None = None  # gives outcomes and messages
        self.trace: Callable[[set[str]], AbstractContextManager[None]] | None = None  # adds the kernels that are called
        self._tracing, self._kernels = contextlib.ExitStack(), set[str]()
        self.may_pollute = True  # whether a failure can make a later test skip
        self.listed = False
        self.stopped = False
        self._channel = channel
        self.batch = Batch()
        self._taken: deque[Test] = deque()  # by the framework, which has yet to start them
        self._current: Test | None = None
        self._started = 0.0
        self._seen: dict[str, str] = {}
        self._cause = "test"
        self._left_early = False  # whether the current test chose not to run to its end
        self._has_failed = False
        self.skipped_subtests = 0  # of the current test
        self._told: set[str] = set()  # what the supervisor knows to be loaded
        self._told_at = 0.0
        self._imports = forking.Imports() if self.command.may_fork else None
        self._gc_threshold = gc.get_threshold()[0]
        gc.set_threshold(RARE_COLLECTIONS)

    def offer(self, tests: list[Test]) -> Iterator[Any]:
        """List the tests. Returns, perhaps in a forked process, the handles of those to run."""
        obstacle = self._imports.end() if self._imports else ""
        for prepare in self.before_tests:
            prepare()
        if gc.get_threshold()[0] == RARE_COLLECTIONS:  # or else the suite has set its own
            gc.set_threshold(self._gc_threshold)
        self.listed = True
        by_name = dict(zip(unique_names([test.name for test in tests]), tests))
        keeper.flush()
        serial = [name for name, test in by_name.items() if test.serial]
        if self._imports:
            obstacle = obstacle or forking.obstacle()
        can_fork = self.command.may_fork and not obstacle
        self._tell_loaded()
        self._channel.send(Listed(list(by_name), serial, _fixture_spans(tests), can_fork, obstacle))
        self._channel, self.batch = forking.serve(self._channel, Batch)
        if self._imports:
            self._imports.restore()
        atexit.register(self._tell_loaded, at_exit=True)
        return self._requested(by_name)

    def _tell_loaded(self, at_exit: bool = False) -> None:
        """A resumed run looks whether these have changed. A test may have patched anything that this needs."""
        if at_exit and not self._channel.is_ours:
            return
        self._told_at = monotonic()
        with contextlib.suppress(Exception):
            if new := contents.loaded() - self._told:
                self._channel.send(Loaded(sorted(new)))
                self._told |= new

    def _requested(self, tests: dict[str, Test]) -> Iterator[Any]:
        while not self.stopped and (name := self._channel.receive(Next).test) is not None:
            if name not in tests:
                self._channel.send(Missing(name))
                continue
            self._taken.append(test if (test := tests[name]).name == name else test._replace(name=name))
            if self.run_elsewhere:
                self.start()
                for outcome, message in self.run_elsewhere(name):
                    self.note(outcome, message)
                self.end()
            else:
                yield test.handle

    def start(self) -> None:
        """Of the next test that the framework has taken."""
        self._current, self._started, self._seen = self._taken.popleft(), monotonic(), {}
        self._cause, self._left_early, self.skipped_subtests = "test", False, 0
        self._channel.send(Started(self._current.name))
        if self.batch.trace and self.trace:
            self._kernels.clear()
            self._tracing.enter_context(self.trace(self._kernels))

    def note(self, outcome: str, message: str = "", cause: str = "test", left_early: bool = False) -> None:
        """Record how a phase or a subtest of the current test went."""
        self._left_early |= left_early
        if outcome in FAILURES:
            self._channel.exit_if_forked(1)
            self.stopped |= self.batch.stop_at_failure
            if self._current and self._seen.keys().isdisjoint(FAILURES):
                self._channel.send(Failing())
            if cause != "test":
                self._cause = cause
                for earlier in self._seen.keys() & set(FAILURES):
                    self._seen[earlier] += f"\nThen, in the teardown:\n{message}"
        self._seen[outcome] = worse(self._seen[outcome], message) if outcome in self._seen else message

    def debug(self, error: BaseException | None) -> None:
        if self.batch.debug and error and error.__traceback__:
            import pdb
            import traceback

            traceback.print_exception(type(error), error, error.__traceback__)
            pdb.post_mortem(error.__traceback__)

    def end(self, seconds: float | None = None) -> None:
        if (test := self._current) is None:
            return
        self._tracing.close()
        seconds = round(monotonic() - self._started if seconds is None else seconds, 4)
        outcome = next((each for each in WORST_FIRST if each in self._seen), "error")
        message = self._seen.get(outcome, "The test framework reported no result for this test.")
        message = shorten(with_reference(message))
        failed = outcome in FAILURES
        if failed and gpus.are_broken():
            self.stopped, self._cause = True, "crash" if self._cause == "test" else self._cause
        case = f"{_digest(test.parameters)}/{self.skipped_subtests}" if failed or self.batch.is_retry else ""
        if self.batch.is_retry and self._left_early and outcome == "xfailed":
            case = "left early"  # which is not what failed
        again = self.may_pollute and self._has_failed and self._left_early and outcome in ("skipped", "xfailed")
        keeper.flush()
        if (failed and not self._has_failed) or monotonic() > self._told_at + TELL_EVERY:
            self._tell_loaded()  # in case the process does not get to its exit
        self._channel.send(Ended(outcome, message, seconds, self._cause, case, again, sorted(self._kernels)))
        self._has_failed |= failed
        self._current = None

    def decline(self, reason: str) -> None:
        if self.listed:
            return
        if "_pytest.setupplan" in sys.modules:  # which only a run of pytest imports
            self.give_up("the suite ran pytest in a way that cannot be followed")
        self._tell_loaded()
        self._channel.send(Declined(reason))

    def give_up(self, reason: str) -> None:
        """This process cannot count the suite's tests."""
        self._channel.exit_if_forked(1)
        with contextlib.suppress(Exception):
            print(f"[torchgate: {reason}]", flush=True)
        self._channel.send(Broken(reason))
        os._exit(0)


def unique_names(names: Sequence[str]) -> Iterator[str]:
    """Names that are the same in every process, and different for each test."""
    plain = [_ADDRESS.sub("0x...", name) for name in names]
    for secret, mark in keeper.SECRETS.items():
        if len(secret) >= SECRET_IN_A_NAME:
            plain = [name.replace(secret, mark) for name in plain]
    taken, seen = set(plain), Counter(["<exit>", "<listing>"])
    for name in plain:
        seen[name] += 1
        while seen[name] > 1 and f"{name}#{seen[name]}" in taken:
            seen[name] += 1
        yield name if seen[name] == 1 else f"{name}#{seen[name]}"


def _digest(parameters: Sequence[Any]) -> str:
    """One name can stand for different cases in two processes, as when they come from a set of objects."""
    with contextlib.suppress(Exception):
        text = repr([(each, _state(each)) for each in parameters])
        return f"{zlib.crc32(_ADDRESS.sub('', text).encode()):x}" if parameters else ""
    return ""


def _state(value: Any) -> list[Any]:
    slots = [name for cls in type(value).__mro__ for name in vars(cls).get("__slots__", ())]
    cells = [cell.cell_contents for cell in getattr(value, "__closure__", None) or ()]
    return [*cells, *(getattr(value, name, None) for name in ("__dict__", "__defaults__", *slots))]


def _fixture_spans(tests: list[Test]) -> list[tuple[int, int]]:
    """The positions of the first and the last test that use each shared fixture."""
    spans: dict[Hashable, tuple[int, int]] = {}
    for at, test in enumerate(tests):
        for fixture in (*_fixtures_of(test.cls), *test.fixtures):
            spans[fixture] = spans.get(fixture, (at, at))[0], at
    return list(spans.values())


@functools.cache
def _fixtures_of(cls: type | None) -> list[Hashable]:
    if cls is None:
        return []
    bases = (base for base in cls.__mro__ if not _only_restores(base))
    methods = (getattr(base, name) for base in bases for name in CLASS_FIXTURES if name in vars(base))
    of_class = any(getattr(method, "__module__", "") not in PLAIN_FIXTURES for method in methods)
    of_module = any(hasattr(sys.modules.get(cls.__module__), name) for name in MODULE_FIXTURES)
    of_class = of_class or bool(getattr(cls, "_class_cleanups", None))
    of_module = of_module or bool(getattr(sys.modules.get("unittest.case"), "_module_cleanups", None))
    return [key for key, is_shared in ((cls, of_class), (cls.__module__, of_module)) if is_shared]


def _only_restores(cls: type) -> bool:
    code = getattr(getattr(vars(cls).get("tearDownClass"), "__func__", None), "__code__", None)
    return code is not None and "close" in code.co_names and RESTORING.issuperset(code.co_names)
