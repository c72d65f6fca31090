"""Runs the start of every suite's sample, and tries what fails under run_test.py too.

Usage: python -m benchmarks.survey RELEASE OUT [leading] [distributed] [others] [compare]
It takes two hours of a core. Started again, it goes on with the suites that have not ended in OUT.
"""

import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path
from unittest import mock

from torchgate.kinds.topics import Topic
from torchgate.model.results import EXIT, Status
from torchgate.pipeline import budget
from torchgate.pipeline.sample import Sample
from torchgate.runner.model import Choice
from torchgate.store import folder
from torchgate.store.timings import NOT_TIMED

from benchmarks.peers import Release

PARTS = ["leading", "distributed", "others"]
MOST_COMPARED = 3  # failures of a suite


def part_of(suite, plan):
    return "leading" if suite.name in plan.topics else "distributed" if "distributed" in suite.name else "others"


def run(release, out, part):
    """Each suite gets a second after its listing, and a leading one more than a budget of 5 minutes gives it."""
    ended = {suite.name for suite in surveyed(out)}
    results = out / f"{part}-{len(list(out.glob(f'{part}*')))}"

    def share(plan, suites, _):
        chosen = [suite for suite in suites if part_of(suite, plan) == part and suite.name not in ended]
        return [replace(each, seconds=0.9 + 0.1 * plan.topics.get(each.name, Topic()).weight) for each in chosen]

    def choose(_, suite, candidates):
        """All tests but the worst, so that the runner may stop within a group."""
        sample = Sample(NOT_TIMED, 0, 0, ())
        sample.choose(candidates)
        tests = list(sample.traits)
        return Choice(candidates.tests if suite.in_order else tests[:-1] or tests, suite.seconds)

    with mock.patch.object(budget, "share", share), mock.patch.object(budget.Budget, "_choose", choose):
        release.torchgate_here(results, "--budget=24h", "--test-timeout=4m", "--retries=1")
    if why := folder.load(results).interrupted:
        sys.exit(why)


def surveyed(out):
    suites = (variants for path in sorted(out.glob("*/")) for variants in folder.load(path).by_name().values())
    ended = (suite for variants in suites if all(each.done for each in variants) for suite in variants)
    return [suite for suite in ended if suite.status is not Status.EXCLUDED]


def compare(release, out):
    suites = surveyed(out)
    print(f"{len({suite.name for suite in suites})} suites: {Counter(suite.status.value for suite in suites)}")
    print(sum((Counter({key.value: count for key, count in suite.tally().items()}) for suite in suites), Counter()))
    for suite in (suite for suite in suites if suite.failed or suite.status is Status.BROKEN):
        tests = [test for test in suite.failures() if test != EXIT][:MOST_COMPARED]
        theirs = release.run_test([suite.name], *(["-k", " or ".join(map(_method, tests))] if tests else []))
        outcomes = [theirs.outcomes.get((suite.name, test), "no result") for test in tests]
        what = f"{suite.failed} failed" if suite.failed else "broken"
        print(f"{suite.label}: {what}; run_test.py exits with {theirs.code}: {', '.join(outcomes)}", flush=True)


def _method(test):
    return test.partition("[")[0].rpartition(".")[2]


if __name__ == "__main__":
    release, out = Release(Path(sys.argv[1]).absolute()), Path(sys.argv[2]).absolute()
    for step in sys.argv[3:] or [*PARTS, "compare"]:
        compare(release, out) if step == "compare" else run(release, out, step)
