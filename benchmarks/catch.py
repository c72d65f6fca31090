"""Which seeded faults each selection of tests notices, without a run for each fault.

One run without faults shows which tests reach which. Then each fault is switched on alone, in a fork of the listed
suite, for the tests that reached it, the shortest first. A failure counts if the test reached the fault, fails again
in a new fork, and does not in one without the fault. Every answer is kept, and shared between selections. Faults are
off while a suite is imported, and a test that an earlier one has spoilt does not count, so a real run may notice more.
"""

import argparse
import csv
import functools
import hashlib
import json
import os
import random
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from fnmatch import fnmatchcase
from pathlib import Path

from benchmarks.catcher.seeded_ledger import FAILURES, SOUND, Ledger, Selection
from benchmarks.faults import FAULTS, SOURCES, SUITES, environment
from benchmarks.peers import Release
from benchmarks.seeded import environment_of

HERE = Path(__file__).parent
BLAS_TYPES = {"s": ["float32"], "d": ["float64"], "c": ["complex64"], "z": ["complex128"]}
OPERATOR_SUITES = [
    *["test_unary_ufuncs", "test_binary_ufuncs", "test_linalg", "test_nn", "test_torch"],
    *["test_ops", "test_ops_gradients", "test_modules", "test_decomp", *SUITES],
]


def of_results(folder):
    """The tests that ran and did not fail."""
    suites = defaultdict(list)
    for suite in json.loads((folder / "results.json").read_text())["suites"]:
        suites[suite["name"]] += [test["id"] for test in suite["tests"] if test["outcome"] in ("passed", "xfailed")]
    return suites


def at_random(seconds, seed):
    """As many tests as take so long on average by durations.csv, each test as likely as any other.

    Its listings are not charged, which favours it: it has tests of far more suites than could be listed in that time.
    A smaller sample is a part of a larger one.
    """
    rows = list(csv.DictReader(line for line in (HERE / "durations.csv").read_text().splitlines() if line[0] != "#"))
    counts, draw, suites = [int(row["tests"]) for row in rows], random.Random(seed), defaultdict(list)
    for _ in range(round(seconds * sum(counts) / sum(float(row["seconds"]) for row in rows))):
        suites[draw.choices(rows, counts)[0]["suite"]].append(draw.random())
    return suites


def by_name(fault, suites, bound):
    patterns = dict.fromkeys(suites, FAULTS[fault].pattern)
    what = FAULTS[fault].what
    dtypes = re.findall(r"(?:b?float|complex|int)\d+", what) or BLAS_TYPES.get(what[0], [])
    return Selection(f"by name: {fault}", patterns, [fault], 1, bound, False, [*dtypes[:1] * 2, "reference", "numpy"])


@functools.cache
def known(release, ledger):
    """durations.csv is of one release, and torchgate refuses a suite that this one lacks."""
    if not (path := ledger.folder / "suites.json").exists():
        command = release.command("plan", "--json")
        plan = json.loads(subprocess.check_output(command, env=environment_of(release)))
        path.write_text(json.dumps([suite["name"] for suite in plan["suites"]]))
    return set(json.loads(path.read_text()))


def answer(release, ledger, selections, jobs):
    """Has torchgate start the suites with something left to try, so that they run as they always do."""
    suites = sorted({suite for each in selections for suite in each.suites})
    suites = [suite for suite in suites if suite in known(release, ledger)]
    suites = [suite for suite in suites if not ledger.listing(suite).exists() or ledger.next_job(selections, suite)]
    if not suites:
        return
    with tempfile.TemporaryDirectory() as scratch:
        order = {"tests": str(release.tree.resolve() / "test"), "ledger": str(ledger.folder), "faults": list(FAULTS)}
        Path(scratch, "order").write_text(json.dumps({**order, "selections": selections}))
        env = environment_of(release) | environment(Path(scratch))
        env.update(PYTHONPATH=str(HERE / "catcher"), SEEDED_ORDER=f"{scratch}/order", XDG_CACHE_HOME=scratch)
        options = [f"--out={ledger.folder}/last-run", "--overwrite", f"--jobs={jobs}"]
        options += ["--test-timeout=24h", "--suite-timeout=24h", *(f"--suite={suite}" for suite in suites)]
        if subprocess.run(release.command("run", *options), env=env, stdout=subprocess.DEVNULL).returncode > 1:
            sys.exit("torchgate could not start the suites")
    if left := [suite for suite in suites if ledger.next_job(selections, suite)]:
        print(f"UNFINISHED: {', '.join(left)}. Run this again, or see {ledger.folder}/last-run")


def extent(ledger, selection):
    sound = [ledger.answers[SOUND, suite].get(t) for suite in selection.suites for t in ledger.tests(selection, suite)]
    ran = [each for each in sound if each]
    unlisted = [suite for suite in selection.suites if not ledger.listing(suite).exists()]
    lost = sum(map(len, selection.suites.values())) - len(ran)
    return (
        f"{len(ran)} tests of {len(selection.suites) - len(unlisted)} suites in {sum(a.seconds for a in ran):.0f} s, "
        f"of which {sum(a.outcome in FAILURES for a in ran)} fail without a fault; {lost} more were not run"
        + (f" (not listed: {', '.join(unlisted)})" if unlisted else "")
    )


def untried(ledger, fault, selection):
    return sum(len(ledger.untried(fault, selection, suite)) for suite in selection.suites)


def report(ledger, selection, name_aside):
    print(f"{selection.name}: {extent(ledger, selection)}")
    for title, is_aside in ("open", False), ("set aside", True):
        faults = [fault for fault in selection.faults if FAULTS[fault].is_aside == is_aside]
        if not (counts := {fault: len(ledger.failures(fault, selection)) for fault in faults}):
            continue
        noticed, many = (sum(count >= least for count in counts.values()) for least in (1, selection.enough))
        possible = sum(bool(ledger.failures(fault)) for fault in faults)
        print(
            f"  {title}: noticed {noticed} of {len(faults)}, and {many} by {selection.enough} tests or more; "
            f"some test is known to notice {possible}"
        )
        for fault in faults if name_aside or not is_aside else ():
            print(f"    {fault}: {detail(ledger, fault, selection)}")


def detail(ledger, fault, selection):
    if failures := ledger.failures(fault, selection):
        return f"{len(failures)} failed, as {' '.join(failures[0])}"
    tried = sum(t in ledger.answers[fault, suite] for suite in selection.suites for t in ledger.tests(selection, suite))
    others = [f"; {suite} {test} notices it" for suite, test in ledger.failures(fault)]
    return f"MISSED: {tried} tried, {untried(ledger, fault, selection)} untried{''.join(others[:1])}"


def parse():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.catch", description=__doc__)
    add = parser.add_argument
    add("release", type=Path, help="a folder with env and tree")
    add("cache", type=Path, help="a folder for the answers, which name the faults that are set aside")
    add("results", type=Path, nargs="*", help="results of torchgate run on the sound build")
    add("--random", type=float, action="append", default=[], metavar="SECONDS", help="of one core, without listings")
    add("--seed", type=int, default=0)
    add("--whole", action="store_true", help="try what nothing has noticed on the tests with its operator's name")
    add("--open-only", action="store_true", help="neither try nor count the faults that are set aside")
    add("--name-aside", action="store_true", help="name the faults that are set aside, and not only count them")
    add("--fault", action="append", metavar="NAME", help="default: all")
    add("--suite", action="append", metavar="GLOB", help="cut every selection down to these")
    add("--enough", type=int, default=11, metavar="N", help="failures at which a fault is left (default: 11)")
    add("--bound", type=float, default=20, metavar="SECONDS", help="for one fault in one suite (default: 20)")
    add("--jobs", default=len(os.sched_getaffinity(0)))
    options = parser.parse_intermixed_args()
    if unknown := set(options.fault or ()) - set(FAULTS):
        parser.error(f"no such fault: {', '.join(sorted(unknown))}; see seeded_open.h")
    if empty := [str(folder) for folder in options.results if not (folder / "results.json").is_file()]:
        parser.error(f"no results.json in {', '.join(empty)}")
    return options


def main():
    options = parse()
    release = Release(options.release.absolute())
    key = hashlib.sha256(b"".join([release.python.encode(), *map(Path.read_bytes, SOURCES)])).hexdigest()[:12]
    ledger = Ledger(options.cache.absolute() / f"1-{key}")
    faults = [name for name in options.fault or FAULTS if not (options.open_only and FAULTS[name].is_aside)]

    def is_wanted(suite):
        return any(fnmatchcase(suite, glob) for glob in options.suite or ["*"])

    samples = {str(folder): of_results(folder) for folder in options.results}
    samples |= {f"random, {seconds:g} s": at_random(seconds, options.seed) for seconds in options.random}
    selections = [
        Selection(name, {s: t for s, t in suites.items() if t and is_wanted(s)}, faults, options.enough, options.bound)
        for name, suites in samples.items()
    ]
    answer(release, ledger, selections, options.jobs)
    suites = list(filter(is_wanted, OPERATOR_SUITES))
    searches = [by_name(name, suites, options.bound) for name in faults if options.whole and not ledger.failures(name)]
    answer(release, ledger, searches, options.jobs)
    for selection in selections:
        report(ledger, selection, options.name_aside)
    for search in searches:
        if options.name_aside or not FAULTS[search.faults[0]].is_aside:
            print(f"{search.name}: {detail(ledger, search.faults[0], search)}")
        elif not ledger.failures(search.faults[0]):
            print(f"by name: one that is set aside: MISSED, {untried(ledger, search.faults[0], search)} untried")


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    sys.exit(main())
