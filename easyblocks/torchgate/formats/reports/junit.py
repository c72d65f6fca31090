"""JUnit XML, with the elements and attributes that both Jenkins and GitLab read."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator
from xml.etree.ElementTree import Element, SubElement, tostring
from xml.sax.saxutils import quoteattr

from torchgate.formats.reports import commands
from torchgate.formats.reports.json_report import some_fields
from torchgate.formats.reports.wording import printable, printable_lines
from torchgate.model import causes, wrong
from torchgate.model.results import Evidence, Outcome, Result, Results, Status, SuiteResult
from torchgate.model.verdict import judge

TAGS = {Outcome.FAILED: "failure", Outcome.SKIPPED: "skipped", Outcome.XFAILED: "skipped"}
RUN, SUITE = "torchgate.run", "torchgate.suite"  # properties that the importer needs to read the file back
VERDICT, RETRIED = ("torchgate", "verdict"), "Passed when retried, after "


def render(results: Results) -> Iterator[str]:
    """A broken suite and a rejection each get a failing entry, since CI viewers show failure in no other way."""
    yield '<?xml version="1.0" encoding="UTF-8"?>\n<testsuites name="torchgate">\n'
    reasons = judge(results).reasons
    once: dict[str, object] = {
        RUN: {
            "reasons": reasons,
            **results.limits.reported(),
            **some_fields(results.origin, "version", "kind", "sandcastle", "facts", "folder"),
            **some_fields(results, "inexact", "missing", "baseline", "sample", "unlisted", "waiting", "smoke"),
            **some_fields(results.origin, "started", "resumed", "node", "build_is_reused"),
            "reused": results.reused,
            "selection": results.selection.reported(),
        }
    }
    evidence = wrong.by_suite(results)
    for suite in sorted(results.suites.values(), key=lambda suite: not evidence[suite.label]):
        ids = {number: name for number, name in enumerate(suite.tests) if not name.isprintable()}
        fields: dict[str, object] = {"name": suite.name, "variant": suite.variant, "max_failed": suite.max_failed}
        fields.update(ids=ids, evidence=evidence[suite.label])
        fields.update({"is_partial": True, "unchosen": suite.unchosen} if suite.is_partial else {})
        reruns = {name: commands.rerun(results, suite, name) for name in suite.tests if results.origin.folder}
        reruns["<broken>"] = commands.rerun(results, suite)
        yield from _suite(suite.label, list(_entries(suite)), {**once, SUITE: fields}, reruns, evidence[suite.label])
        once = {}
    if reasons:
        yield from _suite(VERDICT[0], [(VERDICT[1], Result(Outcome.ERROR, message="; ".join(reasons)))], once, {}, {})
    yield "</testsuites>\n"


def _entries(suite: SuiteResult) -> Iterator[tuple[str, Result]]:
    yield from suite.tests.items()
    for outcome, count in suite.unnamed.items():
        yield from ((f"<{outcome.value} test {number + 1}>", Result(outcome)) for number in range(count))
    if suite.status is not Status.RAN:
        outcome = Outcome.ERROR if suite.status is Status.BROKEN else Outcome.SKIPPED
        yield f"<{suite.status.value}>", Result(outcome, message=suite.reason)


def _suite(
    label: str,
    entries: list[tuple[str, Result]],
    properties: dict[str, object],
    reruns: dict[str, str],
    evidence: dict[str, Evidence],
) -> Iterator[str]:
    tags, label = Counter(_tag(result) for _, result in entries), printable(label)
    seconds = sum(result.seconds for _, result in entries)
    yield (
        f'<testsuite name={quoteattr(label)} tests="{len(entries)}" failures="{tags["failure"]}" '
        f'errors="{tags["error"]}" skipped="{tags["skipped"]}" time="{seconds:.3f}">\n'
    )
    if properties:
        tagged = (f'<property name="{key}" value={quoteattr(json.dumps(value))}/>' for key, value in properties.items())
        yield f"<properties>{''.join(tagged)}</properties>\n"
    for name, result in entries:
        case = _case(label, name, result, reruns.get(name, ""), evidence.get(name))
        yield tostring(case, encoding="unicode") + "\n"
    yield "</testsuite>\n"


def _tag(result: Result) -> str:
    return TAGS.get(result.outcome, "error" if result.outcome.counts else "")


def _case(label: str, name: str, result: Result, rerun: str, evidence: Evidence | None) -> Element:
    case = Element("testcase", classname=label, name=printable(name), time=f"{result.seconds:.3f}")
    if tag := _tag(result):
        message = printable(causes.summary(name, result)) or result.outcome.value
        detail = SubElement(case, tag, message=f"{message}; {wrong.describe(evidence)}" if evidence else message)
        detail.set("type", result.outcome.value)
        if result.outcome.counts:
            detail.text = printable_lines(result.message)
    elif result.outcome is Outcome.FLAKY:
        SubElement(case, "system-out").text = RETRIED + printable_lines(result.message)
    if rerun:
        SubElement(case, "system-err").text = f"To repeat it: {printable(rerun)}"
    return case
