"""JUnit XML, with the elements and attributes that both Jenkins and GitLab read."""

from __future__ import annotations

from collections.abc import Iterator
from xml.etree.ElementTree import Element, SubElement, tostring

from torchgate import causes
from torchgate.reports.wording import printable, printable_lines
from torchgate.results import Outcome, Result, Results, Status, SuiteResult
from torchgate.verdict import judge

TAGS = {Outcome.FAILED: "failure", Outcome.SKIPPED: "skipped", Outcome.XFAILED: "skipped"}


def render(results: Results) -> Iterator[str]:
    """A broken suite and a rejection each get a failing entry, since these viewers know no other way to be red."""
    yield '<?xml version="1.0" encoding="UTF-8"?>\n<testsuites name="torchgate">\n'
    for suite in results.suites.values():
        yield _suite(suite.label, list(_entries(suite)))
    if reasons := judge(results).reasons:
        yield _suite("torchgate", [("verdict", Result(Outcome.ERROR, message="; ".join(reasons)))])
    yield "</testsuites>\n"


def _entries(suite: SuiteResult) -> Iterator[tuple[str, Result]]:
    yield from suite.tests.items()
    for outcome, count in suite.unnamed.items():
        yield from ((f"<{outcome.value} test {number + 1}>", Result(outcome)) for number in range(count))
    if suite.status is not Status.RAN:
        outcome = Outcome.ERROR if suite.status is Status.BROKEN else Outcome.SKIPPED
        yield f"<{suite.status.value}>", Result(outcome, message=suite.reason)


def _suite(label: str, entries: list[tuple[str, Result]]) -> str:
    suite = Element("testsuite", name=printable(label), tests=str(len(entries)))
    for name, result in entries:
        case = SubElement(suite, "testcase", classname=printable(label), name=printable(name))
        case.set("time", f"{result.seconds:.3f}")
        if tag := TAGS.get(result.outcome, "error" if result.outcome.counts else None):
            detail = SubElement(case, tag, message=printable(causes.gist(result.message)) or result.outcome.value)
            if result.outcome.counts:
                detail.set("type", result.outcome.value)
                detail.text = printable_lines(result.message)
        elif result.outcome is Outcome.FLAKY:
            SubElement(case, "system-out").text = f"Passed when retried, after {printable_lines(result.message)}"
    for attribute, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(attribute, str(len(suite.findall(f"testcase/{tag}"))))
    suite.set("time", f"{sum(result.seconds for _, result in entries):.3f}")
    return tostring(suite, encoding="unicode") + "\n"
