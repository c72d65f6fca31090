"""A fixed sample of a whole run of 2.6.0, under torchgate and its peers, each once and with cold caches.

Usage: python -m benchmarks.representative RELEASE [--older PYTHON] [SIDE...]
PYTHON has an older torchgate installed. CPU time is the whole machine's, so nothing else may run.
"""

import argparse
import json
from pathlib import Path

import psutil

from benchmarks.peers import Release, differences

# The part of each suite's tests, which a hash of their names picks. The suites are among the longest of their groups,
# and the parts aim at each group's share of a whole run's time. docs/figures.rst has the shares that they reach.
SAMPLE = {
    # inductor, 61%
    "inductor/test_torchinductor_opinfo": 0.016,
    "inductor/test_torchinductor": 0.018,
    "inductor/test_torchinductor_dynamic_shapes": 0.018,
    # operators and the rest, 27%
    "test_decomp": 0.015,
    "test_ops": 0.02,
    "test_meta": 0.02,
    "functorch/test_ops": 0.012,
    "test_nestedtensor": 0.015,
    # distributed, 8%
    "distributed/test_c10d_gloo": 0.06,
    "distributed/rpc/test_tensorpipe_agent": 0.007,
    # dynamo and export, 3%
    "dynamo/test_misc": 0.25,
}


def sampling(folder, supervisor=None):
    release = Release(folder, supervisor)
    release.env.update(release.recording("/dev/null"), RECORD_SAMPLE=json.dumps(SAMPLE))
    return release


def busy():
    times = psutil.cpu_times()
    return times.user + times.nice + times.system


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("release", type=Path)
    parser.add_argument("sides", nargs="*")
    parser.add_argument("--older", metavar="PYTHON")
    options = parser.parse_intermixed_args()
    release, older = sampling(options.release.absolute()), sampling(options.release.absolute(), options.older)
    release.torchgate(["test_complex"])  # fills the page cache and the bytecode caches, for all sides
    sides = {"torchgate": release.torchgate, "run_test.py": release.run_test, "pytest-xdist": release.xdist}
    sides |= {"older": older.torchgate} if options.older else {}
    sides["no-shortcuts"], first = lambda names: release.torchgate(names, "--no-shortcuts"), None
    for side in options.sides or list(sides)[:-1]:
        before, ran = busy(), sides[side](list(SAMPLE))
        first = first or ran
        odd = differences(ran, first)
        print(
            f"{side}: {ran.seconds:.0f} s ({ran.seconds / first.seconds:.2f}x), {busy() - before:.0f} s of CPU; "
            f"{len(ran.outcomes)} tests, {len(odd)} not as on the first side {list(odd.items())[:5]}",
            flush=True,
        )
        for suite in ran.results["suites"] if ran.results else ():
            seconds = sum(test["seconds"] for test in suite["tests"])
            print(f"    {suite['name']}: {seconds:.0f} s in {len(suite['tests'])} tests", flush=True)


if __name__ == "__main__":
    main()
