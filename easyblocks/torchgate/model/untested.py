"""What a run did not test, and why. Pure."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from torchgate.model.results import Outcome, Results, Sample, Status
from torchgate.model.verdict import some
from torchgate.worker.kernel_faults import KERNELS

LONGEST_REASON = 200


class Untested(NamedTuple):
    number: int
    noun: str  # such as "skipped test"
    reason: str


def reasons(results: Results, most: int) -> list[Untested]:
    """The leading reasons for skipped tests, then for declined suites, and then for excluded ones."""
    suites = results.suites.values()
    skipped = Counter(each.message for s in suites for each in s.tests.values() if each.outcome is Outcome.SKIPPED)
    skipped[""] += sum(suite.unnamed[Outcome.SKIPPED] for suite in suites)
    found = _leading(+skipped, "skipped test", most)
    for status in (Status.DECLINED, Status.EXCLUDED):
        found += _leading(Counter(s.reason for s in suites if s.status is status), f"{status.value} suite", most // 2)
    if results.interrupted and (unrun := results.tally()[Outcome.NOT_RUN]):
        found.append(Untested(unrun, "test", "the run ended before they ran"))
    if unlisted := results.unlisted:
        why = "still to be listed" if results.is_going else "the run ended before their tests were listed"
        found.append(Untested(len(unlisted), "suite", f"{why}: {some(unlisted)}"))
    if unselected := set(results.selection.names) - {suite.name for suite in suites} - set(unlisted):
        found.append(Untested(len(unselected), "suite", "not selected"))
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


def _leading(texts: Counter[str], noun: str, most: int) -> list[Untested]:
    lines: Counter[str] = Counter()
    for text, count in texts.items():
        lines[first_line(text)] += count
    ordered = lines.most_common()
    if len(rest := ordered[most:]) > 1:
        ordered[most:] = [(f"{len(rest)} other reasons", sum(count for _, count in rest))]
    return [Untested(count, noun, line) for line, count in ordered]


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
