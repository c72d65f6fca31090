"""Reads what pytest prints, and what run_test.py says of its retries.

Several suites may print at once, so a failure is taken only from lines that pytest writes whole.
"""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Callable

from torchgate.formats.importers.builder import NO_BEGINNING, Builder, numbered
from torchgate.formats.importers.pytest_tracebacks import Tracebacks
from torchgate.model.results import Outcome, Result, SuiteResult

UNSEEN = Result(Outcome.PASSED)  # listed, and not among the failures
ENDINGS = {"PASSED": Outcome.PASSED, "XPASS": Outcome.PASSED, "SKIPPED": Outcome.SKIPPED, "XFAIL": Outcome.XFAILED}
COUNTS = {
    "passed": Outcome.PASSED,
    "xpassed": Outcome.PASSED,
    "skipped": Outcome.SKIPPED,
    "xfailed": Outcome.XFAILED,
    "failed": Outcome.FAILED,
    "error": Outcome.ERROR,
    "errors": Outcome.ERROR,
}
_FILE = r"([\w./-]{1,300})\.py"
# A name with a stray bracket may hold anything, so it ends before the line's last word for an outcome.
_ODD_TEST = r"[^ \[\]]*\].{0,2000}(?= (?:PASSED|FAILED|ERROR|SKIPPED|XFAIL|XPASS)\b)"
_TEST = "(?:::(" + _ODD_TEST + r"|[^ \[]+(?:\[.{0,2000}\](?= (?:<- |[A-Z]{5,}\b))|\[.{0,2000}?\](?= |$))?))"
_PROGRESS = re.compile(rf"{_FILE}{_TEST}(?: <- \S+)? ?")
_ENDING = re.compile(r"(PASSED|XPASS|SKIPPED|XFAIL|RERUN)\b")
_FAILURE = re.compile(
    r"(?!\[gw[0-9])(?:[\[(].{0,500}?[\])] )?(FAILED|ERROR|SUBFAIL)(?:(?<=SUBFAIL).{0,500}?|\S*| \[[0-9.]+s\]) "
    rf"{_FILE}(?:::(.*)| - (.*))?$"
)
_MARKS = re.compile(r"(?:([.sxXFEuRy,-]+)|.*?)(?: *\[ *([0-9]+)(?:%|/([0-9]+))\])?")
_COLLECTED = re.compile(r"(?:collecting \.\.\. )?collected ([0-9]{1,9}) item|[0-9]+ workers? \[([0-9]{1,9}) item")
# pytest gives every reason for an early end between exclamation marks. The rest lose tests in mid-session.
_STOP = re.compile(
    r"!+ (?:stopping after|Interrupted|KeyboardInterrupt|_pytest\.|xdist\.).*|(?=.{79})!+ .* !+$|INTERNALERROR>"
    r"|_+ ERROR collecting .*|[^\[]{0,200}\[gw[0-9]+\] node down: .*|(?:collecting \.\.\. )?collected .* / [0-9]+ error"
)
_ITEMS = re.compile(r"Running [0-9]+ items in this shard: ")
_RETRIED = re.compile(r"The following tests failed (consistently|and then succeeded)[^\[]*\[")
_SUMMARY = re.compile(
    r"(?:(=+) )?((?:[0-9]{1,9} [a-z ]{1,20}(?:, |(?= in ))){1,20}|no tests ran) in [0-9.]+ ?s(?(1)[^=]*\1)"
)


@dataclass
class _Session:
    """What has been seen since the last summary."""

    words: Counter[tuple[str, str, str]] = field(default_factory=Counter)  # by suite, test and what was said of it
    tracebacks: Tracebacks = field(default_factory=Tracebacks)
    stop: str = ""
    collected: int = 0
    marks: int = 0
    complete: bool = False  # its progress has reached the last test
    shown: bool = False  # it has printed progress or a failure
    failed: bool = False  # its progress has the mark of a failure


class PytestOutput:
    def __init__(self, builder: Builder, suite_of: Callable[[str | None], SuiteResult]) -> None:
        self._builder, self._suite_of = builder, suite_of
        self.unfinished = 0  # sessions
        self.retried: set[str] = set()  # suites whose failures run_test.py has gone past
        self.stopped: set[str] = set()  # suites that pytest left at a failure
        self.alone = True  # no run_test.py is there to go on after a session
        self.begun = False  # the log is known to reach back further than any session
        self.session = _Session()
        self._aborted = 0  # sessions whose early end run_test.py has not noticed
        self._lists_its_tests = False
        self._running: tuple[SuiteResult, str] | None = None
        self._named: Counter[Outcome] = Counter()  # since the last summary

    @property
    def incomplete_sessions(self) -> int:
        return self.unfinished + self._aborted

    def take(self, line: str) -> bool:
        """Returns whether that was a summary."""
        self.session.tracebacks.take(line)
        if self.alone:
            self._follow(line)
        if stop := _STOP.match(line[:1000]):
            self._stop(stop[0].strip("!_ "))
        elif ".py" in line:
            self._about_tests(line)
        elif line.endswith("=") and " test session starts " in line:
            if not (self.unfinished or self.session.shown):
                self.session = _Session()  # what came before was not pytest's
            self.unfinished += 1
        elif line.startswith("Got exit code "):
            self._aborted = max(0, self._aborted - (line[14:] not in ("0", "1")))
            if not re.match(r"Got exit code [0-5]$", line):
                self.session_died()
        elif self._running and (ending := _ENDING.match(line)):
            self._ended(ending[1])
        elif " in " in line and (summary := _SUMMARY.match(line)):
            self._conclude(summary[2], framed=bool(summary[1]))
            return True
        return False

    def _follow(self, line: str) -> None:
        session = self.session
        if collected := _COLLECTED.match(line):
            session.collected = int(collected[1] or collected[2])
        elif progress := _MARKS.fullmatch(line[-1000:].strip()):
            session.marks += len(progress[1] or "")
            if progress[2] and (progress[1] or ".py" in line):
                session.shown, session.complete = True, progress[2] == (progress[3] or "100")
                session.failed |= bool(re.search("[FE]", progress[1] or ""))

    def _stop(self, why: str) -> None:
        if self.alone:
            self.session.stop = self.session.stop or why
        elif "stopping after" not in why:
            self._aborted += not self.session.stop
            self.session.stop = why
        elif not self._lists_its_tests:
            self.stopped.add(self._suite_of(None).name)

    def session_died(self) -> None:
        self.unfinished = max(0, self.unfinished - 1)

    def _about_tests(self, line: str) -> None:
        if progress := _PROGRESS.match(line):
            self._running = self._test(progress[1], progress[2])
            self.session.words[self._running[0].label, self._running[1], "started"] += 1
            if ending := _ENDING.match(line, progress.end()):
                self._ended(ending[1])
        elif failure := _FAILURE.match(line):
            self._failed(*failure.groups())
        elif items := _ITEMS.match(line):
            self._lists_its_tests = True
            for suite, test in self._tests(re.split(rf", (?={_FILE.replace('(', '(?:')}::)", line[items.end() :])):
                self._builder.put(suite, test, suite.tests.get(test, UNSEEN))
        elif retried := _RETRIED.match(line):
            for suite, test in self._tests(re.split(r"['\"], ['\"]", line[retried.end() + 1 : -2])):
                self._after_retries(suite, test, retried[1] == "consistently")

    def _tests(self, nodes: list[str]) -> list[tuple[SuiteResult, str]]:
        return [self._test(file, test) for file, _, test in (node.partition(".py::") for node in nodes) if test]

    def _test(self, file: str, test: str) -> tuple[SuiteResult, str]:
        suite, (path, bracket, parameters) = self._suite_of(file), test.partition("[")
        return suite, self._builder.name(suite, path.replace("::", ".") + bracket + parameters)

    def _ended(self, word: str) -> None:
        assert self._running
        suite, test = self._running
        self._running = None
        if word != "RERUN":
            self._named[ENDINGS[word]] += self._count(suite, test, word) == 1
            self._builder.add(suite, test, self._builder.result(ENDINGS[word]))
        elif test not in suite.tests or not suite.tests[test].outcome.counts:
            self._builder.put(suite, test, self._builder.result(Outcome.FLAKY, "pytest ran it again"))

    def _count(self, suite: SuiteResult, test: str, word: str) -> int:
        self.session.words[suite.label, test, word] += 1
        return self.session.words[suite.label, test, word]

    def _failed(self, word: str, file: str, rest: str | None, message: str | None) -> None:
        outcome = Outcome.ERROR if word == "ERROR" else Outcome.FAILED
        self._named[outcome] += 1
        self.session.shown, self.session.complete = True, self.session.complete and bool(self.unfinished)
        if rest is None:
            self._builder.mark_broken(self._suite_of(file), f"pytest cannot collect its tests. {message or ''}")
            return
        # Parameters and messages may both hold "] - ". A name that has been seen to start settles it.
        ends = [end.end() for end in re.finditer(r"\](?= - |$)", rest[:4000])] if re.match(r"[^ ]*\[", rest) else []
        suite, ends = self._suite_of(file), ends or [len(rest.partition(" - ")[0])]
        known = [end for end in ends if (suite.label, self._test(file, rest[:end])[1], "started") in self.session.words]
        end = known[-1] if known else ends[0]
        name = self._test(file, rest[:end])[1]
        traceback = self.session.tracebacks.pop(rest[:end].replace("::", ".")) if word != "ERROR" else ""
        if word != "SUBFAIL":  # pytest says each of these once of a test, so a repeat is another test
            number = self._count(suite, name, word if len(known or ends) == 1 else "FAILED")
            self._named[Outcome.PASSED] -= self.session.words.pop((suite.label, name, "around"), 0)
            name = numbered(name, number)
        elif self._count(suite, name, word) == 1 and not self.session.words[suite.label, name, "PASSED"]:
            self._named[Outcome.PASSED] += self._count(suite, name, "around")  # pytest counts it as a pass
        is_teardown = word == "ERROR" and name in suite.tests and suite.tests[name].outcome is Outcome.FAILED
        if not is_teardown:  # the test's own failure says more
            self._builder.put(suite, name, self._builder.result(outcome, traceback or rest[end + 3 :]))

    def _after_retries(self, suite: SuiteResult, test: str, failed: bool) -> None:
        self.retried.add(suite.name)
        old = suite.tests.get(test, UNSEEN)
        if not failed:
            self._builder.put(suite, test, old._replace(outcome=Outcome.FLAKY, attempts=2))
        elif old.outcome is Outcome.FLAKY:  # by a PASSED that another suite printed
            self._builder.put(suite, test, old._replace(outcome=Outcome.FAILED))
        elif not old.outcome.counts:
            self._builder.put(
                suite, test, self._builder.result(Outcome.CRASHED, "Its process crashed in every attempt.")
            )

    def _conclude(self, summary: str, framed: bool) -> None:
        if self.alone:
            self._check(summary, framed)
        failed_twice = self.session.tracebacks.failed_twice if self.alone else 0
        self.session = _Session()
        self.unfinished = max(0, self.unfinished - 1)
        counts: Counter[Outcome] = Counter()
        for count, word in re.findall(r"([0-9]+) ([a-z]+)", summary):
            if word in COUNTS and (COUNTS[word].counts or not self._lists_its_tests):
                counts[COUNTS[word]] += int(count)
        unnamed = counts - self._named
        unnamed -= Counter({Outcome.ERROR if unnamed[Outcome.ERROR] else Outcome.FAILED: failed_twice})
        if unnamed:
            self._suite_of(None).unnamed += unnamed
        self._named = self._named - counts if self.unfinished else Counter()

    def _check(self, summary: str, framed: bool) -> None:
        """A whole session has its beginning, reached all its tests, and gives no reason for an early end."""
        session = self.session
        counts = {word: int(count) for count, word in re.findall(r"([0-9]+) ([a-z]+)", summary)}
        ran = sum(count for word, count in counts.items() if word in COUNTS)
        # With -q there is no heading, so each test must have its mark. A skipped module has none.
        if not self.unfinished and (
            framed or not (self.begun or session.marks >= max(1, ran - counts.get("skipped", 0)))
        ):
            self._builder.interrupt(NO_BEGINNING)
        if session.failed and not counts.keys() & {"failed", "error", "errors"}:
            self._builder.interrupt("pytest printed a failure that is not in its summary")
        if session.stop:
            self._builder.interrupt(f"pytest did not run all its tests: {session.stop}")
        elif ran + counts.get("deselected", 0) < session.collected and not (session.complete or self._lists_its_tests):
            self._builder.interrupt(f"pytest ran {ran} of its {session.collected} tests")
