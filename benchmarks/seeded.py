"""Whether the verdict and the summary point at seeded faults, and leave sound builds alone.

The faults of seeded.c need an x86-64 CPU with AVX2, a C compiler, and a PyTorch that links SLEEF and LAPACK
dynamically, as conda-forge's generic builds do.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.peers import Release

FAULTS = {
    "sin": "float32: one lane of 8 has the other sign",
    "log2": "float64: one lane of 4 is NaN",
    "erfc": "float32: one lane of 8 is 0",
    "expm1": "float32: the last 12 bits are lost",
    "atan2": "float32: the operands are swapped",
    "hypot": "float64: one lane of 4 keeps its operand",
    "cholesky": "dpotrf: the last element is 1% too large",
    "qr": "sgeqrf: one element is 0",
}
UNTOUCHED = ["tanh", "abs"]
SUITES = ["test_unary_ufuncs", "test_binary_ufuncs", "test_linalg", "test_ops", "test_reductions", "test_spectral_ops"]


def run(release, out, options, faults=()):
    """The count is no limit here, so that only wrong results reject."""
    env = {**release.env, "CONDA_PREFIX": str(Path(release.python).parents[1])}  # conda-forge's test_ops needs it
    chosen = [f"--suite={suite}" for suite in options.suite or SUITES]
    tests = options.test or ([f"*_{name}_*cpu*" for name in (*faults, *UNTOUCHED)] if options.narrow and faults else [])
    limits = ["--max-wrong=0", "--max-failed-tests=1000000", "--retries=1", f"--jobs={options.jobs}"]
    with tempfile.TemporaryDirectory() as scratch:
        if faults:
            env.update(LD_PRELOAD=build(faults, Path(scratch)), ATEN_CPU_CAPABILITY="avx2")
        command = release.command("run", f"--out={out}", "--overwrite", *chosen, *limits)
        subprocess.run([*command, *(f"--test={test}" for test in tests)], env=env, stdout=subprocess.DEVNULL)
    return json.loads((out / "results.json").read_text())


def build(faults, folder):
    library, source = str(folder / "seeded.so"), Path(__file__).with_suffix(".c")
    switches = [f"-DFAULT_{name}" for name in faults]
    subprocess.run(["cc", "-shared", "-fPIC", "-O1", "-mavx2", *switches, source, "-o", library, "-ldl"], check=True)
    return library


def wrong_causes(results):
    return [cause for cause in results["causes"] if cause["kind"] == "wrong"]


def headline(results):
    counts = f"{results['total']} tests, {results['failed']} failed, {results['wrong']} wrong"
    return f"{results['verdict']}; {counts}, {results['near_misses']} near misses"


def seeded(release, out, options, faults):
    """Returns whether max_wrong rejected the run, and each fault's operator is among the wrong results."""
    results = run(release, out / "+".join(faults), options, faults)
    causes = wrong_causes(results)
    print(f"{', '.join(faults)}: {headline(results)}")
    places = {name: [at for at, cause in enumerate(causes) if name in cause["operator"].split("_")] for name in faults}
    for name, found in places.items():
        shown = [f"line {at + 1}, {causes[at]['size']} tests: {causes[at]['line']}" for at in found]
        print(f"  {name} ({FAULTS[name]}): {'; '.join(shown) or 'NO WRONG RESULT under its name'}")
    named = {at for found in places.values() for at in found}
    if others := [cause["operator"] for at, cause in enumerate(causes) if at not in named]:
        print(f"  also called wrong: {', '.join(others)}")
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
    parser.add_argument("--fault", action="append", choices=FAULTS, help="default: all")
    parser.add_argument("--together", action="store_true", help="seed all the faults in one run")
    parser.add_argument(
        "--narrow", action="store_true", help="only the tests of the faults' operators, and of two more"
    )
    parser.add_argument("--suite", action="append", help=f"default: {' '.join(SUITES)}")
    parser.add_argument("--test", action="append", metavar="GLOB")
    parser.add_argument("--jobs", default=len(os.sched_getaffinity(0)))
    options = parser.parse_args()
    faults, out = options.fault or list(FAULTS), options.out.absolute()
    runs = [] if not options.spoil else [faults] if options.together else [[name] for name in faults]
    good = [seeded(Release(options.spoil.absolute()), out, options, each) for each in runs]
    good += [sound(Release(each.absolute()), out / f"sound-{each.name}", options) for each in options.sound]
    return not all(good)


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    sys.exit(main())
