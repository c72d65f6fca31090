"""Features of real builds."""

import json

import pytest
from torchgate.worker.pytorch.facts import VECTOR_LEVELS

from tests.real.wheels.test_features import check_features
from tests.support.harness import torchgate


@pytest.mark.parametrize("version, gpu", [("1.13.1", set()), ("2.6.0", {"cuda", "nccl", "sm_80"}), ("2.8.0", set())])
def test_a_sound_build_has_what_a_source_build_promises(release, version, gpu):
    real = release(version)
    done = torchgate("plan", "--source", real.tree, "--python", real.python, "--json", env=real.env)
    facts = json.loads(done.stdout)["facts"]
    vectors = {"avx2"} & set(facts["cpu_features"]) if version != "1.13.1" else set()
    assert {"lapack", "openmp", "distributed", "gloo", *vectors, *gpu} <= set(facts["features"])


@pytest.mark.parametrize("version, unknown", [("1.13.1-wheel", VECTOR_LEVELS), ("2.1.2-wheel", ())])
def test_old_cuda_wheels_tell_their_features_and_leave_the_driver_alone(release, driver, version, unknown):
    check_features(release(version), driver, unknown)
