"""Makes devices.csv: where the tests of the dearest suites would start on a node with a GPU. No test runs.

Usage: python -m benchmarks.devices RELEASE
The GPU is the stand-in for its driver, which is enough to list the variants for the GPU.
"""

import csv
import os
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path
from unittest import mock

from torchgate import cli
from torchgate.model.operators import is_cpu_variant
from torchgate.runner.lane import Lane
from torchgate.runner.parting import NAMES_A_GPU

from benchmarks.peers import Release
from benchmarks.simulate import DEVICES, rows
from tests.real.conftest import Driver

SUITES = 30
HEAD = "# PyTorch 2.6.0's dearest suites, as devices.py lists them: how many tests start in which kind of process.\n"
COLUMNS = ["suite", "without_gpu", "for_gpu", "may_need_gpu"]


def count_tests(release, suites):
    counts = defaultdict(Counter)

    async def count(lane, attempts, tests, ticket):
        for test in tests:
            is_for_gpu = NAMES_A_GPU.search(test) and not is_cpu_variant(test)
            place = "without_gpu" if not lane.need.gpu_shares else "for_gpu" if is_for_gpu else "may_need_gpu"
            counts[lane._suite.suite.name][place] += 1
        lane.unstarted.update(dict.fromkeys(tests, ""))
        ticket.close()
        await lane.spawner.close()

    with tempfile.TemporaryDirectory() as scratch:
        env = {**release.env, **Driver(Path(scratch)).env, "XDG_CACHE_HOME": scratch}
        options = ["--out", f"{scratch}/out", "--jobs=4", *(f"--suite={suite}" for suite in suites)]
        with mock.patch.dict(os.environ, env), mock.patch.object(Lane, "run_shards", count):
            cli.main(list(map(str, release.command("run", *options)[3:])))
    return counts


if __name__ == "__main__":
    dearest = sorted(rows("durations.csv"), key=lambda row: -float(row["seconds"]))
    names = [row["suite"] for row in dearest if "distributed" not in row["suite"]][:SUITES]
    found = count_tests(Release(Path(sys.argv[1]).absolute()), names)
    with Path(__file__).with_name(DEVICES).open("w") as file:
        file.write(HEAD)
        writer = csv.DictWriter(file, COLUMNS, restval=0, lineterminator="\n")
        writer.writeheader()
        writer.writerows({"suite": name, **found[name]} for name in sorted(found))
