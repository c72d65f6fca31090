"""Chooses what to do about each cause of a run's failures. Pure."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from torchgate.formats.reports.wording import why_broken
from torchgate.model import causes, wrong
from torchgate.model.failures import Kind
from torchgate.model.results import EXIT, Outcome, Results, Status, SuiteResult
from torchgate.model.verdict import some

MORE_TIME = 3  # times the limit that was reached
UNKNOWN_LIMIT = 1200  # seconds, for a log that does not state its own
_LIMIT = re.compile(r"Still running at the (test|suite)'s limit of ([0-9]{1,7}(?:\.[0-9]+)?) s")
_WRONG = "WARNING: a wrong result. With this rule you would install a build that gives wrong results"
_CRASH = "WARNING: a crash. With this rule you would install a build that can crash its users' programs"
OBJECTIONS = {
    Kind.WRONG: _WRONG,
    Kind.CRASH: _CRASH,
    Kind.UNREAD: "WARNING: this may be a wrong result, but the results do not have the numbers that were compared",
}


class Remedy(NamedTuple):
    action: str  # of a rule
    reason: str
    objection: str = ""  # why the rule should not be used
    timeout: int = 0  # seconds
    whole_suite: bool = False


def of_tests(results: Results) -> dict[tuple[str, Remedy], list[str]]:
    """The failed tests of each suite and remedy, wrong results first. A test is there once for all its variants."""
    groups = causes.group(results)
    wrong_operators = {cause.operator for cause in groups if cause.kind is Kind.WRONG}
    chosen: dict[tuple[str, str], Remedy] = {}
    for cause in groups:
        for suite, test in cause.tests:
            if not why_no_rule(suite.name, test) and suite.tests[test].outcome is not Outcome.NOT_RUN:
                remedy = _remedy(cause, suite.tests[test].message, cause.operator in wrong_operators)
                if (earlier := chosen.get((suite.name, test))) is None or (remedy.objection and not earlier.objection):
                    chosen[suite.name, test] = remedy
    tests: dict[tuple[str, Remedy], list[str]] = {}
    objection = _objection_to_all(results)
    for (name, test), remedy in chosen.items():
        tests.setdefault((name, _or_else(remedy, objection)), []).append(test)
    return tests


def why_no_rule(suite: str, test: str) -> str:
    """Empty if a rule can name this failure and no other test."""
    if test == EXIT:
        return "the process ended with an error after its tests"
    if re.search(r"(^|\.)tearDown(Class|Module)$", test):
        return "it fails after its tests, and a rule would have to skip them all"
    if re.search("[\ud800-\udfff]", suite + test):
        return "its name is not valid text; write a rule with ? in place of the invalid bytes"
    return ""


def _objection_to_all(results: Results) -> str:
    """Any failure of a build that computes wrongly may come from that, so no rule is to hide one."""
    confirmed = (miss.diagnosis.subject.operator for miss in wrong.find(results) if miss.evidence.confirms)
    operators = list(dict.fromkeys(confirmed))
    return f"WARNING: this build has confirmed wrong results ({some(operators)}). Fix them first" if operators else ""


def of_broken(results: Results) -> dict[str, Remedy]:
    """By suite. A run that has not come to its end has none."""
    suites = [] if results.interrupted else broken(results)
    objection = _objection_to_all(results)
    return {suite.name: _or_else(_of_broken(suite), objection) for suite in suites}


def _or_else(remedy: Remedy, objection: str) -> Remedy:
    return remedy._replace(objection=remedy.objection or objection)


def _of_broken(suite: SuiteResult) -> Remedy:
    reason = why_broken(suite)
    if _LIMIT.match(suite.reason):
        return _more_time(reason, suite.reason)
    has_crashed = " ended with signal " in suite.reason.partition("\n")[0]
    return Remedy("skip", reason, _dependency(suite.reason) or (_CRASH if has_crashed else ""), whole_suite=True)


def broken(results: Results) -> Iterator[SuiteResult]:
    return (suite for suite in results.suites.values() if suite.status is Status.BROKEN)


def _remedy(cause: causes.Group, message: str, operator_is_wrong: bool) -> Remedy:
    if cause.kind is Kind.TIMEOUT:
        return _more_time(cause.line, message)
    reason = f"{cause.line}: at worst {cause.worst}" if cause.worst and not cause.reproducer else cause.line
    if cause.kind is Kind.NEAR:
        objection = f"WARNING: {cause.operator} has wrong results too, which may have the same cause"
        return Remedy("xfail", reason, objection if operator_is_wrong else "")
    if cause.kind is Kind.CRASH and cause.name:
        return Remedy("skip", reason, f"WARNING: a crash; {cause.name}. {cause.advice.rstrip('.')}")
    return Remedy("skip", reason, OBJECTIONS.get(cause.kind) or _dependency(message))


def _more_time(reason: str, message: str) -> Remedy:
    limit = _LIMIT.match(message)
    seconds = math.ceil(MORE_TIME * (float(limit[2]) if limit else UNKNOWN_LIMIT))
    return Remedy("timeout", reason, timeout=seconds, whole_suite=bool(limit and limit[1] == "suite"))


def _dependency(message: str) -> str:
    package = causes.missing_package(message)
    return package and f"Add the Python package {package} to the easyconfig's builddependencies"
