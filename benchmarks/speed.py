"""Wall time against run_test.py, pytest-xdist and the floor. Usage: python -m benchmarks.speed RELEASE [SET...]"""

import os
import sys
from pathlib import Path
from statistics import median

from benchmarks.peers import MIXED, SHORT, Release, differences

ROUNDS = 3
LONG = ["test_binary_ufuncs", "test_complex", "test_futures"]
NO_FAILURE = """[[rule]]
suite = "test_binary_ufuncs"
tests = "TestBinaryUfuncsCPU.test_trapezoid_cpu"
action = "skip"
reason = "The newest NumPy has no trapz"
"""


def against_peers(release, name, suites):
    sides = {"torchgate": release.torchgate, "run_test.py": release.run_test, "pytest-xdist": release.xdist}
    rounds = [{side: run(suites) for side, run in sides.items()} for _ in range(ROUNDS)]
    ours = median(each["torchgate"].seconds for each in rounds)
    for side in sides:
        times = sorted(each[side].seconds for each in rounds)
        odd = {test: pair for each in rounds for test, pair in differences(each[side], each["run_test.py"]).items()}
        print(
            f"{name}, {side}: {median(times):.1f} s ({times[0]:.1f} to {times[-1]:.1f}), {median(times) / ours:.2f}x; "
            f"{len(rounds[0][side].outcomes)} tests, {len(odd)} not as under run_test.py {list(odd.items())[:3]}",
            flush=True,
        )


def floor(release, suites):
    """The CPU time of the tests over the cores, plus one start-up: the first suite's, with no test selected."""

    def run(suite, *args):
        return release.script(suite, "--use-pytest", *args, OMP_WAIT_POLICY="PASSIVE")

    starts = [run(suite, "-k", "nothing_at_all") for suite in suites]
    own = sum(run(suite).cpu - start.cpu for suite, start in zip(suites, starts))
    return own / len(os.sched_getaffinity(0)) + starts[0].seconds


def against_floor(release):
    """The floor retries nothing, and with the newest NumPy one of these tests fails."""
    sides = {
        "floor": lambda: floor(release, LONG),
        "torchgate, no failure": lambda: release.torchgate(LONG, rules=NO_FAILURE).seconds,
        "torchgate, one failure": lambda: release.torchgate(LONG).seconds,
    }
    rounds = [{side: run() for side, run in sides.items()} for _ in range(ROUNDS)]
    least = median(each["floor"] for each in rounds)
    for side in sides:
        times = sorted(each[side] for each in rounds)
        middle = median(times)
        print(f"long, {side}: {middle:.1f} s ({times[0]:.1f} to {times[-1]:.1f}), {middle / least:.2f}x", flush=True)


if __name__ == "__main__":
    release = Release(Path(sys.argv[1]).absolute())
    release.torchgate(["test_complex"])  # fills the page cache and the bytecode caches, for all sides
    for name in sys.argv[2:] or ["short", "mixed", "long"]:
        if name == "long":
            against_floor(release)
        else:
            against_peers(release, name, {"short": SHORT, "mixed": MIXED}[name])
