"""Runs suites of a real PyTorch under torchgate and under its peers, and gives each one's outcomes and time."""

import json
import os
import re
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from torchgate import cli

SHORT = [
    *["dynamo/test_subgraphs", "nn/test_init", "test_type_promotion", "test_overrides", "torch_np/test_reductions"],
    *["test_pytree", "test_shape_ops", "test_dlpack", "test_futures", "test_complex"],
]
MIXED = [
    *[*SHORT, "test_view_ops", "test_functionalization", "test_scatter_gather_ops", "nn/test_parametrization"],
    *["torch_np/numpy_tests/core/test_numeric", "nn/test_dropout", "test_autocast", "test_numpy_interop"],
    *["test_type_info", "distributed/_tensor/experimental/test_register_sharding"],
]
RUN_ALL = '[[rule]]\nsuite = "*"\naction = "run"\nreason = "As the peers do"\n'
# The peers have no words for the rest, and run_test.py does not tell a retried pass from any other.
COARSE = {"flaky": "passed", "error": "failed", "crashed": "failed", "timeout": "failed"}


class Ran(NamedTuple):
    outcomes: dict  # (suite, test): outcome
    seconds: float
    cpu: float  # of a peer
    code: int = 0
    results: dict = None  # torchgate's results.json


def differences(ours, theirs):
    tests = sorted(ours.outcomes.keys() | theirs.outcomes.keys())
    pairs = {test: (ours.outcomes.get(test), theirs.outcomes.get(test)) for test in tests}
    return {test: pair for test, pair in pairs.items() if pair[0] != pair[1]}


def outcomes_in(results):
    tests = [(suite["name"], test) for suite in results["suites"] for test in suite["tests"]]
    return {_key(name, test["id"]): COARSE.get(test["outcome"], test["outcome"]) for name, test in tests}


def _key(suite, test):
    return suite, re.sub(r"0x[0-9a-f]{7,}", "0x...", test.partition("#")[0])


class Release:
    def __init__(self, folder, supervisor=None):
        self.supervisor = supervisor or sys.executable
        self.tree, self.python = folder / "tree", str(folder / "env/bin/python")
        self.env = {**os.environ, "PATH": f"{folder}/env/bin:{os.environ['PATH']}"}
        if (folder / "env/conda-meta").exists():
            self.env["CONDA_PREFIX"] = str(folder / "env")  # conda-forge's test_ops needs it

    def command(self, name, *args):
        return [self.supervisor, "-m", "torchgate", name, "--source", self.tree, "--python", self.python, *args]

    def torchgate(self, suites, *args, rules=""):
        """Without the shipped rules, which the peers do not have either, or timings from earlier runs."""
        with tempfile.TemporaryDirectory() as scratch:
            Path(scratch, "all.toml").write_text(RUN_ALL + rules)
            selection = [word for suite in suites for word in ("--suite", suite)]
            command = self.command(
                "run", "--out", f"{scratch}/out", "--rules", f"{scratch}/all.toml", *selection, *args
            )
            times = timed(command, env={**self.env, "XDG_CACHE_HOME": scratch})
            results = json.loads(Path(scratch, "out/results.json").read_text())
        return Ran(outcomes_in(results), *times, results)

    def torchgate_here(self, results, *args):
        """The same in this process, so that the caller can patch how tests are chosen."""
        with tempfile.TemporaryDirectory() as scratch, mock.patch.dict(os.environ, self.env, XDG_CACHE_HOME=scratch):
            (rules := Path(scratch, "all.toml")).write_text(RUN_ALL)
            command = self.command("run", "--out", results, "--rules", rules, *args)
            cli.main(list(map(str, command[3:])))

    def run_test(self, suites, *args):
        """As the stock easyconfigs start it."""
        return self._peer(suites, "run_test.py", "--continue-through-error", "--verbose", *args, "--include", *suites)

    def script(self, suite, *args, **env):
        return self._peer([suite], f"{suite}.py", *args, **env)

    def xdist(self, suites):
        return self._peer(suites, "-m", "pytest", "-n", str(len(os.sched_getaffinity(0))), *(f"{s}.py" for s in suites))

    def selected_by_run_test(self, *args):
        code = "__file__ = 'run_test.py'; import run_test as r; print(*r.get_selected_tests(r.parse_args()))"
        output = subprocess.check_output([self.python, "-c", code, *args], cwd=self.tree / "test", text=True)
        return set(output.splitlines()[-1].split())

    def recording(self, file):
        env = {"RECORD": str(file), "RECORD_ROOT": str(self.tree / "test"), "PYTEST_PLUGINS": "sitecustomize"}
        return {**env, "PYTHONPATH": str(Path(__file__).with_name("recorder"))}

    def _peer(self, suites, *args, **more):
        with tempfile.TemporaryDirectory() as scratch:
            record = Path(scratch, "record")
            record.touch()
            env = {**self.recording(record), "TMPDIR": scratch, "XDG_CACHE_HOME": scratch}
            # The stock easyblock's environment, less SANDCASTLE, with which the peers would run other tests
            env.update(SKIP_TEST_BOTTLENECK="1", OMP_NUM_THREADS="4", PYTHONUNBUFFERED="1")
            env.update(MAX_JOBS=str(len(os.sched_getaffinity(0))))
            times = timed([self.python, *args], env=self.env | env | more, cwd=self.tree / "test")
            rows = map(json.loads, record.read_text().splitlines())
            return Ran({_key(suite, test): outcome for suite, test, outcome in rows if suite in suites}, *times)


def timed(command, **options):
    began, cpu = time.monotonic(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    quiet = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.DEVNULL)
    code = subprocess.call(command, **quiet, **options)
    return time.monotonic() - began, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - cpu, code
