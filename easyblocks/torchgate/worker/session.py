"""A suite's dialogue with the supervisor, whichever framework runs it: list the tests, then run those asked for."""

from __future__ import annotations

import contextlib
import functools
import gc
import os
import re
import sys
import zlib
from collections import Counter, deque
from collections.abc import Hashable, Iterator, Sequence
from time import monotonic  # bound here, out of reach of tests that patch the clock
from typing import Any, Callable, NamedTuple

from . import forking, keeper, ranks
from .channel import Channel, Message

MESSAGE_LIMIT = 8000
RARE_COLLECTIONS = 200_003  # imports and listing make little garbage, yet spend a seventh of their time looking for it
WORST_FIRST = ("timeout", "crashed", "failed", "error", "xfailed", "skipped", "passed")
FAILURES = WORST_FIRST[:4]
CLASS_FIXTURES = ("setUpClass", "tearDownClass", "setup_class", "teardown_class")
MODULE_FIXTURES = ("setUpModule", "tearDownModule")
# Class fixtures from these modules are cheap, and share nothing between tests.
PLAIN_FIXTURES = ("unittest.case", "common_device_type", "common_utils")
_ADDRESS = re.compile(r"0x[0-9a-f]{7,}")


class Test(NamedTuple):
    name: str
    handle: Any  # the framework's object
    cls: type | None = None
    serial: bool = False
    fixtures: Sequence[Hashable] = ()  # those that outlive the test, apart from unittest's
    parameters: Sequence[Any] = ()


class Session:
    def __init__(self, channel: Channel, job: Message) -> None:
        self.job = job
        self.before_tests: Callable[[], None] = lambda: None
        self.listed = False
        self.stopped = False
        self._channel = channel
        self.batch: Message = {}
        self._taken: deque[Test] = deque()  # by the framework, which has yet to start them
        self._current: Test | None = None
        self._started = 0.0
        self._seen: dict[str, str] = {}
        self._cause = "test"
        self._gave_up = False  # whether the current test chose not to run to its end
        self._has_failed = False
        self._gc_threshold = gc.get_threshold()[0]
        gc.set_threshold(RARE_COLLECTIONS)

    def offer(self, tests: list[Test]) -> Iterator[Any]:
        """List the tests. Returns, perhaps in a forked process, the handles of those to run."""
        self.before_tests()
        if gc.get_threshold()[0] == RARE_COLLECTIONS:  # or else the suite has set its own
            gc.set_threshold(self._gc_threshold)
        self.listed = True
        by_name = dict(zip(unique_names([test.name for test in tests]), tests))
        keeper.flush()
        self._channel.send(
            "listed",
            tests=list(by_name),
            serial=[name for name, test in by_name.items() if test.serial],
            fixtures=_fixture_spans(tests),
            can_fork=self.job["may_fork"] and forking.can_fork(),
        )
        self._channel, self.batch = forking.serve(self._channel)
        return self._requested(by_name)

    def _requested(self, tests: dict[str, Test]) -> Iterator[Any]:
        while not self.stopped and (name := self._channel.receive()["test"]) is not None:
            if name not in tests:
                self._channel.send("missing", test=name)
                continue
            self._taken.append(test if (test := tests[name]).name == name else test._replace(name=name))
            if self.job["launcher"]:
                self.start()
                for outcome, message in ranks.run(self.job, name):
                    self.note(outcome, message)
                self.end()
            else:
                yield test.handle

    def start(self) -> None:
        """Of the next test that the framework has taken."""
        self._current, self._started, self._seen = self._taken.popleft(), monotonic(), {}
        self._cause, self._gave_up = "test", False
        self._channel.send("start", test=self._current.name)

    def note(self, outcome: str, message: str = "", cause: str = "test", gave_up: bool = False) -> None:
        """Record how a phase or a subtest of the current test went."""
        self._gave_up |= gave_up
        if outcome in FAILURES:
            self._channel.exit_if_forked(1)
            self.stopped |= self.batch["stop_at_failure"]
            if cause != "test":
                self._cause = cause
                for earlier in self._seen.keys() & set(FAILURES):
                    self._seen[earlier] += f"\nThen, in the teardown:\n{message}"
        self._seen.setdefault(outcome, message)

    def end(self, seconds: float | None = None) -> None:
        if (test := self._current) is None:
            return
        seconds = round(monotonic() - self._started if seconds is None else seconds, 4)
        outcome = next((each for each in WORST_FIRST if each in self._seen), "error")
        message = self._seen.get(outcome, "The test framework reported no result for this test.")
        if len(message) > MESSAGE_LIMIT:
            message = f"{message[: MESSAGE_LIMIT // 2]}\n[...]\n{message[-MESSAGE_LIMIT // 2 :]}"
        failed = outcome in FAILURES
        spoilt = failed and _gpu_is_broken()
        self.stopped |= spoilt
        keeper.flush()
        self._channel.send(
            "end",
            outcome=outcome,
            message=message,
            seconds=seconds,
            cause="crash" if spoilt else self._cause,
            case=_digest(test.parameters) if failed or self.batch["is_retry"] else "",
            again=self._has_failed and self._gave_up and outcome in ("skipped", "xfailed"),
        )
        self._has_failed |= failed
        self._current = None

    def decline(self, reason: str) -> None:
        if self.listed:
            return
        if "_pytest.setupplan" in sys.modules:  # which only a run of pytest imports
            self.fault("the suite ran pytest in a way that cannot be followed")
        self._channel.send("declined", reason=reason)

    def fault(self, reason: str) -> None:
        """Give up: this suite has tests that cannot be counted."""
        self._leave("fault", reason)

    def ask_for_new_interpreter(self, reason: str) -> None:
        self._leave("cold", reason)

    def _leave(self, event: str, reason: str) -> None:
        with contextlib.suppress(Exception):
            print(f"[torchgate: {reason}]", flush=True)
        self._channel.send(event, reason=reason)
        os._exit(0)


def unique_names(names: Sequence[str]) -> Iterator[str]:
    """Names that are the same in every process, and different for each test."""
    plain = [_ADDRESS.sub("0x...", name) for name in names]
    taken, seen = set(plain), Counter(["<exit>", "<listing>"])
    for name in plain:
        seen[name] += 1
        while seen[name] > 1 and f"{name}#{seen[name]}" in taken:
            seen[name] += 1
        yield name if seen[name] == 1 else f"{name}#{seen[name]}"


def _digest(parameters: Sequence[Any]) -> str:
    """One name can stand for different cases in two processes, as when they come from a set of objects."""
    with contextlib.suppress(Exception):
        text = repr([(each, getattr(each, "__dict__", None)) for each in parameters])
        return f"{zlib.crc32(_ADDRESS.sub('', text).encode()):x}" if parameters else ""
    return ""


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
    methods = (getattr(base, name) for base in cls.__mro__ for name in CLASS_FIXTURES if name in vars(base))
    of_class = any(not str(getattr(method, "__module__", "")).endswith(PLAIN_FIXTURES) for method in methods)
    of_module = any(hasattr(sys.modules.get(cls.__module__), name) for name in MODULE_FIXTURES)
    return [key for key, is_shared in ((cls, of_class), (cls.__module__, of_module)) if is_shared]


def _gpu_is_broken() -> bool:
    """After a device-side error, every later GPU call of the process fails."""
    torch = sys.modules.get("torch")
    try:
        if torch and torch.cuda.is_initialized():
            torch.cuda.synchronize()
    except RuntimeError:
        return True
    return False
