import math
from collections import deque

from hypothesis import given
from hypothesis import strategies as st
from torchgate.runner.model import Suite, with_urgency
from torchgate.runner.schedule import GPU_SHARES, Grant, Machine, Need, choose
from torchgate.runner.shards import Sharding, groups

machines = st.builds(Machine, st.integers(1, 16), st.integers(1, 64), st.integers(0, 4))
needs = st.builds(
    Need,
    cores=st.integers(1, 4),
    memory=st.integers(0, 80),
    gpu_shares=st.integers(0, GPU_SHARES),
    gpus=st.sampled_from([1, 2, math.inf]),
    lock=st.sampled_from([None, None, "tree", "ports"]),
    alone=st.sampled_from([False] * 5 + [True]),
)


@given(machines, st.lists(needs, max_size=40), st.randoms())
def test_everything_runs_and_nothing_is_over_committed(machine, waiting, random):
    running = []
    while waiting or running:
        chosen = dict(choose(machine, list(running), waiting))
        running += chosen.values()
        waiting = [need for index, need in enumerate(waiting) if index not in chosen]
        held = [grant.need for grant in running]
        locks = [need.lock for need in held if need.lock]
        assert running
        assert sum(need.cores for need in held) <= machine.cores
        assert sum(need.memory for need in held) <= machine.memory
        for gpu in range(machine.gpus):
            assert sum(grant.need.gpu_shares for grant in running if gpu in grant.gpus) <= GPU_SHARES
        assert len(locks) == len(set(locks))
        assert len(held) == 1 or not any(need.alone for need in held)
        running.pop(random.randrange(len(running)))


def test_a_wide_need_is_not_starved_by_narrow_ones():
    assert not list(choose(Machine(16, 1), [Grant(Need())] * 13, [Need(cores=4), Need()]))


def test_a_suite_that_takes_all_gpus_goes_first_where_there_are_any():
    needs = {"long": (Need(gpu_shares=1), 90), "locked": (Need(lock="tree"), 30), "also": (Need(lock="tree"), 40)}
    needs["wide"] = Need(gpu_shares=GPU_SHARES, gpus=math.inf), 1
    suites = [Suite(name, None, need, seconds=seconds) for name, (need, seconds) in needs.items()]

    def order(gpus):
        return [suite.name for suite in sorted(with_urgency(suites, gpus), key=lambda suite: -suite.urgency)]

    assert order(gpus=2) == order(gpus=1) == ["wide", "also", "locked", "long"]
    assert order(gpus=0) == ["also", "locked", "long", "wide"]


def test_workers_spread_over_the_gpus_before_they_share_one():
    chosen = choose(Machine(5, 1, gpus=4), [], [Need(gpu_shares=1)] * 5)
    assert [grant.gpus for _, grant in chosen] == [(0,), (1,), (2,), (3,), (0,)]


@given(st.lists(st.sampled_from("ABC"), max_size=30), st.sets(st.sampled_from("ABC")))
def test_stealing_loses_no_test_and_cuts_no_shared_fixture(classes, shared):
    tests = [f"{cls}.test_{number}" for number, cls in enumerate(sorted(classes))]
    lane = deque(tests)
    spans = [[at for at, test in enumerate(tests) if test[0] == cls] for cls in shared]
    taken = Sharding(True, groups(tests, [(span[0], span[-1]) for span in spans if span])).split(lane)
    assert [*lane, *taken] == tests
    assert lane or not tests
    assert not {test[0] for test in lane} & {test[0] for test in taken} & shared
