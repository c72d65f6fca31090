"""On a node with a GPU, tests for the CPU hold no share of it, and keep their outcomes."""

import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from torchgate.kinds.topics import Topic
from torchgate.model.operators import is_cpu_variant
from torchgate.model.results import Outcome
from torchgate.runner.model import Suite
from torchgate.runner.schedule import GUESTS, Grant, Machine, Need, as_guest, choose
from torchgate.store.timings import Timing

from tests.support.devices import LONG, check_parted_run
from tests.support.virtual import CRASHES, FAILS, PASSES, SKIPS, Node, Script, launch

GPU = {"STANDIN_GPU": "cuda"}
WHERE = "count(os.environ.get('NUM_PARALLEL_PROCS', 'guest'))"


def test_each_test_has_the_outcome_of_the_plain_run(each_tree):
    check_parted_run(each_tree, **GPU)


@pytest.mark.parametrize(
    "name, body, seen",
    [
        ("test_a", "", "guest"),
        ("test_a", "DEVICE = 'cuda'", "3"),
        ("test_cpu_only", "DEVICE = 'cuda'", "guest"),
        ("test_a", "def setUpModule(): pass", "3"),
        ("distributed/test_a", "", "guest"),  # it has the whole GPU, and so no limit on its memory
    ],
)
def test_a_test_that_names_no_device_is_a_guest_if_its_suite_is_for_the_cpu(tree, name, body, seen):
    tree.add(LONG + body, name, test_1=WHERE)
    run = tree.run("--jobs", 4, **GPU)
    assert (run.tally(name), tree.calls()) == ({"passed": 1}, [seen])
    assert (run.out / f"logs/{name}.cpu.log").exists() == (seen == "guest" and "distributed" not in name)


@pytest.mark.parametrize(
    "jobs, env, rule",
    [
        (4, GPU, '{suite = "test_a", action = "gpus", gpus = 1, reason = "Needs it"}'),
        (4, {"STANDIN_GPU": "rocm"}, ""),
        (4, {**GPU, "PYTORCH_TEST_CUDA_MEM_LEAK_CHECK": "1"}, ""),
        (3, GPU, ""),
    ],
    ids=["a gpus rule", "ROCm", "the leak check", "no further cores"],
)
def test_what_keeps_a_suite_from_being_parted(tree, jobs, env, rule):
    tree.add(LONG, test_1="pass")
    run = tree.run("--jobs", jobs, "--rules", tree.rules(f"rule = [{rule}]"), **env)
    assert run.tally() == {"passed": 1}
    assert not list(run.out.glob("logs/*.cpu.log"))


def test_a_short_suite_runs_its_tests_for_both_devices_in_one_process(tree):
    tree.add("""
        EARLIER = []
        class TCPU(TestCase):
            def test_1_cpu(self):
                EARLIER.append(1)
        class TCUDA(TestCase):
            def test_1_cuda(self):
                assert EARLIER
    """)
    assert tree.run("--jobs", 4, **GPU).tally() == {"passed": 2}


def test_fail_fast_retries_a_guests_failure_with_a_share(tree):
    tree.add(LONG, test_1=f"{WHERE}\nassert 'NUM_PARALLEL_PROCS' in os.environ", test_2="time.sleep(3)")
    run = tree.run("--jobs", 4, "--fail-fast", **GPU)
    assert (run.outcomes()["T.test_1"], tree.calls()) == ("flaky", ["3", "guest"])


def test_tests_whose_guest_cannot_start_run_with_a_share(tree):
    tree.add(LONG + "assert 'NUM_PARALLEL_PROCS' in os.environ", test_1=WHERE)
    assert (tree.run("--jobs", 4, **GPU).tally(), tree.calls()) == ({"passed": 1}, ["3"])


def test_the_next_plan_knows_how_long_a_suite_holds_a_gpu(tree):
    tree.add(LONG, test_1="time.sleep(3)")
    tree.run("--jobs", 4, **GPU)
    learned = json.loads((tree.folder / "cache/torchgate/timings-cuda.json").read_text())
    assert 0 < learned["tests"]["test_a"][-1] < 1


def test_a_budget_grows_the_sample_of_a_suite_that_hardly_held_the_gpu(tree):
    tree.add(**{f"test_{at}": "time.sleep(0.05)\nassert False" for at in range(60)})
    learned = {"format": 1, "suites": {"test_a": [600, 0]}, "tests": {"test_a": [60, 0.5, 10, {}, 0.0]}}
    file = tree.folder / "cache/torchgate/timings-cuda.json"
    file.parent.mkdir(parents=True)
    file.write_text(json.dumps(learned))
    run = tree.run("--jobs", 4, "--budget", 60, "--retries", 1, **GPU)
    assert run.tally() == {"failed": 60}


def test_suites_that_wait_for_a_gpu_leave_the_cores_to_others():
    on_gpu = Need(gpu_shares=1)
    chosen = choose(Machine(4, 1, gpus=1), [Grant(on_gpu, (0,))] * 3, [on_gpu] * 9 + [Need()] * 2)
    assert [index for index, _ in chosen] == [9]


def test_guests_spread_over_the_gpus_up_to_their_limit():
    chosen = choose(Machine(64, 1, gpus=2), [], [as_guest(Need(gpu_shares=1))] * 40 + [Need(gpu_shares=1)] * 9)
    assert [grant.gpus for _, grant in chosen] == [(0,), (1,)] * (GUESTS + 3)


def on_gpu_node(scripts, cores, **fields):
    suites = [Suite(name, launch(name), Need(gpu_shares=1), is_for_cpu=is_cpu_variant) for name in scripts]
    return Node(scripts, Machine(cores, 1 << 40, gpus=1), **fields), suites


def generic(count, end=PASSES):
    names = [f"T{device.upper()}.test_{at}_{device}" for device in ("cpu", "cuda") for at in range(count)]
    return Script(dict.fromkeys(names, end), can_fork=False)


def test_the_cores_run_the_tests_for_the_cpu_while_the_gpu_runs_its_variants(tmp_path):
    node, suites = on_gpu_node({name: generic(300) for name in "abc"}, cores=16)
    assert node.run(tmp_path, suites).tally() == {Outcome.PASSED: 1800}
    assert all(test.endswith("_cpu") == each.is_guest for each in node.processes for test in each.history)
    assert node.clock.now < 1.05 * 300


@given(st.lists(st.sampled_from([PASSES, SKIPS, FAILS, CRASHES]), min_size=1, max_size=12), st.integers(0, 30))
def test_a_sample_keeps_each_failure_of_either_lane_and_a_resume_has_all(ends, budget):
    names = ("TCPU.test_{}_cpu", "TCUDA.test_{}_cuda")
    tests = {name.format(at): end for name in names for at, end in enumerate(ends)}
    node, suites = on_gpu_node({"s": Script(tests)}, cores=5)
    with tempfile.TemporaryDirectory() as out:
        if budget:
            failures = node.run(Path(out), suites, budget=budget).suites["s", None].failures()
            ended = {test for each in node.processes for test in each.history[:-1]}
            assert {test for test in ended if tests[test] is FAILS} <= failures.keys()
            assert all(tests[test] in (FAILS, CRASHES) for test in failures)
        results = node.run(Path(out), suites).suites["s", None].tests
    expected = {test: getattr(end, "outcome", "crashed") for test, end in tests.items()}
    assert {test: results[test].outcome.value for test in tests} == expected


def test_a_budget_reaches_each_subsystem_and_spends_the_gpu_on_its_variants(tmp_path):
    scripts = {f"s{number}": generic(500) for number in range(12)}
    known = dict.fromkeys(scripts, Timing(501, 0, 500, 1, 1))
    node, suites = on_gpu_node(scripts, 64, timings=known, topics={name: Topic(name, 100) for name in scripts})
    results = node.run(tmp_path, suites, budget=120)
    for suite in results.suites.values():
        assert {test.rpartition("_")[2] for test in suite.tests} == {"cpu", "cuda"}
    on_gpu = [test for each in node.processes if not each.is_guest for test in each.history]
    assert len(on_gpu) > 0.7 * 3 * 120 and all(test.endswith("_cuda") for test in on_gpu)
    assert node.clock.now < 1.1 * 120
