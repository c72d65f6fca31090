"""results.json. It is written a suite at a time, so that a large run needs no second copy in memory."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from torchgate.formats.reports import commands, provenance
from torchgate.model import causes, untested, wrong
from torchgate.model.failures import NOUNS, Kind, diagnose
from torchgate.model.results import Evidence, Result, Results, SuiteResult
from torchgate.model.verdict import judge

FORMAT = 1


def render(results: Results) -> Iterator[str]:
    verdict, groups = judge(results), causes.group(results)
    evidence = wrong.by_suite(results)
    origin, limits = results.origin, results.limits
    head = {
        "format": FORMAT,
        **some_fields(origin, "version", "kind", "sandcastle"),
        "verdict": "accepted" if verdict.accepted else "rejected",
        "unfinished": results.is_going,
        **some_fields(results, "unlisted", "waiting"),
        "reasons": verdict.reasons,
        "warnings": verdict.warnings,
        "wrong": sum(map(len, evidence.values())),
        "near_misses": sum(cause.size for cause in groups if cause.kind is Kind.NEAR),
        "total": verdict.total,
        "failed": verdict.failed,
        "gpu_variants": verdict.gpu and verdict.gpu._asdict(),
        **limits.reported(),
        **some_fields(origin, "rules", "started", "resumed", "node", "build_is_reused", "facts", "folder"),
        "reused": results.reused,
        "how_tested": provenance.describe(results),
        **some_fields(results, "notes", "inexact", "seconds", "reference", "missing", "baseline", "smoke"),
        **({"sample": results.sample} if results.sample else {}),
        "selection": results.selection.reported(),
        "not_tested": [
            {"number": each.number, "noun": each.noun, "reason": each.reason}
            for each in untested.reasons(results, most=20)
        ],
        "causes": [_cause(cause) for cause in groups],
    }
    yield json.dumps(head)[:-1] + ', "suites": ['
    for index, suite in enumerate(results.suites.values()):
        yield (",\n" if index else "\n") + json.dumps(_suite(results, suite, evidence[suite.label]))
    yield "\n]}\n"


def some_fields(record: object, *names: str) -> dict[str, Any]:
    return {name: getattr(record, name) for name in names}


def _cause(cause: causes.Group) -> dict[str, Any]:
    of_miss = ("operator", "device", "dtypes", "worst") if cause.operator else ()
    fields = some_fields(cause, "line", "kind", "name", "advice", "size", "suites", *of_miss)
    if cause.reproducer:
        fields.update(some_fields(cause, "reproducer", "callers"))
    if cause.kind is Kind.WRONG:
        fields.update(_evidence(cause.evidence))
    return {**fields, "example": [cause.example[0].label, cause.example[1]]}


def _evidence(evidence: Evidence) -> dict[str, Any]:
    return {"evidence": evidence, "confirmed": evidence.confirms}


def _suite(results: Results, suite: SuiteResult, evidence: dict[str, Evidence]) -> dict[str, Any]:
    fields = some_fields(suite, "name", "variant", "status", "reason", "log", "max_failed", "unnamed", "reference")
    if suite.is_partial:
        fields.update(is_partial=True, unchosen=suite.unchosen)
    fields["rerun"] = commands.rerun(results, suite)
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
