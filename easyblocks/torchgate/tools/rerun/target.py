"""Which test a user means, in any of the ways that reports and test frameworks write it. Pure."""

from __future__ import annotations

from typing import NamedTuple

from torchgate.config.rules.names import matches
from torchgate.formats.reports import commands
from torchgate.model.results import EXIT, LISTING, Outcome, Result, Results, Status, SuiteResult
from torchgate.model.verdict import some
from torchgate.util.errors import UsageError, hint

ENDS_ITS_PROCESS = (Outcome.CRASHED, Outcome.TIMEOUT, Outcome.NOT_RUN)


class Target(NamedTuple):
    suite: SuiteResult
    test: str

    def __str__(self) -> str:
        return commands.address(self.suite, self.test)

    @property
    def is_whole(self) -> bool:
        return self.test in (EXIT, LISTING)

    @property
    def result(self) -> Result:
        """In the run."""
        return self.suite.tests.get(self.test, Result(Outcome.ERROR if self.test == LISTING else Outcome.NOT_RUN))

    @property
    def earlier(self) -> list[str]:
        """The tests that may have run before it in its process."""
        tests = [test for test in self.suite.tests if test != EXIT]
        before = tests if self.is_whole else tests[: tests.index(self.test)] if self.test in tests else []
        return [test for test in before if _left_its_process_running(self.suite.tests[test])]


def _left_its_process_running(result: Result) -> bool:
    never_started = result.by_rule and result.outcome is Outcome.SKIPPED
    return not never_started and result.outcome not in ENDS_ITS_PROCESS


def find(results: Results, text: str) -> Target:
    """Of several, the one that failed. A test that the run did not list is taken on trust if its suite is named."""
    text, suites = text.strip(), list(results.suites.values())
    named = _after(text, [(suite, start) for suite in suites for start in (commands.address(suite), suite.label)])
    files = ("{}", "{}.py", "test/{}.py")
    named = named or _after(text, [(suite, file.format(suite.name)) for suite in suites for file in files])
    asked = named or [(suite, text) for suite in suites]
    found = [Target(suite, test) for suite, rest in asked for test in _tests(suite) if _is(rest, test)]
    found = found or [Target(suite, test) for suite, rest in asked for test in _tests(suite) if _fits(rest, test)]
    found = [each for each in found if each.result.has_failed and each.result.outcome is not Outcome.NOT_RUN] or found
    found = found or [Target(suite, rest.replace("::", ".")) for suite, rest in named if rest]
    if not found:
        meant = hint(text, (commands.address(suite, test) for suite in suites for test in _tests(suite)))
        raise UsageError(f"the run has no test {text!r}{meant}. Write it as SUITE::Class.test_name")
    if len(found) > 1:
        raise UsageError(f"{text!r} matches {len(found)} tests; choose one: {some(list(map(str, found)))}")
    return found[0]


def _after(text: str, starts: list[tuple[SuiteResult, str]]) -> list[tuple[SuiteResult, str]]:
    """The suites with the longest start that fits, each with the rest of the text."""
    fitting = [(suite, start) for suite, start in starts if f"{text} ".startswith((f"{start}::", f"{start} "))]
    longest = max((len(start) for _, start in fitting), default=0)
    suites = {suite.label: suite for suite, start in fitting if len(start) == longest}
    return [(suite, text[longest:].removeprefix("::").strip()) for suite in suites.values()]


def _tests(suite: SuiteResult) -> list[str]:
    return [*suite.tests, LISTING] if suite.status is Status.BROKEN else list(suite.tests)


def _is(text: str, test: str) -> bool:
    return text in (test, commands.to_type(test))


def _fits(text: str, test: str) -> bool:
    glob = text.replace("::", ".") or "*"
    return matches(glob, test) or matches(f"*.{glob}", test)
