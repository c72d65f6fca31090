"""A suite's dialogue with the supervisor, whichever framework runs it: list the tests, then run those asked for."""

from __future__ import annotations

import contextlib
import gc
import os
import re
import sys
import types
from collections import Counter
from collections.abc import Iterator
from time import monotonic  # bound here, out of reach of tests that patch the clock
from typing import Any, Callable, NamedTuple

from . import forking, keeper, ranks
from .channel import FINAL, Channel, Message

MESSAGE_LIMIT = 8000
RARE_COLLECTIONS = 200_003  # imports and listing make little garbage, yet spend a seventh of their time looking for it
WORST_FIRST = ("timeout", "crashed", "failed", "error", "xfailed", "skipped", "passed")
CLASS_FIXTURES = ("setUpClass", "tearDownClass", "setup_class", "teardown_class")
# Class fixtures from these modules are cheap, and share nothing between tests.
PLAIN_FIXTURES = ("unittest.case", "common_device_type", "common_utils")


class Test(NamedTuple):
    name: str
    handle: Any  # the framework's object
    cls: type | None
    serial: bool


class Session:
    def __init__(self, channel: Channel, job: Message) -> None:
        self.job = job
        self.before_tests: Callable[[], None] = lambda: None
        self.listed = False
        self.stopped = False
        self._channel = channel
        self.batch: Message = {}
        self._names: dict[int, str] = {}
        self._current: str | None = None
        self._started = 0.0
        self._seen: dict[str, str] = {}
        self._is_final = False
        self._gc_threshold = gc.get_threshold()[0]
        gc.set_threshold(RARE_COLLECTIONS)

    def offer(self, tests: list[Test]) -> Iterator[Any]:
        """List the tests. Returns, perhaps in a forked process, the handles of those to run."""
        self.before_tests()
        if gc.get_threshold()[0] == RARE_COLLECTIONS:  # or else the suite has set its own
            gc.set_threshold(self._gc_threshold)
        self.listed = True
        by_name = dict(zip(_unique_names(tests), tests))
        keeper.flush()
        self._channel.send(
            "listed",
            tests=list(by_name),
            serial=[name for name, test in by_name.items() if test.serial],
            shared_fixtures=[cls.__name__ for cls in {test.cls for test in tests} if cls and _shares_fixture(cls)],
            files=_imported_from(self.job["root"]),
            can_fork=self.job["may_fork"] and forking.can_fork(),
        )
        self._channel, self.batch = forking.serve(self._channel)
        return self._requested(by_name)

    def _requested(self, tests: dict[str, Test]) -> Iterator[Any]:
        while not self.stopped and (name := self._channel.receive()["test"]) is not None:
            if name not in tests:
                self._channel.send("missing", test=name)
            elif self.job["launcher"]:
                self._begin(name)
                for outcome, message in ranks.run(self.job, name):
                    self.note(outcome, message)
                self.end()
            else:
                self._names[id(tests[name].handle)] = name
                yield tests[name].handle

    def start(self, handle: Any) -> None:
        self._begin(self._names[id(handle)])

    def _begin(self, name: str) -> None:
        self._current, self._started, self._seen, self._is_final = name, monotonic(), {}, False
        self._channel.send("start", test=name)

    def note(self, outcome: str, message: str = "", final: bool = False) -> None:
        """Record how a phase or a subtest of the current test went. No retry can undo a final failure."""
        self._is_final |= final
        self._seen.setdefault(outcome, message)
        if self.batch["stop_at_failure"] and outcome in ("failed", "error"):
            self.stopped = True

    def end(self, seconds: float | None = None) -> None:
        if self._current is None:
            return
        outcome = next((each for each in WORST_FIRST if each in self._seen), "error")
        message = self._seen.get(outcome, "The test framework reported no result for this test.")
        message += FINAL * self._is_final
        if len(message) > MESSAGE_LIMIT:
            message = f"{message[: MESSAGE_LIMIT // 2]}\n[...]\n{message[-MESSAGE_LIMIT // 2 :]}"
        spoilt = outcome in ("failed", "error") and _gpu_is_broken()
        self.stopped |= spoilt
        with contextlib.suppress(OSError, ValueError):  # the test may have closed the streams
            keeper.flush()
        seconds = round(monotonic() - self._started if seconds is None else seconds, 4)
        self._channel.send("end", test=self._current, outcome=outcome, message=message, seconds=seconds, spoilt=spoilt)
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
        print(f"[torchgate: {reason}]", flush=True)
        self._channel.send(event, reason=reason)
        os._exit(0)


def _unique_names(tests: list[Test]) -> Iterator[str]:
    """Names that are the same in every process, and different for each test."""
    seen: Counter[str] = Counter()
    for test in tests:
        name = re.sub(r"0x[0-9a-f]{7,}", "0x...", test.name)
        seen[name] += 1
        yield name if seen[name] == 1 else f"{name}#{seen[name]}"


def _imported_from(root: str) -> list[str]:
    # Not with getattr, at which a lazy module would load.
    modules = (module for module in list(sys.modules.values()) if issubclass(type(module), types.ModuleType))
    paths = (object.__getattribute__(module, "__dict__").get("__file__") for module in modules)
    return sorted({os.path.relpath(path, root) for path in paths if type(path) is str and path.startswith(f"{root}/")})


def _shares_fixture(cls: type) -> bool:
    fixtures = (getattr(base, name) for base in cls.__mro__ for name in CLASS_FIXTURES if name in vars(base))
    return any(not str(getattr(fixture, "__module__", "")).endswith(PLAIN_FIXTURES) for fixture in fixtures)


def _gpu_is_broken() -> bool:
    """After a device-side error, every later GPU call of the process fails."""
    torch = sys.modules.get("torch")
    try:
        if torch and torch.cuda.is_initialized():
            torch.cuda.synchronize()
    except RuntimeError:
        return True
    return False
