"""Takes secrets out of results, before any report shortens or quotes them."""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import Any

from torchgate.model.results import Result, Results, SuiteResult
from torchgate.model.verdict import judge
from torchgate.util.secrets import Secrets


def without(results: Results, secrets: Secrets) -> Results:
    """The copy keeps the verdict of the real results, since what is hidden may be a failure's figures."""
    if not secrets.marks:
        return results
    hide, verdict, selection = secrets.hide_cut, judge(results), results.selection
    hide_node, origin = functools.cache(secrets.hide), results.origin

    def fact(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: fact(each) for key, each in value.items()}
        return hide(value) if isinstance(value, str) else list(map(fact, value)) if isinstance(value, list) else value

    def test(number: int, name: str, result: Result) -> tuple[str, Result]:
        if result.node != hide_node(result.node):
            result = result._replace(node=hide_node(result.node))
        if not result.has_failed:  # no summary names it, but one may give the reason for a skip
            return name, result._replace(message=hide(result.message)) if result.message else result
        if secrets.hide(name) != name:  # numbered, since two names may differ only in what is hidden
            name = f"{hide(name)}#{number}"
        return name, result._replace(message=hide(result.message))

    def suite(old: SuiteResult) -> SuiteResult:
        tests = dict(test(number, *item) for number, item in enumerate(old.tests.items()))
        variant, log = old.variant and hide(old.variant), old.log and hide(old.log)
        env = {name: hide(value) for name, value in old.env.items()}
        return replace(old, env=env, variant=variant, log=log, reason=hide(old.reason), tests=tests)

    return replace(
        results,
        verdict=replace(verdict, reasons=fact(verdict.reasons), warnings=fact(verdict.warnings)),
        stop_reason=hide(results.stop_reason),
        origin=replace(origin, facts=fact(origin.facts), folder=hide(origin.folder), node=hide_node(origin.node)),
        selection=replace(selection, filter=hide(selection.filter), tests=fact(selection.tests)),
        baseline=fact(results.baseline),
        smoke=[{**check, "detail": hide(check["detail"])} for check in results.smoke],
        missing=fact(results.missing),
        gpu_error=hide(results.gpu_error),
        notes=list(map(hide, results.notes)),
        inexact=list(map(hide, results.inexact)),
        suites={key: suite(each) for key, each in results.suites.items()},
    )
