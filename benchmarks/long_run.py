"""The whole core profile, under torchgate with default settings and under run_test.py.

Usage: python -m benchmarks.long_run RELEASE OUT [torchgate] [run_test.py]
Each side takes an hour or more on 2 cores, and keeps its outcomes in OUT. Every outcome that differs is printed.
"""

import json
import pickle
import sys
from collections import Counter
from pathlib import Path

from torchgate.store import folder
from torchgate.worker.kernel_faults import KERNELS

from benchmarks.peers import Ran, Release, differences, outcomes_in, timed


def under_torchgate(release, out):
    command = release.command("run", "--out", out / "results", "--profile", "core")
    times = timed(command, env={**release.env, "XDG_CACHE_HOME": str(out / "cache")})
    outcomes = outcomes_in(json.loads((out / "results/results.json").read_text()))
    return Ran({key: outcome for key, outcome in outcomes.items() if key[0] != KERNELS}, *times)


def under_run_test(release, out):
    return release.run_test(sorted(release.selected_by_run_test("--core")))


SIDES = {"torchgate": under_torchgate, "run_test.py": under_run_test}


def main(release, out, sides):
    out.mkdir(parents=True, exist_ok=True)
    for side in sides:
        (out / f"{side}.pickle").write_bytes(pickle.dumps(tuple(SIDES[side](release, out))))
    ran = {path.stem: Ran(*pickle.loads(path.read_bytes())) for path in sorted(out.glob("*.pickle"), reverse=True)}
    for side, each in ran.items():
        counts = dict(Counter(each.outcomes.values()))
        print(f"{side}: exit code {each.code}, {each.seconds:.0f} s, {each.cpu:.0f} s of CPU; {counts}")
    for suite in folder.load(out / "results").suites.values() if "torchgate" in ran else ():
        tests, processes = sum(test.seconds for test in suite.tests.values()), suite.spans
        whole, cpu = sum(span.seconds for span in processes), sum(span.cpu for span in processes)
        print(f"    {suite.name}: {tests:.0f} s in tests, {whole:.0f} s in processes, {cpu:.0f} s of CPU")
    if len(ran) == len(SIDES):
        for (suite, test), (ours, theirs) in differences(*ran.values()).items():
            print(f"{suite} {test}: {ours}, and under run_test.py {theirs}")


if __name__ == "__main__":
    main(Release(Path(sys.argv[1]).absolute()), Path(sys.argv[2]).absolute(), sys.argv[3:])
