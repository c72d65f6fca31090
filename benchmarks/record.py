"""Makes the shipped timings and durations.csv from surveys.

Usage: python -m benchmarks.record SURVEY_OF_2.6.0 SURVEY...
The later surveys add the suites that 2.6.0 lacks, and the tests that are slow in their builds. A suite that is in no
survey keeps its row and its timing, and a test that is known to be slow stays so.
"""

import csv
import json
import sys
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from torchgate.kinds.pytorch import PyTorch
from torchgate.model.results import EXIT, Status
from torchgate.store import timings

from benchmarks.survey import surveyed

DURATIONS = Path(__file__).with_name("durations.csv")
HEAD = """\
# PyTorch 2.6.0, in seconds. Listings and counts of tests are measured. The tests' time is measured on the whole suite,
# or is a figure of PyTorch's own CI, or is scaled up from the sampled tests. Rows of the first two kinds are kept when
# record.py makes the file anew. The CI's are from .additional_ci_files/test-times.json of pytorch/pytorch at commit
# 1f8eb33, job cuda12.1-sm86.
"""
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


def read(survey):
    variants = defaultdict(list)
    for suite in surveyed(survey):
        if suite.spans and suite.status is not Status.BROKEN:
            variants[suite.name].append(suite)
    return {name: scaled_up(each) for name, each in variants.items()}


def main(first, *later):
    with DURATIONS.open() as file:
        earlier = {row.pop("suite"): row for row in csv.DictReader(line for line in file if not line.startswith("#"))}
    found = read(first)
    for name, (_, row) in found.items():
        old = earlier.get(name, {})
        is_kept = old.get("origin") == "ci" or (old.get("origin"), row["origin"]) == ("measured", "sampled")
        if is_kept and float(old["seconds"]):  # the CI has a GPU, without which many tests skip
            row.update(seconds=float(old["seconds"]), longest=float(old["longest"]), origin=old["origin"])
    with DURATIONS.open("w") as file:
        file.write(HEAD)
        writer = csv.DictWriter(
            file, ["suite", "listing", "tests", "seconds", "longest", "origin"], lineterminator="\n"
        )
        writer.writeheader()
        rows = earlier | {name: row for name, (_, row) in found.items()}
        writer.writerows({"suite": name, **row} for name, row in sorted(rows.items()))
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
    main(*map(Path, sys.argv[1:]))
