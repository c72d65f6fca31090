"""Takes over a suite's pytest run, and finds and starts the suites of a project that is tested with pytest."""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Generator
from typing import Any

import pytest

from . import with_unittest
from .channel import LIKE_THE_PROGRAM, Channel, Message
from .session import Session, Test

# Captured output is held in memory, and is lost in a crash. The other two would write in the tree, and take
# the stack dumps away from the keeper.
OPTIONS = ["--capture=no", "-p", "no:cacheprovider", "-p", "no:faulthandler"]
_real_main = pytest.main


def hook(session: Session) -> None:
    def first_main(args: Any = None, plugins: Any = None) -> Any:
        if session.listed:
            session.fault("the suite starts a second test run, whose tests were not listed")
        pytest.main = _real_main  # a test may run suites of its own
        with_unittest.unhook()
        # PyTorch 1.13 loses its arguments here, which would collect the whole tree.
        args = args or [arg for arg in sys.argv if arg != "--use-pytest"]
        code = _real_main([*map(str, args), *OPTIONS], [*(plugins or []), Plugin(session)])
        if not session.listed:
            session.fault(f"pytest ended with exit code {int(code)} before it had collected the tests")
        hook(session)
        with_unittest.hook(session)
        return code

    pytest.main = first_main


def describe(job: Message) -> Message:
    """The files that pytest would collect. None of them is imported."""
    files = _Files()
    if (code := _in_project([*job["args"], "--collect-only", "-q"], [files, _Project(None)])) not in (0, 5):
        sys.exit(f"pytest ended with exit code {code}: {files.trouble}" if files.trouble else code)
    suites = [{"name": _name(path), "path": path, "size": os.path.getsize(path)} for path in dict.fromkeys(files.paths)]
    return {"suites": suites, "unselected": []}


def _name(path: str) -> str:
    return path.removeprefix(os.getcwd()).rpartition("site-packages")[2].lstrip("/").removesuffix(".py")


def run(channel: Channel, job: Message) -> None:
    session = Session(channel, job)
    code = _in_project([*job["args"], job["script"], "--capture=no"], [Plugin(session), _Project(job["script"])])
    if not session.listed:
        session.fault(f"pytest ended with exit code {code} before it had collected the tests")
    sys.exit(code)


def _in_project(args: list[str], plugins: list[Any]) -> int:
    if not os.environ.get(LIKE_THE_PROGRAM):
        sys.path.insert(0, os.getcwd())
    sys.argv[:] = ["pytest", *args]
    return int(pytest.main([*args, "-o", f"cache_dir={tempfile.mkdtemp()}"], plugins))


class _Project:
    """Keeps a run to one process and one file, whatever the project's configuration says."""

    def __init__(self, path: str | None) -> None:
        self._path = path

    @pytest.hookimpl(hookwrapper=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, None, None]:
        if hasattr(config.option, "numprocesses"):
            vars(config.option).update(numprocesses=0, dist="no", tx=[])
        if self._path:
            parts = [arg for arg in config.args if "::" in arg and os.path.abspath(arg.split("::")[0]) == self._path]
            config.args = parts or [self._path]
        else:
            config.args = [arg.split("::")[0] for arg in config.args]
        yield


class _Files:
    def __init__(self) -> None:
        self.paths: list[str] = []
        self.trouble = ""

    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> pytest.CollectReport | None:
        if not isinstance(collector, pytest.File) or isinstance(collector, pytest.Package):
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

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._session.fault(report.longreprtext)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        chosen = self._session.offer([_describe(item) for item in session.items])
        item = next(chosen, None)
        while item is not None and not self._session.stopped:
            following = next(chosen, None)  # pytest needs it to know what to tear down
            self._session.start(item)
            item.config.hook.pytest_runtest_protocol(item=item, nextitem=following)
            self._session.end()
            item = following
        return True

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Generator[None, None, None]:
        yield
        self._raised = call.excinfo.type if call.excinfo else None

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed:
            asserted = self._raised is None or issubclass(self._raised, (AssertionError, pytest.fail.Exception))
            self._session.note("failed" if asserted and report.when == "call" else "error", report.longreprtext)
        elif hasattr(report, "context"):
            return  # a subtest that passed or was skipped says nothing of the whole
        elif report.skipped and hasattr(report, "wasxfail"):
            self._session.note("xfailed")
        elif report.skipped:
            reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longreprtext
            self._session.note("skipped", reason.removeprefix("Skipped: "))
        elif report.passed and report.when == "call":
            self._session.note("passed")


def _describe(item: pytest.Item) -> Test:
    name = item.nodeid.partition("::")[2].replace("::", ".") or item.name
    return Test(name, item, getattr(item, "cls", None), item.get_closest_marker("serial") is not None)
