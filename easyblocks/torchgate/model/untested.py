"""What a run did not test, and why. Pure."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from torchgate.model.results import Outcome, Results, Sample, Status
from torchgate.model.verdict import some
from torchgate.worker.kernel_faults import KERNELS

LONGEST_REASON = 200
Name = tuple[str, str]  # a suite's label, and a test's id; the id is empty for the suite itself


class Untested(NamedTuple):
    number: int
    noun: str  # such as "skipped test"
    reason: str
    names: Sequence[Name] = ()  # of all that it counts, or empty if the input does not name them


def reasons(results: Results, most: int) -> list[Untested]:
    """The leading reasons for skipped tests, then for declined suites, and then for excluded ones."""
    suites = results.suites.values()
    skipped = [
        (result.message, (suite.label, test))
        for suite in suites
        for test, result in suite.tests.items()
        if result.outcome is Outcome.SKIPPED
    ]
    found = _leading(skipped, "skipped test", most)
    if unnamed := sum(suite.unnamed[Outcome.SKIPPED] for suite in suites):
        found.append(Untested(unnamed, "skipped test", "the input does not name them"))
    for status in (Status.DECLINED, Status.EXCLUDED):
        idle = [(suite.reason, (suite.label, "")) for suite in suites if suite.status is status]
        found += _leading(idle, f"{status.value} suite", most // 2)
    if results.interrupted and (unrun := results.tally()[Outcome.NOT_RUN]):
        names = [(s.label, test) for s in suites for test, its in s.tests.items() if its.outcome is Outcome.NOT_RUN]
        found.append(Untested(unrun, "test", "the run ended before they ran", names if len(names) == unrun else ()))
    if unlisted := results.unlisted:
        why = "still to be listed" if results.is_going else "the run ended before their tests were listed"
        found.append(Untested(len(unlisted), "suite", f"{why}: {some(unlisted)}", [(name, "") for name in unlisted]))
    if unselected := sorted(set(results.selection.names) - {suite.name for suite in suites} - set(unlisted)):
        found.append(Untested(len(unselected), "suite", "not selected", [(name, "") for name in unselected]))
    return found


def chosen_suites(results: Results) -> set[str]:
    """The project's own suites that were to run, also those that the run has not reached."""
    names = {suite.name for suite in results.suites.values() if suite.status is not Status.EXCLUDED}
    return names.union(results.unlisted) - {KERNELS}


def share(results: Results) -> float | None:
    """The part of the project's own tests that has a result here. None if their number is not known."""
    selection = results.selection
    if selection.other_tests is None or any(selection.tests) or selection.filter or results.unlisted:
        return None
    suites = [suite for suite in results.suites.values() if suite.name != KERNELS]
    everything = selection.other_tests + results.waiting + sum(suite.total + suite.unchosen for suite in suites)
    with_result = sum(suite.total - suite.tally()[Outcome.NOT_RUN] for suite in suites)
    return with_result / everything if everything else None


def first_line(text: str) -> str:
    return text.strip().partition("\n")[0][:LONGEST_REASON] or "no reason is given"


def _leading(explained: list[tuple[str, Name]], noun: str, most: int) -> list[Untested]:
    by_line = defaultdict(list)
    for text, name in explained:
        by_line[first_line(text)].append(name)
    ordered = sorted(by_line.items(), key=lambda item: -len(item[1]))
    if len(rest := ordered[most:]) > 1:
        ordered[most:] = [(f"{len(rest)} other reasons", [name for _, names in rest for name in names])]
    return [Untested(len(names), noun, line, names) for line, names in ordered]


def of_sample(results: Results, budget: float, seed: int) -> Sample:
    """What a budget's sample is a sample of."""
    suites = [suite for suite in results.suites.values() if suite.status is not Status.EXCLUDED or suite.is_partial]
    topics: Counter[str] = Counter()
    for suite in (suite for suite in suites if suite.topic):
        tally = suite.tally()
        topics[suite.topic] += suite.total - tally[Outcome.SKIPPED] - tally[Outcome.NOT_RUN]
    tests = sum(suite.total for suite in suites)
    return Sample(
        tests=tests,
        of=tests + sum(suite.unchosen for suite in suites),
        suites=len({suite.name for suite in suites if suite.status is not Status.EXCLUDED}),
        of_suites=len({suite.name for suite in suites}),
        budget=budget,
        seed=seed,
        topics=dict(topics.most_common()),
        cut_off={f"{suite.label} {test}": seconds for suite in suites for test, seconds in suite.cut_off.items()},
    )
