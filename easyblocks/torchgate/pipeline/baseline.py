"""Holds a run against an earlier, good one: which tests no longer run, and which failures are new."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from torchgate.config.rules.conditions import release
from torchgate.config.rules.names import Names
from torchgate.config.rules.policy import BY_RULE
from torchgate.config.settings import Settings
from torchgate.model.results import ARGUMENTS, EXIT, Baseline, Outcome, Results, Status, SuiteResult
from torchgate.model.untested import first_line
from torchgate.store import any_results
from torchgate.util.errors import UsageError, prefixed

IDLE = (Outcome.SKIPPED, Outcome.NOT_RUN)
GONE = "It is no longer listed."


def load(settings: Settings) -> Results | None:
    """Also checks that the limits have something to go by."""
    if settings.baseline is None:
        if settings.max_lost is not None:
            raise UsageError("max_lost needs a baseline")
        if settings.max_regressions is not None and not settings.reference:
            raise UsageError("max_regressions needs a baseline or a reference")
        return None
    return read(settings.baseline)


def read(path: str) -> Results:
    with prefixed("baseline"):
        old = any_results.load(Path(path))
        if old.interrupted or not any(_ran(suite) for suite in old.suites.values()):
            raise UsageError(f"{path} is not a whole run that names its tests: {old.interrupted or 'none ran'}")
    return old


def compare(old: Results, new: Results, source: str) -> Baseline:
    found = Baseline(source=source, ran=0, lost=[], regressions={})
    variants, lists_alike = new.by_name(), _lists_alike(old, new)
    for key, before in old.suites.items():
        now = new.suites.get(key) or _stand_in(before, variants.get(before.name, []), new)
        if now is None or (now.status is Status.EXCLUDED and now.name not in new.left_out):
            continue  # a rule or the selection explains it
        ran = _chosen(_ran(before), new.tests)
        found["ran"] += len(ran)
        lost = defaultdict(list)
        for test, reason in _lost(ran, before, now, lists_alike):
            lost[first_line(reason)].append(test)
        found["lost"] += [{"suite": before.label, "reason": reason, "tests": tests} for reason, tests in lost.items()]
        if failures := [test for test in now.failures() if _passed(before, test)]:
            found["regressions"][now.label] = failures
    found["lost"].sort(key=lambda loss: -len(loss["tests"]))
    return found


def _lists_alike(old: Results, new: Results) -> bool:
    """Whether the same tests were to be expected. If not, one that is gone may just have been removed."""
    releases = [release(each.facts.get("pytorch") or "") for each in (old, new)]
    arguments = {each.environment[ARGUMENTS] for each in (old, new) if ARGUMENTS in each.environment}
    return releases[0] == releases[1] and (bool(releases[0]) or new.kind != "pytorch") and len(arguments) < 2


def _stand_in(before: SuiteResult, variants: list[SuiteResult], new: Results) -> SuiteResult | None:
    """For a suite or variant that the new run has no entry for. None if it was not selected."""
    if variants and all(each.status is not Status.RAN for each in variants):
        return variants[0]
    is_gone = variants or (new.names and before.name not in new.names)
    return SuiteResult(before.name, before.variant, Status.RAN) if is_gone else None


def _ran(suite: SuiteResult) -> list[str]:
    return [test for test, result in suite.tests.items() if result.outcome not in IDLE and test != EXIT]


def _chosen(tests: list[str], globs: list[str]) -> list[str]:
    names = Names(tests if globs else ())
    return sorted({test for glob in globs for test in names.select(glob)}) if globs else tests


def _lost(ran: list[str], before: SuiteResult, now: SuiteResult, lists_alike: bool) -> Iterator[tuple[str, str]]:
    if now.status is not Status.RAN:
        yield from ((test, now.reason) for test in ran)
        return
    for test in ran:
        result = now.tests.get(test)
        if result and result.outcome is Outcome.SKIPPED and not result.message.startswith(BY_RULE["skip"]):
            yield test, result.message
    # Each test that is new and runs may be one that was renamed, as when a parameter prints otherwise.
    renamed = sum(test not in before.tests for test in _ran(now))
    gone = [test for test in ran if test not in now.tests] if lists_alike else []
    yield from ((test, GONE) for test in gone[renamed:])


def _passed(before: SuiteResult, test: str) -> bool:
    if test == EXIT:
        return before.status is Status.RAN and EXIT not in before.tests
    return test in before.tests and before.tests[test].outcome is Outcome.PASSED
