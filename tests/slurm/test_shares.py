import pytest
from hypothesis import given
from hypothesis import strategies as st
from torchgate.runner.model import Suite
from torchgate.runner.schedule import PORTS, Machine, Need
from torchgate.slurm.shares import Load, deal, load


@pytest.mark.parametrize(
    ("need", "gpus", "expected"),
    [
        (Need(gpu_shares=1), 0, (1, None)),
        (Need(gpu_shares=1), 4, (4, None)),
        (Need(cores=4, gpu_shares=3, all_gpus=True), 0, (4, None)),
        (Need(cores=4, gpu_shares=3, all_gpus=True), 4, (48, None)),
        (Need(lock=PORTS), 0, (48, None)),
        (Need(lock="tree"), 0, (48, "tree")),
    ],
)
def test_a_suite_weighs_what_it_holds_of_a_node(need, gpus, expected):
    assert load(Suite("test_a", None, need, seconds=48), Machine(48, 1 << 40, gpus)) == expected


@given(st.lists(st.builds(Load, st.floats(0.1, 1000), st.sampled_from([None, None, "tree"]))), st.integers(1, 40))
def test_each_suite_is_in_one_share_and_the_shares_are_even(loads, tasks):
    shares = deal({str(number): load for number, load in enumerate(loads)}, tasks)
    assert sorted(int(name) for share in shares for name in share) == list(range(len(loads)))
    assert len(shares) <= tasks and sum(any(loads[int(name)].lock for name in share) for share in shares) <= 1
    largest = max([sum(load.seconds for load in loads if load.lock), *(load.seconds for load in loads)])
    bound = sum(load.seconds for load in loads) / tasks + largest
    assert all(0 < sum(loads[int(name)].seconds for name in share) <= bound + 1e-6 for share in shares)
