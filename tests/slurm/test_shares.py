import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from torchgate.runner.model import Suite
from torchgate.runner.schedule import Machine, Need
from torchgate.slurm.shares import Load, deal, load

from tests.support.virtual import launch


@pytest.mark.parametrize(
    ("need", "gpus", "expected"),
    [
        (Need(gpu_shares=1), 0, (1, None)),
        (Need(gpu_shares=1), 4, (4, None)),
        (Need(cores=4, gpu_shares=3, gpus=math.inf), 0, (4, None)),
        (Need(cores=4, gpu_shares=3, gpus=math.inf), 4, (48, None)),
        (Need(cores=4, gpu_shares=3, gpus=2), 4, (24, None)),
        (Need(lock="port 6789"), 0, (1, None)),
        (Need(lock="tree"), 0, (48, "tree")),
    ],
)
def test_a_suite_weighs_what_it_holds_of_a_node(need, gpus, expected):
    assert load(Suite("test_a", None, need, seconds=48), Machine(48, 1 << 40, gpus))[:2] == expected


@given(
    st.lists(st.builds(Load, st.floats(0.1, 1000), st.sampled_from([None, None, "tree"]), st.just(1))),
    st.integers(1, 40),
)
def test_each_suite_is_in_one_share_and_the_shares_are_even(loads, tasks):
    shares = deal({str(number): load for number, load in enumerate(loads)}, tasks)
    assert sorted(int(name) for share in shares for name in share) == list(range(len(loads)))
    assert len(shares) <= tasks and sum(any(loads[int(name)].lock for name in share) for share in shares) <= 1
    largest = max([sum(load.seconds for load in loads if load.lock), *(load.seconds for load in loads)])
    bound = sum(load.seconds for load in loads) / tasks + largest
    assert all(0 < sum(loads[int(name)].seconds for name in share) <= bound + 1e-6 for share in shares)


@pytest.mark.parametrize(
    "fields, parts",
    [({}, 10), ({"seconds": 500}, 1), ({"divisible": False}, 1), ({"start": None}, 1)],
)
def test_only_a_long_suite_whose_tests_stand_alone_is_split(fields, parts):
    assert (
        load(Suite(**{"name": "a", "start": launch("a"), "seconds": 3000, **fields}), Machine(4, 1)).most_parts == parts
    )


def test_the_parts_of_a_long_suite_go_to_different_tasks():
    shares = deal({"long": Load(90, None, 10), "short": Load(6, None, 10)}, 3)
    assert shares == [{"long": (0, 3), "short": (0, 1)}, {"long": (1, 3)}, {"long": (2, 3)}]
