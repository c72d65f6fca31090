"""Whether the verdict and the summary point at seeded faults, and leave sound builds alone.

The faults of seeded.c need an x86-64 CPU with AVX2, a C compiler, and a PyTorch that links SLEEF and LAPACK
dynamically, as conda-forge's generic builds do. Options after -- go to torchgate run, in place of the default suites
and limits, as in: -- --budget 5m
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.faults import FAULTS, environment
from benchmarks.peers import Release

USUAL = ["sin", "log2", "erfc", "expm1", "atan2", "hypot", "cholesky", "qr"]
UNTOUCHED = ["tanh", "abs"]
SUITES = ["test_unary_ufuncs", "test_binary_ufuncs", "test_linalg", "test_ops", "test_reductions", "test_spectral_ops"]


def environment_of(release):
    return {**release.env, "CONDA_PREFIX": str(Path(release.python).parents[1])}  # conda-forge's test_ops needs it


def run(release, out, options, faults=()):
    """By default the count is no limit here, so that only wrong results reject."""
    env = environment_of(release)
    chosen = [f"--suite={suite}" for suite in options.suite or ([] if options.own else SUITES)]
    operators = [operator for name in faults for operator in FAULTS[name].operators.split("|")]
    narrow = [f"*_{name}_*cpu*" for name in (*operators, *UNTOUCHED)] if options.narrow and faults else []
    chosen += [f"--test={test}" for test in options.test or narrow]
    limits = options.own or ["--max-wrong=0", "--max-failed-tests=1000000", "--retries=1"]
    with tempfile.TemporaryDirectory() as scratch:
        if faults:
            env.update(environment(Path(scratch), faults))
        command = release.command("run", f"--out={out}", "--overwrite", f"--jobs={options.jobs}", *chosen, *limits)
        if subprocess.run(command, env=env, stdout=subprocess.DEVNULL).returncode > 1:
            sys.exit("torchgate run gave no verdict")
    return json.loads((out / "results.json").read_text())


def prove(release):
    with tempfile.TemporaryDirectory() as scratch:
        env = environment_of(release) | environment(Path(scratch))
        return not subprocess.run([release.python, Path(__file__).with_name("faults.py")], env=env).returncode


def wrong_causes(results):
    return [cause for cause in results["causes"] if cause["kind"] == "wrong"]


def headline(results):
    counts = f"{results['total']} tests, {results['failed']} failed, {results['wrong']} wrong"
    return f"{results['verdict']}; {counts}, {results['near_misses']} near misses"


def seeded(release, out, options, faults):
    """Returns whether max_wrong rejected the run, and each fault's operator is among the wrong results.

    With options of the user's own, any rejection will do.
    """
    results = run(release, out / "+".join(faults), options, faults)
    causes = wrong_causes(results)
    print(f"{', '.join(faults)}: {headline(results)}")
    operators = list(enumerate(cause["operator"] for cause in causes))
    places = {name: [at for at, operator in operators if re.search(FAULTS[name].pattern, operator)] for name in faults}
    for name, found in places.items():
        shown = [f"line {at + 1}, {causes[at]['size']} tests: {causes[at]['line']}" for at in found]
        print(f"  {name} ({FAULTS[name].what}): {'; '.join(shown) or 'NO WRONG RESULT under its name'}")
    named = {at for found in places.values() for at in found}
    if others := [operator for at, operator in operators if at not in named]:
        print(f"  also called wrong: {', '.join(others)}")
    if options.own:
        return results["verdict"] == "rejected"
    return any("more than max_wrong" in reason for reason in results["reasons"]) and all(places.values())


def sound(release, out, options):
    results = run(release, out, options)
    print(f"sound {results['facts']['pytorch']}: {headline(results)}")
    for line in [*results["reasons"], *(f"{each['line']}: {each['example']}" for each in wrong_causes(results))]:
        print(f"  {line}")
    return results["verdict"] == "accepted"


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.seeded", description=__doc__)
    parser.add_argument("out", type=Path, help="a folder for the results")
    parser.add_argument("--spoil", type=Path, metavar="RELEASE", help="the release that gets the faults")
    parser.add_argument(
        "--sound", type=Path, metavar="RELEASE", nargs="+", default=[], help="releases to run as they are"
    )
    parser.add_argument("--fault", action="append", metavar="NAME", help=f"default: {' '.join(USUAL)}")
    parser.add_argument("--prove", action="store_true", help="only show that each fault changes a result")
    parser.add_argument("--together", action="store_true", help="seed all the faults in one run")
    parser.add_argument(
        "--narrow", action="store_true", help="only the tests of the faults' operators, and of two more"
    )
    parser.add_argument("--suite", action="append", help=f"default: {' '.join(SUITES)}")
    parser.add_argument("--test", action="append", metavar="GLOB")
    parser.add_argument("--jobs", default=len(os.sched_getaffinity(0)))
    end = [*sys.argv, "--"].index("--")
    options = parser.parse_args(sys.argv[1:end], argparse.Namespace(own=sys.argv[end + 1 :]))
    faults, out = options.fault or USUAL, options.out.absolute()
    if unknown := set(faults) - set(FAULTS):
        parser.error(f"no such fault: {', '.join(sorted(unknown))}; see seeded_open.h")
    if options.prove:
        return not prove(Release(options.spoil.absolute())) if options.spoil else parser.error("--prove needs --spoil")
    runs = [] if not options.spoil else [faults] if options.together else [[name] for name in faults]
    good = [seeded(Release(options.spoil.absolute()), out, options, each) for each in runs]
    good += [sound(Release(each.absolute()), out / f"sound-{each.name}", options) for each in options.sound]
    return not all(good)


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    sys.exit(main())
