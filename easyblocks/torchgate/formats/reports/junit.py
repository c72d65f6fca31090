"""JUnit XML, with the elements and attributes that both Jenkins and GitLab read, and within GitLab's limits."""

from __future__ import annotations

import base64
import json
import zlib
from collections import Counter
from collections.abc import Iterator
from enum import IntEnum
from xml.etree.ElementTree import Element, SubElement, tostring
from xml.sax.saxutils import quoteattr

from torchgate.formats.reports import commands
from torchgate.formats.reports.json_report import some_fields
from torchgate.formats.reports.wording import printable, printable_lines
from torchgate.model import causes, wrong
from torchgate.model.results import Evidence, Outcome, Result, Results, Status, SuiteResult
from torchgate.model.verdict import judge

LARGEST, MOST_CASES = 30_000_000, 500_000  # GitLab's limits for one file: bytes, and test cases
FEW = 2000  # failures
SHORT = 300  # characters of a message
TAGS = {Outcome.FAILED: "failure", Outcome.SKIPPED: "skipped", Outcome.XFAILED: "skipped"}
RUN, SUITE = "torchgate.run", "torchgate.suite"  # properties that the importer needs to read the file back
VERDICT, RETRIED = ("torchgate", "verdict"), "Passed when retried, after "
NOT_LISTED = "<not listed, to keep this file small: {}>"
Entries = list[tuple[str, Result]]


class Detail(IntEnum):
    """Which tests get a test case. Each level gives a smaller file than the one before it."""

    ALL = 0
    FAILURES = 1  # the other tests are compressed into a property, from which torchgate can read them back
    SHORT_FAILURES = 2
    FEW_FAILURES = 3  # the other tests are only counted


def render(results: Results) -> Iterator[str]:
    """With as much detail as fits."""
    for detail in Detail:
        if detail is Detail.ALL and sum(suite.total + 1 for suite in results.suites.values()) >= MOST_CASES:
            continue
        parts, size = [], 0
        for part in _document(results, detail):
            parts.append(part)
            size += len(part.encode())
            if size >= LARGEST and detail is not Detail.FEW_FAILURES:
                break
        if size < LARGEST:
            break
    return iter(parts)


def _document(results: Results, detail: Detail) -> Iterator[str]:
    """A broken suite and a rejection each get a failing entry, since CI viewers show failure in no other way."""
    yield '<?xml version="1.0" encoding="UTF-8"?>\n<testsuites name="torchgate">\n'
    reasons = judge(results).reasons
    run = {
        "reasons": reasons,
        **results.limits.reported(),
        **some_fields(results.origin, "version", "kind", "sandcastle", "facts", "folder"),
        **some_fields(results, "inexact", "missing", "baseline", "sample", "unlisted", "waiting", "smoke"),
        **some_fields(results.origin, "started", "resumed", "node", "build_is_reused"),
        "reused": results.reused,
        "selection": results.selection.reported(),
    }
    if detail is Detail.FEW_FAILURES:
        run["baseline"] = None  # it can name every test
    once: dict[str, object] = {RUN: run}
    tags = {**TAGS, Outcome.NOT_RUN: "skipped"} if results.interrupted else TAGS
    evidence, room = wrong.by_suite(results), FEW
    for suite in sorted(results.suites.values(), key=lambda suite: not evidence[suite.label]):
        listed = [name for name, result in suite.tests.items() if detail is Detail.ALL or result.has_failed]
        if detail is Detail.FEW_FAILURES:
            listed = sorted(listed, key=lambda name: name not in evidence[suite.label])[:room]
            room -= len(listed)
        tests = {name: suite.tests[name] for name in listed}
        properties = {**once, SUITE: _fields(suite, tests, evidence[suite.label], detail)}
        reruns = {name: commands.rerun(results, suite, name) for name in tests}
        reruns["<broken>"] = commands.rerun(results, suite)
        yield from _suite(suite.label, _entries(suite, tests, detail), properties, reruns, evidence[suite.label], tags)
        once = {}
    if reasons:
        yield from _suite(VERDICT[0], [(VERDICT[1], Result(Outcome.ERROR, message="; ".join(reasons)))], once, {}, {})
    yield "</testsuites>\n"


def _fields(
    suite: SuiteResult, listed: dict[str, Result], evidence: dict[str, Evidence], detail: Detail
) -> dict[str, object]:
    """What the test cases do not say."""
    fields = some_fields(suite, "name", "variant", "max_failed")
    fields["ids"] = {number: name for number, name in enumerate(listed) if not name.isprintable()}
    fields["evidence"] = {name: evidence[name] for name in listed if name in evidence}
    if suite.is_partial:
        fields.update(is_partial=True, unchosen=suite.unchosen)
    if detail is Detail.FEW_FAILURES:
        fields["unnamed"] = _not_listed(suite, listed)
    elif detail is not Detail.ALL:
        rest = [(name, result.outcome, result.message) for name, result in suite.tests.items() if name not in listed]
        fields.update(unnamed=suite.unnamed, packed=base64.b64encode(zlib.compress(json.dumps(rest).encode())).decode())
    return fields


def _not_listed(suite: SuiteResult, listed: dict[str, Result]) -> Counter[Outcome]:
    return suite.tally() - Counter(result.outcome for result in listed.values())


def _entries(suite: SuiteResult, listed: dict[str, Result], detail: Detail) -> Entries:
    entries = list(listed.items())
    if detail is Detail.ALL:
        for outcome, count in suite.unnamed.items():
            entries += [(f"<{outcome.value} test {number + 1}>", Result(outcome)) for number in range(count)]
    elif rest := _not_listed(suite, listed):
        name = NOT_LISTED.format(", ".join(f"{count} {outcome.value}" for outcome, count in rest.items()))
        entries.append((name, Result(Outcome.FAILED if any(each.counts for each in rest) else Outcome.PASSED)))
    if suite.status is not Status.RAN:
        outcome = Outcome.ERROR if suite.status is Status.BROKEN else Outcome.SKIPPED
        entries.append((f"<{suite.status.value}>", Result(outcome, message=suite.reason)))
    if detail >= Detail.SHORT_FAILURES:
        return [(name, result._replace(message=_shortened(name, result))) for name, result in entries]
    return entries


def _shortened(name: str, result: Result) -> str:
    return result.message if len(result.message) <= SHORT else causes.summary(name, result)[:SHORT]


def _suite(
    label: str,
    entries: Entries,
    properties: dict[str, object],
    reruns: dict[str, str],
    evidence: dict[str, Evidence],
    tags: dict[Outcome, str] = TAGS,
) -> Iterator[str]:
    counts, label = Counter(_tag(result, tags) for _, result in entries), printable(label)
    seconds = sum(result.seconds for _, result in entries)
    yield (
        f'<testsuite name={quoteattr(label)} tests="{len(entries)}" failures="{counts["failure"]}" '
        f'errors="{counts["error"]}" skipped="{counts["skipped"]}" time="{seconds:.3f}">\n'
    )
    if properties:
        tagged = (f'<property name="{key}" value={quoteattr(json.dumps(value))}/>' for key, value in properties.items())
        yield f"<properties>{''.join(tagged)}</properties>\n"
    for name, result in entries:
        case = _case(label, name, result, _tag(result, tags), reruns.get(name, ""), evidence.get(name))
        yield tostring(case, encoding="unicode") + "\n"
    yield "</testsuite>\n"


def _tag(result: Result, tags: dict[Outcome, str]) -> str:
    return tags.get(result.outcome, "error" if result.outcome.counts else "")


def _case(label: str, name: str, result: Result, tag: str, rerun: str, evidence: Evidence | None) -> Element:
    case = Element("testcase", classname=label, name=printable(name), time=f"{result.seconds:.3f}")
    if tag:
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
