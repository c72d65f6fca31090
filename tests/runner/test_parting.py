"""On a node with a GPU, tests for the CPU hold none, and have the outcomes that they would have with one."""

import json
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st
from torchgate.kinds.topics import Topic
from torchgate.model.results import EXIT, Outcome
from torchgate.runner.model import Suite
from torchgate.runner.schedule import Grant, Machine, Need, choose
from torchgate.store import timings
from torchgate.store.timings import Timing

from tests.support.devices import check_parted_run
from tests.support.virtual import CRASHES, FAILS, HIDING, PASSES, SKIPS, Node, Script, launch

GPU = {"STANDIN_GPU": "cuda"}
WHERE = "count(os.environ['CUDA_VISIBLE_DEVICES'])"
ASKS = replace(PASSES, asked_for_gpu=True)


def test_each_test_has_the_outcome_of_the_plain_run(each_tree):
    check_parted_run(each_tree, **GPU)


@pytest.mark.parametrize(
    "body, seen",
    [
        ("", "-1"),
        ("needs_gpu = unittest.skipUnless(torch.cuda.is_available(), 'No GPU')", "-1"),
        ("DEVICE = 'cuda' if torch.cuda.is_available() else 'cpu'", "0"),
        ("def setUpModule(): pass", "0"),
        ("assert torch.cuda.is_available()", "0"),
    ],
    ids=["no question", "a skip", "a device is chosen", "a shared fixture", "no import without a GPU"],
)
def test_a_test_that_names_no_device_keeps_its_gpu_where_that_could_matter(tree, body, seen):
    tree.add(body, test_1=WHERE)
    assert (tree.run("--jobs", 4, **GPU).tally(), tree.calls()) == ({"passed": 1}, [seen])


def test_a_suite_keeps_its_gpu_if_it_is_distributed_or_has_a_rule_or_there_are_no_further_cores(tree):
    for name in ("test_a", "distributed/test_b"):
        tree.add(name=name, test_1=WHERE)
    rules = tree.rules('rule = [{suite = "test_a", action = "gpus", gpus = 1, reason = "Needs it"}]')
    for options in (["--jobs", 4, "--rules", rules], ["--jobs", 3]):
        tree.run(*options, **GPU, CUDA_VISIBLE_DEVICES="0")
        assert tree.calls() == ["0", "0"]


def test_the_next_plan_knows_how_long_a_suite_holds_a_gpu(tree):
    tree.add(test_1="time.sleep(3)")
    tree.run("--jobs", 4, **GPU)
    learned = json.loads((tree.folder / "cache/torchgate/timings-cuda.json").read_text())
    assert 0 < learned["tests"]["test_a"][-1] < 1


def test_suites_that_wait_for_a_gpu_leave_the_cores_to_others():
    on_gpu = Need(gpu_shares=1)
    chosen = choose(Machine(4, 1, gpus=1), [Grant(on_gpu, (0,))] * 3, [on_gpu] * 9 + [Need()] * 2)
    assert [index for index, _ in chosen] == [9]


def on_gpu_node(scripts, cores, **fields):
    suites = [Suite(name, launch(name), Need(gpu_shares=1), without_gpus=HIDING) for name in scripts]
    return Node(scripts, Machine(cores, 1 << 40, gpus=1), **fields), suites


def generic(count, end=PASSES):
    names = [f"T{device.upper()}.test_{at}_{device}" for device in ("cpu", "cuda") for at in range(count)]
    return Script(dict.fromkeys(names, end), can_fork=False)


def test_the_cores_run_the_tests_for_the_cpu_while_the_gpu_runs_its_variants(tmp_path):
    node, suites = on_gpu_node({name: generic(300) for name in "abc"}, cores=16)
    assert node.run(tmp_path, suites).tally() == {Outcome.PASSED: 1800}
    assert all(test.endswith("_cpu") == each.is_hidden for each in node.processes for test in each.history)
    assert node.clock.now < 1.05 * 300


@given(st.lists(st.sampled_from([PASSES, ASKS, SKIPS, FAILS, CRASHES]), min_size=1, max_size=12), st.integers(0, 30))
def test_only_a_result_that_no_gpu_can_change_is_kept_from_a_process_without_one(ends, budget):
    tests = {f"TCPU.test_{at}_cpu": end for at, end in enumerate(ends)}
    node, suites = on_gpu_node({"s": Script(tests)}, cores=5)
    with tempfile.TemporaryDirectory() as out:
        if budget:
            node.run(Path(out), suites, budget=budget)
        earlier = node.processes if budget else []
        results = node.run(Path(out), suites).suites["s", None].tests
    with_gpu = {test for each in [*earlier, *node.processes] if not each.is_hidden for test in each.history}
    assert with_gpu >= {test for test in tests if tests[test] is not PASSES}
    assert {test: results[test].outcome.value for test in tests} == {
        test: getattr(end, "outcome", "crashed") for test, end in tests.items()
    }


def test_a_bad_exit_that_needs_the_gpu_is_seen_even_if_no_test_does(tmp_path):
    node, suites = on_gpu_node({"s": Script({"a": PASSES}, exit=lambda history: 0 if history else -6)}, cores=5)
    assert EXIT in node.run(tmp_path, suites).suites["s", None].failures()


def test_a_budget_reaches_each_subsystem_and_spends_the_gpu_on_its_variants(tmp_path):
    scripts = {f"s{number}": generic(500) for number in range(12)}
    known = dict.fromkeys(scripts, Timing(501, 0, 500, 1, 1))
    node, suites = on_gpu_node(scripts, 64, timings=known, topics={name: Topic(name, 100) for name in scripts})
    results = node.run(tmp_path, suites, budget=120)
    for suite in results.suites.values():
        assert {test.rpartition("_")[2] for test in suite.tests} == {"cpu", "cuda"}
    on_gpu = [test for each in node.processes if not each.is_hidden for test in each.history]
    assert len(on_gpu) > 0.7 * 3 * 120 and all(test.endswith("_cuda") for test in on_gpu)
    assert node.clock.now < 1.1 * 120


@pytest.mark.parametrize("seconds", range(8, 30, 3))
def test_a_budget_never_drops_a_failure_that_was_handed_over(tmp_path, seconds):
    tests = {**generic(100).tests, "TCPU.test_0_cpu": replace(FAILS, asked_for_gpu=True)}
    node, suites = on_gpu_node({"s": Script(tests)}, cores=5)
    with mock.patch.object(timings, "failures", lambda _: {"s": ["TCPU.test_0_cpu"]}):  # which puts it first
        assert list(node.run(tmp_path, suites, budget=seconds).suites["s", None].failures()) == ["TCPU.test_0_cpu"]
