"""Runs the start of every suite's sample, and tries what fails under run_test.py too.

Usage: python -m benchmarks.survey RELEASE OUT [leading] [distributed] [others] [compare]
It takes two hours of a core. Started again, it goes on with the suites that have not ended in OUT.
"""

import os
import sys
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path
from unittest import mock

from torchgate import cli
from torchgate.model import coverage
from torchgate.model.results import EXIT, Status
from torchgate.pipeline import budget
from torchgate.runner.sample import Sample
from torchgate.store import folder
from torchgate.store.timings import NOT_TIMED

from benchmarks.peers import RUN_ALL, Release

PARTS = ["leading", "distributed", "others"]
MOST_COMPARED = 3  # failures of a suite


def part_of(suite):
    return "leading" if suite.topic else "distributed" if "distributed" in suite.name else "others"


def run(release, out, part):
    """Each suite gets a second after its listing, and a leading one more than a budget of 5 minutes gives it."""
    ended = {suite.name for suite in surveyed(out)}
    results = out / f"{part}-{len(list(out.glob(f'{part}*')))}"

    def share(suites, *_):
        chosen = (suite for suite in suites if part_of(suite) == part and suite.name not in ended)
        return [replace(each, seconds=1 + 0.1 * (each.weight - 1), timing=NOT_TIMED) for each in chosen]

    def admits(sample, test):
        """The first test goes alone, since a worker is handed several at once."""
        first, result = next(iter(sample._record.tests.items()))
        if not result.attempts:
            return test == first
        return sample.time.spent < sample.listing_seconds + sample.quota

    with (
        tempfile.TemporaryDirectory() as scratch,
        mock.patch.dict(os.environ, release.env, XDG_CACHE_HOME=scratch),
        mock.patch.object(budget, "share", share),
        mock.patch.multiple(Sample, admits=admits, rest=lambda _: []),
        mock.patch.object(coverage, "relatives", lambda *_: []),
    ):
        (rules := Path(scratch, "all.toml")).write_text(RUN_ALL)
        options = ["--out", results, "--rules", rules, "--budget=24h", "--test-timeout=4m", "--retries=1"]
        cli.main(list(map(str, release.command("run", *options)[3:])))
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
