"""Features and ranks of real builds."""

import json

import pytest

from tests.support.harness import torchgate


@pytest.mark.parametrize("version, gpu", [("1.13.1", set()), ("2.6.0", {"cuda", "nccl", "sm_80"}), ("2.8.0", set())])
def test_a_sound_build_has_what_a_source_build_promises(release, version, gpu):
    real = release(version)
    done = torchgate("plan", "--source", real.tree, "--python", real.python, "--json", env=real.env)
    facts = json.loads(done.stdout)["facts"]
    vectors = {"avx2"} & set(facts["cpu_features"]) if version != "1.13.1" else set()
    assert {"lapack", "openmp", "distributed", "gloo", *vectors, *gpu} <= set(facts["features"])


def test_a_test_that_would_start_no_rank_is_skipped(release, tmp_path):
    real, suite = release("2.6.0"), "distributed/algorithms/quantization/test_quantization"
    options = ["--source", real.tree, "--python", real.python, "--out", tmp_path, "--suite", suite]
    torchgate("run", *options, env={**real.env, "CUDA_VISIBLE_DEVICES": ""})
    suites = json.loads((tmp_path / "results.json").read_text())["suites"]
    tests = [test for each in suites if each["variant"] == "gloo" for test in each["tests"]]
    assert {test["outcome"] for test in tests} == {"skipped"}
    assert any("world size is 0" in test["message"] for test in tests)
