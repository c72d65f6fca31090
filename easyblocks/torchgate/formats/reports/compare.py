"""What changed between two runs."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace

from torchgate.formats.reports import differences, text, wording
from torchgate.model import causes, smoke
from torchgate.model.results import EXIT, Outcome, Result, Results, Status, SuiteResult
from torchgate.model.verdict import judge

NEW, BROKEN, FIXED, PERSISTENT, SKIPPED, VANISHED, BEGAN, UNNAMED, UNCHOSEN = KINDS = (
    "New failures",
    "Newly broken suites",
    "Fixed",
    "Persistent failures",
    "Became skipped",
    "Vanished",
    "Began to run",
    "Failures that a log does not name",
    "Left out by a budget",
)
_SMOKE_CHANGES = {smoke.FAILED: NEW, smoke.SKIPPED: SKIPPED}
OTHERS = "<others>"  # the suite of all the tests that a summary only counts
MOST_NAMED = 20  # of one suite's tests that began or ceased to run; a failure always is
Changes = dict[str, list[tuple[int, str]]]  # for each kind, lines and the number of tests in each


def changes(old: Results, new: Results) -> Changes:
    found: Changes = defaultdict(list)
    for key in sorted(old.suites.keys() | new.suites.keys(), key=str):
        for kind, count, line in _suite_changes(_suite(old, key), _suite(new, key)):
            found[kind].append((count, line))
    before = {check["name"]: check["state"] for check in old.smoke}
    for check in new.smoke:
        then, now = before.get(check["name"], "did not run there"), check["state"]
        if smoke.FAILED in (then, now):
            kind = PERSISTENT if then == now else _SMOKE_CHANGES.get(now, FIXED)
            found[kind].append((1, f"smoke check {check['name']}: {then} -> {now}: {check['detail']}"))
    return dict(found)


def _suite(results: Results, key: tuple[str, str | None]) -> SuiteResult:
    suite = results.suites.get(key, SuiteResult(*key, status=Status.EXCLUDED))
    # A summary only counts most tests, so an unnamed one may have run, unless it is of a sample.
    if (OTHERS, None) in results.suites and not any(suite.unchosen for suite in results.suites.values()):
        return replace(suite, unnamed=suite.unnamed + Counter([Outcome.PASSED, Outcome.SKIPPED]))
    return suite


def is_worse(found: Changes) -> bool:
    return NEW in found or BROKEN in found


def render(old: Results, new: Results, found: Changes) -> Iterator[str]:
    lines = []
    for title, results in (("Old", old), ("New", new)):
        verdict, machine = judge(results), wording.machine(results)
        lines.append(f"{title}: {verdict.word}, {wording.counts(results, verdict)}" + (machine and f"; {machine}"))
    lines += _differences(old, new)
    totals = {kind: sum(count for count, _ in found.get(kind, [])) for kind in KINDS}
    for kind in filter(totals.get, KINDS):
        lines += text.section(f"{kind} ({totals[kind]})", [line for _, line in found[kind]], len(found[kind]))
    lines += ["", "torchgate: " + ", ".join(f"{kind.lower()}: {totals[kind]}" for kind in KINDS[:-2])]
    return (wording.printable(line) + "\n" for line in lines)


def _differences(old: Results, new: Results) -> Iterator[str]:
    found = differences.find([old, new])
    for topic in differences.TOPICS:
        lines = [f"{each.name}: {' -> '.join(each.values)}" for each in found if each.topic == topic]
        yield from text.section(f"{topic}, from old to new", lines, len(lines))
    if not found:
        yield from ("", "No recorded difference in machine, build, packages, rules or selection.")
    for title, results in (("old", old), ("new", new)):
        if lacking := differences.unrecorded(results):
            yield f"The {title} results do not record: {lacking}"


def _suite_changes(old: SuiteResult, new: SuiteResult) -> Iterator[tuple[str, int, str]]:
    if new.status is Status.BROKEN and old.status is not Status.BROKEN:
        yield BROKEN, 1, f"{new.label}: {wording.why_broken(new)}"
    gone: list[str] = []
    began: list[str] = []
    for test in {**old.tests, **new.tests}:
        before, after = _result(old, test), _result(new, test)
        if after is None and before and not before.outcome.counts:
            if test != EXIT:
                gone.append(test)
        elif _began(before, after) and test != EXIT:
            if before or not old.unchosen:
                began.append(test)
        elif kind := _change(before, after):
            shown = after if after and after.message else before
            yield kind, 1, f"{new.label} {test}: {_word(before)} -> {_word(after)}{_headline(shown)}"
    for kind, tests, other in ((VANISHED, [] if new.unchosen else gone, new), (BEGAN, began, old)):
        if tests[1:] and other.status is Status.EXCLUDED:
            yield kind, len(tests), f"{new.label}: {len(tests)} tests; one run leaves this suite out"
            continue
        for test in tests[:MOST_NAMED]:
            yield kind, 1, f"{new.label} {test}: {_word(_result(old, test))} -> {_word(_result(new, test))}"
        if rest := tests[MOST_NAMED:]:
            yield kind, len(rest), f"{new.label}: {len(rest)} more"
    for title, suite in (("old", old), ("new", new)):
        if count := suite.unchosen:
            yield UNCHOSEN, count, f"{new.label}: {count} did not run in the {title} run"
    if old.unnamed_failures or new.unnamed_failures:
        yield UNNAMED, max(old.unnamed_failures, new.unnamed_failures), f"{new.label}: {old.failed} -> {new.failed}"
        if (more := min(new.failed - old.failed, new.unnamed_failures)) > 0:
            yield NEW, more, f"{new.label}: {more} without a name"


def _result(suite: SuiteResult, test: str) -> Result | None:
    """Where a log names its failures and only counts the rest, a test that it does not name has not failed."""
    if test in suite.tests or not suite.unnamed or suite.unchosen:
        return suite.tests.get(test)
    if suite.unnamed_failures or suite.status is Status.BROKEN:
        return _UNKNOWN
    return _PASSED_OR_SKIPPED if suite.unnamed[Outcome.SKIPPED] else Result(Outcome.PASSED)


_UNKNOWN, _PASSED_OR_SKIPPED = Result(Outcome.NOT_RUN), Result(Outcome.PASSED)


def _began(before: Result | None, after: Result | None) -> bool:
    """Whether it now runs without failing, and did not run before."""
    if after is None or after is _PASSED_OR_SKIPPED or after.outcome.counts or after.outcome is Outcome.SKIPPED:
        return False
    return before is None or before.outcome is Outcome.SKIPPED


def _change(before: Result | None, after: Result | None) -> str | None:
    if before is _UNKNOWN or after is _UNKNOWN:
        return None
    if after is None:
        return VANISHED
    failed = before is not None and before.outcome.counts
    if after.outcome.counts:
        return PERSISTENT if failed else NEW
    if after.outcome is Outcome.SKIPPED:
        ran_before = before and before is not _PASSED_OR_SKIPPED and before.outcome is not Outcome.SKIPPED
        return SKIPPED if ran_before else None
    return FIXED if failed else None


def _word(result: Result | None) -> str:
    return result.outcome.value if result else "did not run there"


def _headline(result: Result | None) -> str:
    return f": {causes.headline(result.message)[:160]}" if result and result.message else ""
