"""Joins the parts of a suite that was split over nodes. Pure."""

from __future__ import annotations

from dataclasses import replace

from torchgate.model.results import EXIT, Results, Status, SuiteResult

WORST_FIRST = (Status.BROKEN, Status.RAN, Status.DECLINED, Status.EXCLUDED, Status.UNLISTED)


def joined(ours: Results, theirs: Results) -> Results:
    """A task's results, with the parts that we have already added to its own."""
    counts = {name: count for name, (_, count) in theirs.selection.parts.items()}
    keys = [key for key in theirs.suites if key[0] in counts and key in ours.suites]
    suites = {key: join(ours.suites[key], theirs.suites[key], counts[key[0]]) for key in keys}
    return replace(theirs, suites={**theirs.suites, **suites})


def join(ours: SuiteResult, part: SuiteResult, count: int) -> SuiteResult:
    """It is done when it is broken, or when all parts are done and their nodes have listed the same tests."""
    if part.status is Status.UNLISTED:
        return ours
    worst = min(ours, part, key=lambda each: WORST_FIRST.index(each.status))
    parts = [*ours.parts, *(part.parts or [part.status.value])] if part.done else ours.parts
    tests = {**ours.tests, **part.tests}
    if EXIT in ours.failures():
        tests[EXIT] = ours.tests[EXIT]
    return replace(
        ours,
        status=worst.status,
        reason=worst.reason,
        log=part.log if part.failed > ours.failed and worst.status is Status.RAN else worst.log,
        tests=tests,
        spans=[*ours.spans, *part.spans],
        reference={**ours.reference, **part.reference},
        parts=parts,
        done=(worst.status is Status.BROKEN and worst.done) or (len(parts) == count and len(set(parts)) == 1),
    )
