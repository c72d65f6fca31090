"""Takes over a suite's pytest run, and finds and starts the suites of a project that is tested with pytest."""

from __future__ import annotations

import importlib.util
import os
import sys
import tempfile
from collections import Counter
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from . import contents, with_unittest
from .channel import Channel
from .protocol import LIKE_THE_PROGRAM, Command, Suites
from .session import Session, Test

# Captured output is held in memory, and is lost in a crash. The other two would write in the tree, and take
# the stack dumps away from the keeper.
OPTIONS = ["--capture=no", "-p", "no:cacheprovider", "-p", "no:faulthandler"]
_real_main = pytest.main


def hook(session: Session) -> None:
    def first_main(args: Any = None, plugins: Any = None) -> Any:
        if session.listed:
            session.give_up("the suite starts a second test run, whose tests were not listed")
        pytest.main = _real_main  # a test may run suites of its own
        with_unittest.unhook()
        # A file that passes no arguments, as PyTorch 1.13's do, would collect the whole tree.
        args = args or [arg for arg in sys.argv if arg != "--use-pytest"]
        code = _real_main([*map(str, args), *OPTIONS], [*(plugins or []), Plugin(session)])
        if not session.listed:
            session.give_up(f"pytest ended with exit code {int(code)} before it had collected the tests")
        hook(session)
        with_unittest.hook(session)
        return code

    pytest.main = first_main


def has_torch() -> bool:
    return importlib.util.find_spec("torch") is not None


def accelerator() -> str:
    return "cpu"


def describe(command: Command) -> Suites:
    """The files that pytest would collect. None of them is imported."""
    files = _Files(None)
    if (code := _in_project([*command.args, "--collect-only", "-q"], [files])) not in (0, 5):
        sys.exit(f"pytest ended with exit code {code}: {files.trouble}" if files.trouble else code)
    names = {path: _name(path) for path in files.paths}
    counts = Counter(names.values())
    suites = [
        {
            "name": name if counts[name] == 1 else path[1:].removesuffix(".py"),
            "path": path,
            "size": os.path.getsize(path),
        }
        for path, name in names.items()
    ]
    return Suites(suites, contents={f"{contents.ON_THE_PATH} under pytest": contents.of_path(files.python_path)})


def _name(path: str) -> str:
    return path.removeprefix(os.getcwd()).rpartition("site-packages")[2].lstrip("/").removesuffix(".py")


def run(channel: Channel) -> None:
    """With the listing's own arguments, since naming the file would change pytest's configuration and collection."""
    session = Session(channel)
    code = _in_project([*session.command.args, "--capture=no"], [_Files(session)])
    if not session.listed:
        session.give_up(f"pytest ended with exit code {code} before it had collected the tests")
    sys.exit(code)


def _in_project(args: list[str], plugins: list[Any]) -> int:
    if not os.environ.get(LIKE_THE_PROGRAM):
        sys.path.insert(0, os.getcwd())
    sys.argv[:] = ["pytest", *args]
    return int(pytest.main([*args, "-o", f"cache_dir={tempfile.mkdtemp()}"], plugins))


class _Files:
    """Keeps a run to one process, and to one file or none. Notes the other files that it would have collected."""

    def __init__(self, session: Session | None) -> None:
        self._session, self._only = session, ""
        self.paths: list[str] = []
        self.python_path: list[str] = []
        self.trouble = ""

    def pytest_collection_finish(self) -> None:
        self.python_path = list(sys.path)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, None, None]:
        if self._session:
            self._only = self._session.command.script
            config.pluginmanager.register(Plugin(self._session))
        if hasattr(config.option, "numprocesses"):
            vars(config.option).update(numprocesses=0, dist="no", tx=[])
        files = ((arg, arg.partition("::")[0]) for arg in config.args)
        config.args = [arg if os.path.abspath(file) == self._only else file for arg, file in files]
        yield

    @pytest.hookimpl(tryfirst=True)
    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        is_aside = self._only and not Path(self._only).is_relative_to(collection_path) and collection_path.is_dir()
        return True if is_aside else None

    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> pytest.CollectReport | None:
        is_file = isinstance(collector, pytest.File) and not isinstance(collector, pytest.Package)
        if not is_file or str(collector.path) == self._only:
            return None
        self.paths.append(str(collector.path))
        return pytest.CollectReport(collector.nodeid, "passed", None, [])

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self.trouble = f"{report.nodeid}: {report.longreprtext.strip().splitlines()[-1]}"


class Plugin:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._raised: type[BaseException] | None = None
        self._is_last = False  # of its class or module
        self._shared_ended = False  # whether a fixture for more than one test was torn down in this phase
        self._cause = "test"

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._session.give_up(report.longreprtext)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        self._pytest = session
        session.config.option.maxfail = 0  # past it, pytest would tear every fixture down after each test
        chosen = self._session.offer([_describe(item) for item in session.items])
        item = next(chosen, None)
        while item is not None and not self._session.stopped:
            following = next(chosen, None)  # pytest needs it to know what to tear down
            self._is_last = following is None or following.parent is not item.parent
            self._was_rerun = ""  # how it failed before that
            self._session.start()
            item.config.hook.pytest_runtest_protocol(item=item, nextitem=following)
            self._session.end()
            item = following
        if session.shouldfail:
            raise session.Failed(session.shouldfail)
        return True

    def pytest_exception_interact(self, call: pytest.CallInfo[Any]) -> None:
        self._session.debug(call.excinfo and call.excinfo.value)

    def pytest_fixture_post_finalizer(self, fixturedef: Any) -> None:
        self._shared_ended |= fixturedef.scope != "function"

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Generator[None, None, None]:
        yield
        self._raised = call.excinfo.type if call.excinfo else None
        # A fixture with parameters is torn down when the next one is set up.
        is_shared = self._shared_ended or (self._is_last and call.when == "teardown")
        self._cause, self._shared_ended = "teardown" if is_shared else "test", False

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> Generator[None, None, None]:
        """The failure is taken off pytest's count, so that an exit code other than 0 is news."""
        failed = self._pytest.testsfailed
        self._note(report)
        yield
        self._pytest.testsfailed = failed

    def _note(self, report: pytest.TestReport) -> None:
        if report.failed:
            asserted = self._raised is None or issubclass(self._raised, (AssertionError, pytest.fail.Exception))
            outcome = "failed" if asserted and report.when == "call" else "error"
            self._session.note(outcome, report.longreprtext, self._cause)
        elif str(report.outcome) == "rerun":  # by a plugin of the project's
            self._was_rerun = report.longreprtext or "failed"
        elif hasattr(report, "context"):
            self._session.skipped_subtests += report.skipped
        elif report.skipped and hasattr(report, "wasxfail"):
            self._session.note("xfailed", left_early=self._raised is pytest.xfail.Exception)
        elif report.skipped:
            reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longreprtext
            self._session.note("skipped", reason.removeprefix("Skipped: "), left_early=True)
        elif report.passed and report.when == "call":
            self._session.note("flaky" if self._was_rerun else "passed", self._was_rerun)


def _describe(item: Any) -> Test:
    name = item.nodeid.partition("::")[2].replace("::", ".") or item.name
    used = item._fixtureinfo.name2fixturedefs.values() if hasattr(item, "_fixtureinfo") else ()
    shared = [
        (each, item.parent if each.scope == "class" else None) for defs in used for each in defs if _is_shared(each)
    ]
    if "request" in getattr(getattr(item, "_fixtureinfo", None), "argnames", ()):
        shared.append(("request", None))  # through which it may take any fixture
    parameters = list(item.callspec.params.values()) if hasattr(item, "callspec") else ()
    return Test(name, item, getattr(item, "cls", None), bool(item.get_closest_marker("serial")), shared, parameters)


def _is_shared(fixture: Any) -> bool:
    """pytest's own fixtures hold nothing of the tests', apart from those that call setup_module and its like."""
    if fixture.scope == "function":
        return False
    return "xunit" in fixture.argname or not str(fixture.func.__module__).startswith("_pytest.")
