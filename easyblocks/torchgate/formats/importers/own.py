"""Reads results.json and torchgate's own JUnit XML. What was rejected when it was written stays rejected."""

from __future__ import annotations

import base64
import json
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

from torchgate.formats.importers import lines
from torchgate.formats.importers.builder import check_limit
from torchgate.formats.reports import json_report, junit
from torchgate.model import verdict
from torchgate.model.results import (
    BY_RULE,
    FIRST_VERSION,
    NO_END,
    SECOND_VERSION,
    Cause,
    Evidence,
    Outcome,
    Result,
    Results,
    State,
    Status,
    SuiteResult,
)
from torchgate.util.errors import UsageError

LARGEST = 1 << 30  # bytes of JSON
AS_STORED = " (as stored; this file cannot be judged again)"
Document = dict[str, Any]  # in the shape of results.json
DAMAGE = (ValueError, LookupError, TypeError, AttributeError, RecursionError, EOFError, zlib.error)
_RECORDS = ("limits", "origin", "selection", "fingerprint")  # of Results; a file has their fields side by side
_PLAIN = (
    *("notes", "inexact", "seconds", "reference", "missing", "gpu_error"),
    *("baseline", "sample", "waiting", "smoke", "reused"),
)
_CAUSES = {cause.value: cause for cause in Cause}  # a later release may know more
_EVIDENCE = {evidence.value: evidence for evidence in Evidence}


def read_json(path: Path) -> Results | None:
    """None if it is the JSON of another program."""
    try:
        _check_size(path)
        with lines.as_text(path) as file:
            document = json.load(file)
        if "format" not in document:
            return None
        if document["format"] != json_report.FORMAT:
            raise UsageError(f"it has format {document['format']!r}, and this torchgate reads {json_report.FORMAT}")
        return restore(document)
    except DAMAGE as error:
        raise UsageError(f"it is cut off or damaged, or is not torchgate's results.json ({describe(error)})") from None


def describe(error: Exception) -> str:
    """What is wrong with a damaged file."""
    if isinstance(error, KeyError):
        return f"the key {error} is missing"
    if isinstance(error, (TypeError, AttributeError)):
        return "a value has the wrong type"
    return "it is nested too deeply" if isinstance(error, RecursionError) else str(error)[:200]


def _check_size(path: Path) -> None:
    """Before the file is held in memory. A compressed one must be unpacked to know its size."""
    with lines.as_bytes(path) as file:
        file.seek(LARGEST)
        if file.read(1):
            raise UsageError(f"it is larger than the limit of {LARGEST >> 30} GB")


def set_fields(results: Results, fields: Document) -> None:
    for name in _RECORDS:
        record = getattr(results, name)
        setattr(results, name, replace(record, **{key: fields[key] for key in vars(record) if key in fields}))
    for name in fields.keys() & _PLAIN:
        setattr(results, name, fields[name])


def is_by_rule(message: str) -> bool:
    return message.startswith(tuple(BY_RULE.values()))


def _after(start: str, reasons: list[str]) -> str:
    return "; ".join(reason.removeprefix(start) for reason in reasons if reason.startswith(start))


def _read_reasons(results: Results, reasons: list[str]) -> None:
    """A report has these facts only in the words of its verdict."""
    results.gpu_error = _after(verdict.NO_GPU, reasons)
    results.end(_after(verdict.INTERRUPTED, reasons))
    if NO_END[State.GOING] in reasons or NO_END[State.WAS_GOING] in reasons:
        results.state = State.WAS_GOING
    if not any(verdict.HIDES_FAILURES in reason for reason in reasons):
        broken = sum(suite.status is Status.BROKEN for suite in results.suites.values())
        results.limits = replace(results.limits, allowed_broken=broken)


def restore(document: Document) -> Results:
    results, reasons = Results(unlisted=document.get("unlisted") or []), document["reasons"]
    version = SECOND_VERSION if "unlisted" in document else FIRST_VERSION  # unless it says
    set_fields(results, {"version": version, **document, **document.get("selection", {})})
    results.suites = {(each["name"], each["variant"]): _suite(each) for each in document["suites"]}
    _read_reasons(results, reasons)
    judged = verdict.judge(results)
    if judged.total != document["total"] or judged.failed < document["failed"]:
        raise ValueError("its totals do not match its tests")
    lost = [reason for reason in reasons if reason not in judged.reasons]
    if not lost and judged.accepted and document["verdict"] != "accepted":
        lost = ["it was rejected"]
    if not results.interrupted:
        results.stored_reasons = [reason.removesuffix(AS_STORED) + AS_STORED for reason in lost]
    return results


def _suite(fields: Document) -> SuiteResult:
    suite = SuiteResult(fields["name"], fields["variant"], Status(fields["status"]), fields.get("reason", ""))
    suite.log, suite.max_failed, suite.done = fields.get("log"), fields.get("max_failed"), True
    suite.is_partial, suite.unchosen = fields.get("is_partial", False), fields.get("unchosen", 0)
    suite.unnamed = Counter({Outcome(outcome): count for outcome, count in fields.get("unnamed", {}).items()})
    suite.reference = {test: Outcome(outcome) for test, outcome in fields.get("reference", {}).items()}
    for test in fields["tests"]:
        known = {key: value for key, value in test.items() if key in Result._fields}
        known.update(outcome=Outcome(test["outcome"]), cause=_CAUSES.get(test.get("cause")))
        known["evidence"] = _EVIDENCE.get(test.get("evidence"), Evidence.UNTRIED)
        known["by_rule"] = is_by_rule(test.get("message", ""))
        suite.tests[test["id"]] = Result(**{"attempts": 1, **known})
    return suite


def empty_suite(label: str) -> Document:
    name, _, variant = label.partition(" [")
    name, variant = (name, variant[:-1]) if label.endswith("]") and variant else (label, "")
    return {"name": name, "variant": variant or None, "status": "ran", "tests": [], "unnamed": Counter()}


def read_xml(elements: Iterable[tuple[Element, Element]]) -> Results:
    """From each property and test case, with its suite. The properties may be missing."""
    document: Document = {"verdict": "accepted", "reasons": [], "failed": 0, "total": 0}
    suites: dict[Element, Document] = {}
    cases = 0
    for parent, element in elements:
        if parent not in suites:
            suites[parent] = empty_suite(parent.get("name", ""))
        if element.tag == "property":
            target = {junit.RUN: document, junit.SUITE: suites[parent]}[element.attrib["name"]]
            target.update(json.loads(element.attrib["value"]))
        elif (element.get("classname"), element.get("name")) == junit.VERDICT:
            document.update(verdict="rejected", reasons=document["reasons"] or element.findtext("*", "").split("; "))
            del suites[parent]
        else:
            _enter(suites[parent], element)
            check_limit(cases := cases + 1)
    for suite in suites.values():
        suite["tests"] += _unpacked(suite)
        document["total"] += len(suite["tests"]) + sum(suite["unnamed"].values())
        check_limit(document["total"])
    return restore({**document, "suites": suites.values()})


def _unpacked(suite: Document) -> Iterator[Document]:
    """The tests that a large report does not list as test cases."""
    if "packed" in suite:
        text = zlib.decompressobj().decompress(base64.b64decode(suite["packed"]), LARGEST)
        for name, outcome, message in json.loads(text):
            yield {"id": name, "outcome": outcome, "message": message}


def _enter(suite: Document, case: Element) -> None:
    name, detail = case.attrib["name"], case.find("*")
    outcome, message = "passed", ""
    if detail is not None and detail.tag == "system-out":
        outcome, message = "flaky", (detail.text or "").removeprefix(junit.RETRIED)
    elif detail is not None:
        outcome, message = detail.get("type", "skipped"), detail.text or detail.get("message", "")
        outcome, message = (message, "") if message in ("xfailed", outcome) else (outcome, message)
    if status := re.fullmatch("<(declined|broken|excluded)>", name):
        suite.update(status=status[1], reason=message)
    elif unnamed := re.fullmatch(r"<([a-z-]+) test [0-9]+>", name):
        suite["unnamed"][unnamed[1]] += 1
    elif not re.fullmatch(junit.NOT_LISTED.format(".*"), name):
        name = suite.get("ids", {}).get(str(len(suite["tests"])), name)
        seconds = float(case.attrib["time"])
        evidence = suite.get("evidence", {}).get(name)
        suite["tests"].append(
            {"id": name, "outcome": outcome, "message": message, "seconds": seconds, "evidence": evidence}
        )
