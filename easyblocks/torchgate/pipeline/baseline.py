"""Holds a run against an earlier, good one: which tests no longer run, and which failures are new."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from torchgate.config.rules.conditions import release
from torchgate.config.rules.names import Names
from torchgate.config.settings import Settings
from torchgate.model import wrong
from torchgate.model.results import ARGUMENTS, EXIT, Baseline, Outcome, Results, Status, SuiteResult
from torchgate.model.untested import first_line
from torchgate.model.verdict import IDLE, judge, plural
from torchgate.store import any_results
from torchgate.util.errors import UsageError, prefixed
from torchgate.worker.kernel_faults import KERNELS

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
            raise UsageError(f"{path} is not a complete run with test names: {old.interrupted or 'none ran'}")
    return old


def compare(old: Results, new: Results, source: str) -> Baseline:
    found = Baseline(source=source, ran=0, lost=[], regressions={}, doubts=[], lost_suites=[], unchosen=0)
    found["other_libraries"] = wrong.have_other_libraries(old.origin.facts, new.origin.facts)
    never_ran = 0
    variants, lists_alike = new.by_name(), _lists_alike(old, new)
    for key, before in old.suites.items():
        if before.name == KERNELS and len(old.suites) > 1:
            continue  # its tests are torchgate's, and their number would raise the limit on lost ones
        now = new.suites.get(key) or _stand_in(before, variants.get(before.name, []), new)
        if now and now.is_partial:
            found["unchosen"] += min(now.unchosen, sum(test not in now.tests for test in _ran(before)))
        if now is None or (now.status is Status.EXCLUDED and now.name not in new.selection.left_out):
            continue  # a rule or the selection explains it
        if before.name in new.unlisted or (new.is_going and not now.done):
            continue  # the run has not got that far
        ran = _chosen(_ran(before), new.selection.tests)
        if new.origin.kind == "pytorch" and _has_sandcastle(old, before) and not _has_sandcastle(new, now):
            skips = {test for test in ran if _may_have_been_a_skip(now, test)}
            ran = [test for test in ran if test not in skips]
            never_ran += len(skips)
        if now.is_partial:  # a sample answers only for its own tests, and for how many it had to choose from
            chosen = [test for test in ran if test in now.tests]
            ran = [*chosen, *[test for test in ran if test not in now.tests][now.unchosen :]]
        found["ran"] += len(ran)
        lost = defaultdict(list)
        for test, reason in _lost(ran, before, now, lists_alike):
            lost[first_line(reason)].append(test)
        found["lost"] += [{"suite": before.label, "reason": reason, "tests": tests} for reason, tests in lost.items()]
        are_all_lost = sum(map(len, lost.values())) == len(ran)
        if lost and _runs_nothing(now, are_all_lost) and not new.selection.tests:
            found["lost_suites"].append(before.label)
        if failures := [test for test in now.failures() if _passed(before, test)]:
            found["regressions"][now.label] = failures
    found["lost"].sort(key=lambda loss: -len(loss["tests"]))
    found["doubts"] += _doubts(old, new, lists_alike)
    if never_ran:
        found["doubts"].append(
            f"the baseline ran with SANDCASTLE=1, which makes PyTorch report some skipped tests as passed. So "
            f"{plural(never_ran, 'test')} that passed there and are skipped here do not count as lost"
        )
    return found


def _has_sandcastle(results: Results, suite: SuiteResult) -> bool:
    return suite.env["SANDCASTLE"] == "1" if "SANDCASTLE" in suite.env else results.origin.sandcastle


def _may_have_been_a_skip(now: SuiteResult, test: str) -> bool:
    """Under that variable, the skips of distributed tests pass. From 2.12 so do those of tests for another device."""
    result = now.tests.get(test)
    if result is None or result.outcome is not Outcome.SKIPPED:
        return False
    return "distributed" in now.name or result.message.startswith("Only runs on")


def _runs_nothing(suite: SuiteResult, are_all_lost: bool) -> bool:
    """A sample cannot tell, unless it has all the suite's tests."""
    outcomes = {result.outcome for test, result in suite.tests.items() if test != EXIT} | set(+suite.unnamed)
    idle = {Outcome.SKIPPED, Outcome.XFAILED} if are_all_lost else {Outcome.SKIPPED}
    return suite.status is not Status.RAN or (outcomes <= idle and not suite.unchosen)


def _doubts(old: Results, new: Results, lists_alike: bool) -> Iterator[str]:
    if not judge(old).accepted:
        yield "the baseline itself was rejected"
    if old.sample and old.sample["tests"] < old.sample["of"]:
        yield f"the baseline is a sample of {plural(old.sample['tests'], 'test')}, so only those can count as lost"
    if not lists_alike:
        yield "the baseline has another release or other arguments, so tests that no longer exist do not count as lost"
    known = {key: set(_ran(suite)) for key, suite in old.suites.items() if key in new.suites and new.suites[key].failed}
    theirs = {key: suite for key, suite in new.suites.items() if suite.name != KERNELS}
    unknown = sum(test not in known.get(key, ()) for key, suite in theirs.items() for test in suite.failures())
    if unknown:
        yield f"the baseline did not run {plural(unknown, 'failing test')}, which cannot count as a regression"


def _lists_alike(old: Results, new: Results) -> bool:
    """Whether the same tests were to be expected. If not, one that is gone may just have been removed."""
    releases = [release(each.origin.facts.get("pytorch") or "") for each in (old, new)]
    digests = [
        [each.fingerprint.environment.get(name) for name in (ARGUMENTS, "PYTEST_ADDOPTS")] for each in (old, new)
    ]
    same_filter = new.selection.filter in ("", old.selection.filter) or (any(digests[0]) and digests[0] == digests[1])
    return releases[0] == releases[1] and bool(releases[0] or new.selection.names) and same_filter


def _stand_in(before: SuiteResult, variants: list[SuiteResult], new: Results) -> SuiteResult | None:
    """For a suite or variant that the new run has no entry for. None if it was not selected."""
    if variants and all(each.status is not Status.RAN for each in variants):
        return variants[0]
    if any(each.is_partial and each.status is Status.EXCLUDED for each in variants):
        return None  # the budget ended before its handler did
    is_gone = variants or (new.selection.names and before.name not in new.selection.names)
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
        if not result or result.by_rule:
            continue
        if result.outcome is Outcome.SKIPPED:
            yield test, result.message
        elif result.outcome is Outcome.XFAILED and lists_alike and _passed(before, test):
            yield test, "It is now expected to fail."
    # Each test that is new and runs may be one that was renamed, as when a parameter prints otherwise.
    renamed = sum(test not in before.tests for test in _ran(now))
    gone = [test for test in ran if test not in now.tests] if lists_alike else []
    yield from ((test, GONE) for test in gone[renamed:])


def _passed(before: SuiteResult, test: str) -> bool:
    if test == EXIT:
        return before.status is Status.RAN and EXIT not in before.tests
    return test in before.tests and before.tests[test].outcome in (Outcome.PASSED, Outcome.FLAKY)
