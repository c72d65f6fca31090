"""``make gpu``: whole runs on a real GPU. TORCH_TREE is the source tree of the PyTorch in TORCH_PYTHON.

Each part prints its summary, and has a run of its own, so a failure in one does not stop the rest.
"""

import os
from collections import Counter

import pytest
from torchgate.kinds import topics
from torchgate.model.operators import is_cpu_variant, is_gpu_variant, parts
from torchgate.worker.kernel_faults import KERNELS

from tests.support.harness import Run, clean_environment, torchgate, with_all_plugins

GENERIC = ["test_view_ops", "test_masked"]  # long enough to be parted by device


@pytest.fixture
def source():
    return os.environ.get("TORCH_TREE") or pytest.skip("needs the source tree of this PyTorch: make gpu TREE=...")


@pytest.fixture
def run(tmp_path, python):
    def run(*args):
        out = tmp_path / f"out{len(list(tmp_path.glob('out*')))}"
        env = with_all_plugins(clean_environment(tmp_path))
        done = torchgate("run", "--python", python, "--out", out, *args, env=env)
        print(f"--- torchgate run {' '.join(map(str, args))}: exit code {done.returncode}", done.stdout, sep="\n")
        print(done.stderr[-2000:])
        return Run(done, out)

    return run


def outcomes(run):
    return {(suite["name"], test["id"]): test["outcome"] for suite in run.json["suites"] for test in suite["tests"]}


def passed(run, is_wanted):
    found = Counter(suite for (suite, test), end in outcomes(run).items() if end == "passed" and is_wanted(test))
    print("Passed:", dict(found))
    return found


def test_the_kernel_check_accepts_the_build_and_compares_the_gpu_with_the_cpu(run, needs):
    needs()
    checked = run()
    assert passed(checked, lambda test: parts(test)[1] == "cuda")[KERNELS] > 3000
    assert checked.code == 0


def test_gpu_variants_run_and_no_outcome_depends_on_where_a_test_was_put(run, source, needs):
    needs()
    options = ["--source", source, "--jobs", 32, *(f"--suite={suite}" for suite in GENERIC)]
    parted, plain = run(*options), run(*options, "--no-shortcuts")
    assert passed(parted, is_gpu_variant).keys() == passed(parted, is_cpu_variant).keys() == set(GENERIC)
    assert len(list(parted.out.glob("logs/**/*.cpu.log"))) == len(GENERIC)
    assert outcomes(parted) == outcomes(plain)
    assert parted.code == 0


def test_nccl_suites_pass_with_forked_ranks(run, source, needs):
    needs(2)
    ranks = run("--source", source, "--suite", "distributed/test_c10d_nccl", "--test", "CommTest.*")
    logs = "".join(path.read_text(errors="replace") for path in ranks.out.glob("logs/distributed/*.log"))
    print(*sorted({line for line in logs.splitlines() if line.startswith("[torchgate")}), sep="\n")
    assert passed(ranks, bool) and "forked ranks" in logs and "ranks are new interpreters" not in logs
    assert ranks.code == 0


def test_expect_knows_the_gpu_features_that_the_build_has_and_lacks(run, facts, needs):
    needs()
    has = [facts["accelerator"], "cudnn", "nccl", *(name for name in facts["features"] if name in facts["gpu_arch"])]
    one_test = ["--test", "Kernels.test_neg_cuda_float32"]
    assert run("--expect", ",".join(has), *one_test).code == 0
    lacking = run("--expect", "sm_10", *one_test)
    assert lacking.code == 1 and "sm_10" in lacking.stdout


def test_a_budget_ends_in_time_and_reaches_every_subsystem_with_gpu_variants(run, source, needs):
    needs()
    sample = run("--source", source, "--budget", "5m")
    with_results = {suite for (suite, _), outcome in outcomes(sample).items() if outcome != "skipped"}
    subsystems = topics.assign([suite["name"] for suite in sample.json["suites"]], gpus=True)
    assert passed(sample, is_gpu_variant)["test_ops"]
    assert subsystems.keys() - with_results <= {"distributed/test_c10d_nccl"}  # whose tests skip with one GPU
    assert sample.json["seconds"] < 1.1 * 300 or sample.json["failed"]
    assert sample.code == 0
