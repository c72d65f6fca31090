"""A plan and the time left reckon with whichever resource is the busiest."""

import pytest
from torchgate.runner import estimate
from torchgate.runner.model import Suite
from torchgate.runner.schedule import Machine, Need

from tests.support.virtual import launch

NODE = Machine(cores=60, memory=100, gpus=1)


@pytest.mark.parametrize(
    "traits, seconds",
    [
        ({}, 120),
        ({"need": Need(memory=50)}, 3600),
        ({"need": Need(gpu_shares=1)}, 2400),
        ({"need": Need(gpu_shares=1), "gpu_part": 0.5}, 1200),
        ({"need": Need(gpu_shares=1), "gpu_part": 0}, 600),  # the GPU has room for 12 guests
        ({"need": Need(lock="tree")}, 7200),
        ({"divisible": False}, 3600),
    ],
)
def test_two_suites_of_an_hour_take_as_long_as_the_busiest_resource(traits, seconds):
    suites = [Suite(name, launch(name), seconds=3600, **traits) for name in "ab"]
    half_done = [estimate.Work(suite, spent=1800, part=0.5) for suite in suites]
    assert estimate.expected_seconds(suites, NODE) == pytest.approx(seconds)
    assert estimate.seconds_left(half_done, NODE) == pytest.approx(seconds / 2, rel=0.01)
