"""Reads run_test.py's output, by itself or within a log of EasyBuild's, one line at a time."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Iterable
from typing import Callable

from torchgate.formats.importers.builder import NO_BEGINNING, Builder, check_limit
from torchgate.formats.importers.pytest_output import UNSEEN, PytestOutput
from torchgate.formats.importers.unittest_output import UnittestOutput
from torchgate.model import causes
from torchgate.model.results import Outcome, Results, Status, SuiteResult
from torchgate.model.verdict import plural

LONGEST_PREAMBLE = 16 << 20  # characters before the first line that shows what kind of file it is
_SUITE = r"([\w./-]{1,300})(?: [0-9]+/[0-9]+)?"
# The lines of run_test.py, and of EasyBuild. Each has a method of the same name.
_LINES = {
    "started": rf"Running {_SUITE} \.\.\. \[",
    "executing": r"Executing (\[.*\]) \.\.\. \[",
    "backend": r"Running distributed tests for the (\w+) backend with (env|file) init_method",
    "section": rf"(?:##\[group\])?PRINTING LOG FILE of {_SUITE} \(",
    "quiet_section": rf"{_SUITE} was successful, full logs",
    "section_end": r"FINISHED PRINTING LOG FILE of ",
    "failed": rf"(?:RuntimeError: )?{_SUITE} failed!(.*)",
    "selection": r"Selected tests:$|Name: \w+_relevance$",
    "batch": r"Name: tests to run ",
    "batch_end": r"Running test batch '",
    "stopped": r"Stopping at first consistent failure",
    "terminated": r".{0,500}TEST SUITE EARLY TERMINATION",
    "ctest": r"[0-9]+% tests passed, [1-9][0-9]* tests failed out of ",
    "died": r"(?:.{0,500}Fatal Python error: |ImportError while loading conftest)",
    "unlisted": r"No stepcurrent file found",
    "failed_processes": r"AssertionError: ([0-9]{1,9}) unit test\(s\) failed:",
    "cut": r"\[torchgate: log cut",
    "easybuild": r"== [0-9]{4}-[0-9]{2}-[0-9]{2} [0-9:,]+ \S+ [A-Z]+ ",
}
_ANY = re.compile("|".join(f"(?P<{name}>{pattern})" for name, pattern in _LINES.items()))


def read(lines: Iterable[str], name: str, captured: bool = False) -> Results | None:
    """None if it holds no output of tests. Output from outside any of run_test.py's suites goes under the name.

    Captured output comes straight from a command, so neither its beginning nor its end is missing.
    """
    log, size = _Log(name, captured), 0
    for line in lines:
        log.take(line)
        size += len(line) + 1
        if size > LONGEST_PREAMBLE and not (captured or log.is_recognised):
            return None
    return log.finish()


class _Log:
    def __init__(self, name: str, captured: bool) -> None:
        self.builder = Builder()
        self._unittest, self._pytest = UnittestOutput(self.builder), PytestOutput(self.builder, self._suite)
        self._name, self._captured = name, captured
        self._pytest.begun = captured
        self._runs: Counter[str] = Counter()  # without run_test.py: the finished runs that each suite was in
        self._in_run: set[str] = set()
        self._needs_ends = False  # it is run_test.py's full output, and no digest of starts and summaries
        self._variant: str | None = None
        self._backends = 0  # started, with their output still to come
        self._anonymous = self._fails_fast = self._sharded = False
        self._numbers = itertools.count(1)
        self._starts: set[str] = set()
        self._awaited: Counter[str] = Counter()  # for each suite that has started: the sections still to come
        self._selected: list[str] = []
        self._failures: dict[str, str] = {}
        self._exceptions: dict[str, str] = {}
        self._indented: Callable[[str], None] | None = None  # takes the lines of a list
        self._echo = False  # EasyBuild is quoting output that has been read
        self._lacks_result = False  # the last suite to start has shown no result
        self._closed = False  # the last line of ours shows that run_test.py had ended
        self._sections = self._in_section = self._had_batch = self._in_batch = self._from_eb = False

    @property
    def is_recognised(self) -> bool:
        return bool(self._from_eb or self._starts or self.builder.results.suites or self._unittest.is_running)

    def take(self, line: str) -> None:
        match = _ANY.match(line)
        if match and match.lastgroup and (not self._echo or match.lastgroup in ("started", "easybuild")):
            self._indented, self._closed = None, False
            getattr(self, f"_on_{match.lastgroup}")(line, *[part for part in match.groups() if part is not None][1:])
        elif self._indented and line.startswith((" ", "\t")):
            self._indented(line.strip())
        elif not self._echo:
            self._indented = None
            self._output(line)

    def _output(self, line: str) -> None:
        if self._unittest.take(line):
            if not self._starts:
                self._unittest.check(self._suite(None), self._pytest.begun)
            self._unittest.conclude(self._suite(None))
            self._after_summary()
        elif self._pytest.take(line):
            if not self._starts and not self._pytest.unfinished:
                self._unittest.clear()  # pytest's progress looks like unittest's
            self._after_summary()
        elif "Error" in line and (exception := causes.last_exception(line[:1000])):
            self._exceptions[self._name] = exception

    def _after_summary(self) -> None:
        self._lacks_result = False
        if not self._starts and not self._pytest.unfinished:
            self._runs.update(self._in_run)
            self._in_run.clear()
            self._pytest.begun = True

    def _suite(self, name: str | None) -> SuiteResult:
        """pytest names files, and those are not always the suites of run_test.py."""
        if not self._awaited:  # nothing says that a later run is a retry, or has the same tests
            self._in_run.add(name := name or self._name)
            return self.builder.suite(name, f"run {self._runs[name] + 1}" if self._runs[name] else None)
        name = name and name.removeprefix("test/")
        if name is None or name == self._name or name not in self._awaited:
            return self.builder.suite(self._name, self._variant)
        return self.builder.suite(name)

    def _switch_suite(self, name: str, variant: str | None) -> None:
        if self._unittest.is_running:
            self._unittest.abandon(self._suite(None))
        self._name, self._variant = name, variant

    def _on_started(self, line: str, name: str) -> None:
        # The line has its time in it, so a second one is EasyBuild quoting the output again.
        self._echo = line in self._starts
        if not self._echo:
            self._starts.add(line)
            self._pytest.alone, self._in_batch = False, self._had_batch
            self._sharded = not line.startswith(f"Running {name} ...")
            if self._sharded:
                self._need_ends()
            self._awaited[name] += 1
            self._lacks_result = True
            if not self._in_section:
                self._switch_suite(name, None)

    def _need_ends(self) -> None:
        self._needs_ends = True
        if not (self._selected or self._had_batch or self._from_eb or self._captured):
            self.builder.interrupt(NO_BEGINNING)

    def _on_executing(self, _: str, command: str) -> None:
        self._need_ends()
        self._fails_fast = bool(re.search(r"'(-f|--failfast)'", command))

    def _on_backend(self, _: str, backend: str, init: str) -> None:
        self._switch_suite(self._name, f"{backend}-init-file" if init == "file" else backend)
        self._backends += 1

    def _on_section(self, line: str, name: str) -> None:
        self._on_quiet_section(line, name)
        self._in_section = True

    def _on_quiet_section(self, _: str, name: str) -> None:
        self._expect(name)
        self._need_ends()
        # 1.13 runs its backends at once, and does not say whose output is whose.
        self._anonymous = self._backends > 1 or (self._anonymous and self._backends > 0)
        variant = f"backend {next(self._numbers)}" if self._anonymous else self._variant if self._backends else None
        self._switch_suite(name, variant)
        self._backends = max(0, self._backends - 1)
        self._awaited[name] -= 1
        self._sections, self._lacks_result = True, False

    def _on_section_end(self, _: str) -> None:
        self._need_ends()
        self._switch_suite(self._name, self._variant)
        self._in_section = False

    def _on_failed(self, _: str, name: str, remark: str) -> None:
        if name in self._awaited or "test" in name:  # tests print such lines too
            self._expect(name)
            self._closed, self._lacks_result = name in self._failures, False  # at its end it says them all again
            self._failures[name] = self._failures.get(name) or remark.strip()

    def _expect(self, name: str) -> None:
        if name not in self._awaited:
            self.builder.interrupt(NO_BEGINNING)
            self._awaited[name] += 1

    def _on_selection(self, _: str) -> None:
        def listed(line: str) -> None:
            if suite := re.fullmatch(_SUITE, line):
                self._selected.append(suite[1])

        self._indented = listed

    def _on_failed_processes(self, _: str, count: str) -> None:
        """The list that ends a suite with a process for each test. It has those that crashed too."""
        suite = self._suite(None)
        self._unittest.forget_running()
        suite.unnamed[Outcome.CRASHED] += int(count)
        if self._sharded and count == "1":  # from 2.1 on, it does not go on to a second one
            self._on_stopped(count)

        def named(line: str) -> None:
            suite.unnamed -= Counter([Outcome.CRASHED])
            test = self.builder.name(
                suite, line.partition(".py::")[2].replace("::", ".") or ".".join(line.split(".")[-2:])
            )
            if test not in suite.tests or not suite.tests[test].outcome.counts:
                self._pytest.session_died()
                self.builder.put(suite, test, self.builder.result(Outcome.CRASHED, "Its process ended with an error."))

        self._indented = named

    def _on_unlisted(self, _: str) -> None:
        why = f"It ended before its tests were listed.\n{self._exceptions.get(self._name, '')}"
        self.builder.mark_broken(self._suite(None), why)

    def _on_batch(self, line: str) -> None:
        self._in_batch = self._in_batch or not self._had_batch
        self._had_batch = True
        self._on_selection(line)

    def _on_batch_end(self, _: str) -> None:
        if not self._had_batch:
            self.builder.interrupt(NO_BEGINNING)
        self._in_batch = self._lacks_result = False

    def _on_terminated(self, _: str) -> None:
        self.builder.mark_broken(self._suite(None), "PyTorch stopped it after a GPU error.")

    def _on_ctest(self, _: str) -> None:
        self.builder.interrupt("CTest has failures, and its output is not counted")

    def _on_died(self, line: str) -> None:
        if not self._starts:  # run_test.py itself says what became of its suite
            self.builder.interrupt(f"a process crashed: {line[-200:]}")
        self._output(line)

    def _on_stopped(self, _: str) -> None:
        self.builder.mark_broken(self._suite(None), "run_test.py stopped it at its first failure.")

    def _on_cut(self, _: str) -> None:
        self.builder.interrupt("the log is cut off, or a part of the output was left out")

    def _on_easybuild(self, line: str) -> None:
        self._echo = bool(re.search("parse_log_for_error|errors in command output", line[:500]))
        self._from_eb, self._closed, self._lacks_result = True, True, False
        self._pytest.begun = True

    def finish(self) -> Results | None:
        session = self._pytest.session
        if self._pytest.alone and session.shown and not (self._captured and session.complete):
            self._pytest.unfinished = self._pytest.unfinished or 1  # -qq has no summary, but a command has an end
        self._switch_suite("", None)
        results = self.builder.results
        if not (results.suites or self._starts or self._pytest.unfinished or self._selected):
            return None
        by_name: dict[str, list[SuiteResult]] = {name: [] for name in self._awaited}
        for suite in results.suites.values():
            by_name.setdefault(suite.name, []).append(suite)
        for name, suites in by_name.items():
            self._finish_suite(name, suites or [self.builder.suite(name)])
        self._check_the_end()
        check_limit(sum(suite.total for suite in results.suites.values()))
        if unseen := sum(result is UNSEEN for suite in results.suites.values() for result in suite.tests.values()):
            results.notes.append(
                f"The log does not say whether {unseen} tests passed or skipped. They count as passed."
            )
        return results

    def _finish_suite(self, name: str, suites: list[SuiteResult]) -> None:
        remark, last = self._failures.get(name), suites[-1]
        if remark is not None and not any(suite.status is Status.BROKEN for suite in suites):
            stopped = name not in self._pytest.retried and any(result is UNSEEN for result in last.tests.values())
            stopped |= name in self._pytest.stopped or self._fails_fast
            if remark.startswith("Received signal") or stopped or not any(suite.failed for suite in suites):
                why = f"run_test.py says that it failed, but the log does not count its failures. {remark}".strip()
                self.builder.mark_broken(last, f"{why}\n{self._exceptions.get(name, '')}")
        for suite in suites:
            if suite.status is Status.RAN and not suite.total:
                suite.status, suite.reason = Status.DECLINED, "The log shows none of its tests."
                if not (self._selected or self._had_batch):
                    self.builder.mark_inexact(
                        "without --verbose, a suite that crashed looks the same as a suite that has no tests to run"
                    )

    def _check_the_end(self) -> None:
        silent = [name for name, count in self._awaited.items() if count > 0 and name not in self._failures]
        if never := [name for name in self._selected if name not in self._awaited]:
            self.builder.interrupt(f"{plural(len(never), 'selected suite')} never started, such as {never[0]}")
        elif self._in_batch or self._in_section or self._lacks_result:
            self.builder.interrupt("the log ends before run_test.py finished")
        elif self._sections and silent and not self._had_batch:
            self.builder.interrupt(f"the log has no output of {plural(len(silent), 'suite')}, such as {silent[0]}")
        elif self._needs_ends and not (self._selected or self._had_batch or self._closed or self._captured):
            self.builder.interrupt("the log does not show that run_test.py finished")
        broken = sum(suite.status is Status.BROKEN for suite in self.builder.results.suites.values())
        if (incomplete := self._pytest.incomplete_sessions) > (broken if self._starts else 0):
            self.builder.interrupt(f"{plural(incomplete, 'run')} of pytest ended early or without a summary")
