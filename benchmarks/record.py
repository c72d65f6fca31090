"""Makes the shipped timings and durations.csv.

Usage: python -m benchmarks.record SURVEY_OF_2.6.0 SURVEY...
       python -m benchmarks.record --even RESULTS...
The later surveys add the suites that 2.6.0 lacks, and the tests that are slow in their builds. With --even, the results
are of whole suites or even samples of 2.6.0, as from long_run.py and dearest.py. A suite that is not given keeps its
row and its timing, and a test that is known to be slow stays so.
"""

import csv
import json
import math
import sys
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path
from statistics import fmean, pstdev
from typing import NamedTuple

from torchgate.kinds.pytorch import PyTorch
from torchgate.model.results import EXIT, Status
from torchgate.store import folder, timings
from torchgate.worker.kernel_faults import KERNELS

from benchmarks.survey import surveyed

DURATIONS = Path(__file__).with_name("durations.csv")
HEAD = """\
# PyTorch 2.6.0, in seconds. Listings and counts of tests are measured. The tests' time is measured on the whole suite,
# or is scaled up from an even sample, or is a figure of PyTorch's own CI, or is scaled up from a survey's few sampled
# tests. A survey keeps the CI's rows, and replaces the first two kinds only if it ran the whole suite. The CI's
# figures are from .additional_ci_files/test-times.json of pytorch/pytorch at commit 1f8eb33, job cuda12.1-sm86.
"""
LEFT_OUT = "left-out.json"  # in the results of dearest.py
COLUMNS = ["suite", "listing", "tests", "seconds", "longest", "origin"]
LEAST_BUSY = 0.25  # a test that waits takes as long on an idle machine


def unloaded(suite):
    """With the times of an idle machine, going by the part of their time in which its processes had a core."""
    spans = sorted(suite.spans)[1:] or suite.spans
    busy = min(1, max(LEAST_BUSY, sum(span.cpu for span in spans) / (sum(span.seconds for span in spans) or 1)))
    tests = {name: its._replace(seconds=its.seconds * busy) for name, its in suite.tests.items() if name != EXIT}
    return replace(suite, tests=tests, spans=[span._replace(seconds=span.seconds * busy) for span in suite.spans])


def scaled_up(variants):
    """What the first test takes beyond the others is a part of the start, as when it loads a compiler."""
    variants, warm_up = list(map(unloaded, variants)), 0
    for tests in (each.tests for each in variants if len(each.tests) > 1):
        first, *others = tests
        usual = min(tests[first].seconds, fmean(tests[name].seconds for name in others) or tests[first].seconds)
        warm_up, tests[first] = warm_up + tests[first].seconds - usual, tests[first]._replace(seconds=usual)
    timing, times = timings.measure(variants), sorted(its.seconds for each in variants for its in each.tests.values())
    listing = round(timing.listing + warm_up, 1)
    unseen = (timing.tests - len(times)) * fmean(times[:-1] or times or [0])  # one long test would swamp a small sample
    row = {"listing": listing, "tests": timing.tests, "seconds": round(sum(times) + unseen, 1)}
    row.update(longest=round(max(times, default=0), 1), origin="sampled" if len(times) < timing.tests else "measured")
    return timing._replace(listing=listing), row


class Estimate(NamedTuple):
    tests: int
    sample: int
    seconds: float  # of all tests
    error: float  # one standard error, as if the sample were random
    from_ci: float  # the seconds of the slow tests that were left out
    longest: float


def estimates(results):
    """For each suite that ran whole or as an even sample on an idle machine: its name, timing and estimate."""
    left_out = json.loads((results / LEFT_OUT).read_text()) if (results / LEFT_OUT).exists() else {}
    for name, variants in folder.load(results).by_name().items():
        times = [result.seconds for each in variants for test, result in each.tests.items() if test != EXIT]
        if name == KERNELS or not times or not all(each.done for each in variants):
            continue
        timing, slow = timings.measure(variants), left_out.get(name, [])
        unseen = timing.tests - len(slow) - len(times)
        seconds = sum(times) + unseen * fmean(times) + sum(slow)
        error = pstdev(times) * math.sqrt(unseen * (unseen + len(times)) / len(times))
        figures = (round(figure, 1) for figure in (seconds, error, sum(slow), max(times + slow)))
        yield name, timing, Estimate(timing.tests, len(times), *figures)


def read(survey):
    variants = defaultdict(list)
    for suite in surveyed(survey):
        if suite.spans and suite.status is not Status.BROKEN:
            variants[suite.name].append(suite)
    return {name: scaled_up(each) for name, each in variants.items()}


def read_rows():
    with DURATIONS.open() as file:
        return {row.pop("suite"): row for row in csv.DictReader(line for line in file if not line.startswith("#"))}


def write_rows(rows):
    with DURATIONS.open("w") as file:
        file.write(HEAD)
        writer = csv.DictWriter(file, COLUMNS, lineterminator="\n")
        writer.writeheader()
        writer.writerows({"suite": name, **row} for name, row in sorted(rows.items()))


def record_even(*folders):
    """The listings keep their times from the survey, since timings.measure finds too little for some suites here."""
    rows, shipped, found = read_rows(), timings.load(*PyTorch.shipped_timings), {}
    for path in folders:
        for name, timing, whole in estimates(path):
            row = rows[name] | {"tests": whole.tests, "seconds": whole.seconds, "longest": whole.longest}
            row["origin"] = "even" if whole.sample < whole.tests else "measured"
            found[name] = timing._replace(listing=shipped[name].listing), row
    write_rows(rows | {name: row for name, (_, row) in found.items()})
    ship(found)


def record_surveys(first, *later):
    earlier, found = read_rows(), read(first)
    for name, (_, row) in found.items():
        old = earlier.get(name, {})
        is_better = old.get("origin") in ("measured", "even") and row["origin"] == "sampled"
        is_kept = is_better or old.get("origin") == "ci"  # the CI has a GPU, without which many tests skip
        if is_kept and float(old["seconds"]):
            row.update(seconds=float(old["seconds"]), longest=float(old["longest"]), origin=old["origin"])
    rows = earlier | {name: row for name, (_, row) in found.items()}
    write_rows(rows)
    shipped = timings.load(*PyTorch.shipped_timings)
    found = {name: (shipped[name], row) for name, row in rows.items() if name in shipped} | found
    for name, (timing, row) in (item for survey in later for item in read(survey).items()):
        known, known_row = found[name] if name in found and found[name][0].tests else (timing, row)
        pace, listing = round((known.pace + timing.pace) / 2, 3), round((known.listing + timing.listing) / 2, 1)
        found[name] = known._replace(pace=pace, listing=listing, slow=slow_in_either(known, timing)), known_row
    ship(found)


def slow_in_either(one, other):
    return dict(Counter(one.slow) | Counter(other.slow))  # the longer time of each


def ship(found):
    """A sample does not show a suite's peak memory, so there the scheduler's own allowance stands."""
    (path,) = PyTorch.shipped_timings
    shipped = timings.load(path)
    for name, (timing, row) in found.items():
        old = shipped.get(name, timings.NOT_TIMED)
        memory = timing.memory * (row["origin"] == "measured") or old.memory
        seconds = round(float(row["listing"]) + float(row["seconds"]), 1)
        shipped[name] = timing._replace(seconds=seconds, memory=memory, slow=slow_in_either(timing, old))
    document = {
        "format": timings.FORMAT,
        "suites": {name: timing[:2] for name, timing in sorted(shipped.items())},
        "tests": {name: timing[2:6] for name, timing in sorted(shipped.items())},
    }
    path.write_text(json.dumps(document).replace("], ", "],\n") + "\n")


if __name__ == "__main__":
    if sys.argv[1] == "--even":
        record_even(*map(Path, sys.argv[2:]))
    else:
        record_surveys(*map(Path, sys.argv[1:]))
