"""What rules, supervision and reports cost in large runs. Usage: python -m benchmarks.scale [TESTS...]"""

import contextlib
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import psutil
from torchgate.config.host import Facts
from torchgate.config.rules import excludes, files
from torchgate.config.rules.model import Layer
from torchgate.config.rules.policy import Policy

from tests.support.harness import Tree

SUITE_SIZE = 30_000  # about that of PyTorch's largest
NAME = "test_reference_numerics_op{:05}_cpu_float32"


def rules(folder):
    """10,000 rules on 300,000 tests: names, prefixes and infixes, and a tenth of them for every suite."""
    suites, tests = [f"test_{n}" for n in range(10)], [f"TestOpsCPU.{NAME.format(n)}" for n in range(SUITE_SIZE)]
    forms = [f"TestOpsCPU.{NAME}", "TestOpsCPU.test_reference_numerics_op{:05}_*", "*_op{:05}_*"]
    rule = '[[rule]]\nsuite = "{}"\ntests = "{}"\nwhen = {{ pytorch = ">=2.1" }}\naction = "skip"\nreason = "Slow"\n'
    path = folder / "rules.toml"
    path.write_text(
        "".join(rule.format(suites[n % 10] if n % 10 else "*", forms[n % 3].format(n)) for n in range(10_000))
    )
    began = time.monotonic()
    configuration = files.Configuration()
    configuration.read(path, Layer.SITE)
    policy = Policy(configuration.rules_for(Facts(pytorch="2.6.0")), suites, excludes.DisabledTests())
    decided = sum(len(policy.for_tests(suite, tests)) for suite in suites)
    assert (decided, policy.remarks()) == (19_000, [])
    return time.monotonic() - began


def supervision(folder, tests):
    """Empty tests, so that all of the time is overhead. Also measures the supervisor alone, and the page."""
    tree = Tree(folder)
    body = f"class TestOpsCPU(TestCase): pass\nfor n in range({SUITE_SIZE}): "
    for number in range(tests // SUITE_SIZE):
        tree.add(f"{body}setattr(TestOpsCPU, {NAME!r}.format(n), lambda self: None)", f"test_{number}")
    began, run = time.monotonic(), tree.start(stderr=subprocess.DEVNULL)
    with contextlib.suppress(psutil.Error, TypeError, OSError):
        while run.poll() is None:
            cpu = sum(psutil.Process(run.pid).cpu_times()[:2])
            peak = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{run.pid}/status").read_text())[1]) / 1024
            time.sleep(0.05)
    assert f"accepted: 0 failed tests (out of {tests})" in run.communicate()[0]
    return time.monotonic() - began, cpu, peak, report(tree.out, "html")[0] if tests == 300_000 else 0


def long_log(folder):
    """2 GB of verbose output: 300,000 tests, each with some chatter. Returns seconds and peak memory."""
    chatter = "INFO:torch.distributed.distributed_c10d:Added key: store_based_barrier_key:1 to store for rank: 0\n" * 67
    with (folder / "log").open("w") as log:
        for suite in range(10):
            log.write(f"Running test_{suite} ... [2026-01-01]\n")
            log.writelines(f"{NAME.format(n)} (__main__.TestOpsCPU) ... {chatter}ok\n" for n in range(SUITE_SIZE))
            log.write(f"Ran {SUITE_SIZE} tests in 1s\n\nOK\n")
    return report(folder / "log", "text")


def report(path, form):
    began = time.monotonic()
    run = subprocess.Popen(
        [sys.executable, "-m", "torchgate", "report", path, "--format", form], stdout=subprocess.PIPE
    )
    assert b"(out of 300000)" in run.stdout.read()
    return time.monotonic() - began, os.wait4(run.pid, 0)[2].ru_maxrss / 1024


def medians(function, rounds, *args):
    results = []
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as folder:
            results.append(function(Path(folder), *args))
    return map(median, zip(*results)) if isinstance(results[0], tuple) else median(results)


if __name__ == "__main__":
    print(f"10,000 rules on 300,000 tests: {medians(rules, 3):.1f} s", flush=True)
    print("a log of 2 GB: {:.0f} s, {:.0f} MB".format(*medians(long_log, 1)), flush=True)
    for size in map(int, sys.argv[1:] or [30_000, 300_000, 3_000_000]):
        seconds, cpu, peak, page = medians(supervision, 3 if size <= 300_000 else 1, size)
        print(
            f"{size:,} tests: {seconds:.1f} s, {1000 * seconds / size:.3f} ms a test; "
            f"supervisor {1000 * cpu / size:.3f} ms of CPU a test, {peak:.0f} MB" + f"; page {page:.1f} s" * bool(page),
            flush=True,
        )
