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
from torchgate.model.operators import names_no_gpu
from torchgate.runner.lane import Lane
from torchgate.runner.parting import Parting

from benchmarks.peers import Release
from benchmarks.simulate import DEVICES, rows
from tests.real.conftest import Driver

SUITES = 30
HEAD = "# PyTorch 2.6.0's dearest suites, as devices.py lists them: how many tests start in which kind of process.\n"
COLUMNS = ["suite", "for_cpu", "for_gpu", "may_need_gpu"]


async def skip(lane, attempts, tests, ticket):
    ticket.close()


def count_tests(release, suites):
    counts = defaultdict(Counter)

    async def count(parting, attempts, tests, ticket):
        for_cpu = set(parting.for_cpu(tests))
        for test in tests:
            place = "for_cpu" if test in for_cpu else "may_need_gpu" if names_no_gpu(test) else "for_gpu"
            counts[parting._suite.suite.name][place] += 1
        parting._ordinary.unstarted.update(dict.fromkeys(attempts.tests, ""))
        parting._ordinary._run_out_of_time()

    with tempfile.TemporaryDirectory() as scratch:
        env = {**release.env, **Driver(Path(scratch)).env, "XDG_CACHE_HOME": scratch}
        options = ["--out", f"{scratch}/out", "--jobs=4", *(f"--suite={suite}" for suite in suites)]
        with (
            mock.patch.dict(os.environ, env),
            mock.patch.object(Parting, "run", count),
            mock.patch.object(Lane, "run_shard", skip),
        ):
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
