"""Reads the records of a journal in format 1, which releases 0.1.0 and 0.2.0 wrote."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from typing import Any

from torchgate.formats.importers import own
from torchgate.model import events
from torchgate.model.results import (
    FIRST_VERSION,
    NO_END,
    SECOND_VERSION,
    UNRUN,
    Cause,
    Outcome,
    Result,
    Results,
    Span,
    State,
    Status,
    SuiteResult,
)

FORMAT = 1
UNLISTED = "The run ended before its tests were listed."  # the reason of a suite that stood as broken until then


def apply(results: Results, kind: str, record: dict[str, Any]) -> None:
    name, variant = record.pop("suite") or ("", None)
    if kind == "run":
        _set_run(results, record)
    elif kind == "note":
        results.notes.append(record["text"])
    elif kind == "suite":
        suite = results.suites.setdefault((name, variant), _new_suite(results, name, variant))
        _set_suite(results, suite, record)
    elif kind == "replace":
        events.Replaced(name, [_whole_suite(results, fields) for fields in record["variants"]]).apply(results)
    elif kind == "drop":
        del results.suites[name, variant]
    elif kind == "forget" and record["test"] is None:
        old = results.suites[name, variant]
        results.suites[old.key] = replace(_new_suite(results, name, variant), log=old.log, env=old.env)
    else:
        _change_suite(results, results.suites[name, variant], kind, record)


def _set_run(results: Results, fields: dict[str, Any]) -> None:
    """They recorded no version, and set SANDCASTLE=1 unless the user had set it."""
    own.set_fields(results, fields)
    origin = results.origin
    version = SECOND_VERSION if "unlisted" in fields else origin.version or FIRST_VERSION
    variables = {**origin.invocation.get("inherited", {}), **origin.invocation.get("variables", {})}
    results.origin = replace(origin, version=version, sandcastle=variables.get("SANDCASTLE", "1") == "1")
    if fields.get("interrupted") == NO_END[State.KILLED]:
        results.state = State.KILLED
    elif "interrupted" in fields:
        results.end(fields["interrupted"])


def _new_suite(results: Results, name: str, variant: str | None) -> SuiteResult:
    """The first release's reports call a suite broken until it is listed."""
    if results.origin.version == FIRST_VERSION:
        return SuiteResult(name, variant, Status.BROKEN, UNLISTED)
    return SuiteResult(name, variant)


def _set_suite(results: Results, suite: SuiteResult, fields: dict[str, Any]) -> None:
    for name in fields.keys() & vars(suite).keys():
        setattr(suite, name, fields[name])
    suite.status = _new_suite(results, *suite.key).status if suite.reason == UNLISTED else Status(suite.status)
    suite.unnamed = Counter({Outcome(outcome): count for outcome, count in suite.unnamed.items()})
    suite.reference = {test: Outcome(outcome) for test, outcome in suite.reference.items()}


def _whole_suite(results: Results, fields: dict[str, Any]) -> SuiteResult:
    suite = SuiteResult(fields["name"])
    _set_suite(results, suite, fields)
    suite.spans = list(map(Span._make, suite.spans))
    suite.tests = {test: _typed(Result(*values)) for test, values in suite.tests.items()}
    return suite


def _typed(plain: Result) -> Result:
    outcome, cause = Outcome(plain.outcome), Cause(plain.cause) if plain.cause else None
    return plain._replace(outcome=outcome, cause=cause, by_rule=own.is_by_rule(plain.message))


def _change_suite(results: Results, suite: SuiteResult, kind: str, record: dict[str, Any]) -> None:
    if kind == "attempt":
        it = _typed(Result(record["outcome"], record["seconds"], record["text"], cause=record.get("cause")))
        fields = it.outcome, it.seconds, it.message, it.cause, record.get("case", ""), it.by_rule
        events.Attempted(suite.key, record["test"], *fields).apply(results)
    elif kind == "listed":
        suite.tests = dict.fromkeys(record["tests"], UNRUN) | suite.tests
        suite.status, suite.reason = Status.RAN, ""
    elif kind == "unlisted":
        events.LeftOut(suite.key, record["tests"]).apply(results)
    elif kind == "settled":
        events.Settled(suite.key, record["tests"]).apply(results)
    elif kind == "process":
        suite.spans.append(Span(**record))
    elif kind == "forget":
        suite.tests[record["test"]] = UNRUN
    elif kind != "repeat":
        raise ValueError(f"unknown record {kind}")
