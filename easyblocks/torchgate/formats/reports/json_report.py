"""results.json. It is written a suite at a time, so that a large run needs no second copy in memory."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from torchgate.formats.reports import commands
from torchgate.model import causes, untested, wrong
from torchgate.model.failures import NOUNS, Kind, diagnose
from torchgate.model.results import SELECTION, Evidence, Result, Results, SuiteResult
from torchgate.model.verdict import judge

FORMAT = 1


def render(results: Results) -> Iterator[str]:
    verdict, groups = judge(results), causes.group(results)
    head = {
        "format": FORMAT,
        **results.fields("version", "kind", "sandcastle"),
        "verdict": "accepted" if verdict.accepted else "rejected",
        "unfinished": results.is_going,
        **results.fields("unlisted", "waiting"),
        "reasons": verdict.reasons,
        "warnings": verdict.warnings,
        "wrong": sum(cause.size for cause in groups if cause.kind is Kind.WRONG),
        "near_misses": sum(cause.size for cause in groups if cause.kind is Kind.NEAR),
        **results.fields("notes", "inexact", "rules"),
        "total": verdict.total,
        "failed": verdict.failed,
        "gpu_variants": verdict.gpu and verdict.gpu._asdict(),
        **results.fields("max_failed_gpu_tests"),
        **results.fields("max_failed_tests", "max_flaky", "max_wrong", "started", "seconds", "facts", "reference"),
        **results.fields("missing", "max_lost", "max_regressions", "baseline", "folder"),
        **results.fields(*["sample"] * bool(results.sample)),
        "selection": results.fields(*SELECTION),
        "not_tested": [each._asdict() for each in untested.reasons(results, most=20)],
        "causes": [_cause(cause) for cause in groups],
    }
    yield json.dumps(head)[:-1] + ', "suites": ['
    evidence = wrong.by_suite(results)
    for index, suite in enumerate(results.suites.values()):
        yield (",\n" if index else "\n") + json.dumps(_suite(results, suite, evidence[suite.label]))
    yield "\n]}\n"


def _cause(cause: causes.Group) -> dict[str, Any]:
    of_miss = ("operator", "device", "dtypes", "worst") if cause.operator else ()
    fields = {name: getattr(cause, name) for name in ("line", "kind", "name", "advice", "size", "suites", *of_miss)}
    if cause.kind is Kind.WRONG:
        fields.update(_evidence(cause.evidence))
    return {**fields, "example": [cause.example[0].label, cause.example[1]]}


def _evidence(evidence: Evidence) -> dict[str, Any]:
    return {"evidence": evidence, "confirmed": evidence.confirms}


def _suite(results: Results, suite: SuiteResult, evidence: dict[str, Evidence]) -> dict[str, Any]:
    names: tuple[str, ...] = ("name", "variant", "status", "reason", "log", "max_failed", "unnamed", "reference")
    names += ("is_partial", "unchosen") * suite.is_partial
    fields = {**{name: getattr(suite, name) for name in names}, "rerun": commands.rerun(results, suite)}
    tests = [_test(name, result, commands.rerun(results, suite, name)) for name, result in suite.tests.items()]
    for test in tests:
        if test["id"] in evidence:
            test.update(_evidence(evidence[test["id"]]))
    return {**fields, "tests": tests}


def _test(name: str, result: Result, rerun: str) -> dict[str, Any]:
    test = {"id": name, "outcome": result.outcome, "seconds": result.seconds}
    for key, value in (("message", result.message), ("node", result.node), ("cause", result.cause), ("rerun", rerun)):
        if value:
            test[key] = value
    if result.message and (found := diagnose(name, result)).kind in NOUNS:
        test.update(kind=found.kind, operator=found.subject.operator, miss=found.size)
    if result.attempts > 1:
        test["attempts"] = result.attempts
    return test
