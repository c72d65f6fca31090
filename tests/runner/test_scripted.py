"""Whole runs of the real runner, with scripted workers on a virtual clock."""

import pytest
from torchgate.model.verdict import judge
from torchgate.runner.model import Suite
from torchgate.runner.schedule import Machine
from torchgate.runner.shards import PROCESS_SECONDS
from torchgate.worker.protocol import Ended, Exit

from tests.support.virtual import (
    CRASHES,
    FAILS,
    HANGS,
    NEVER_ENDS,
    PASSES,
    SKIPS,
    TEARDOWN_FAILS,
    Node,
    Script,
    after,
    in_turn,
    launch,
)


def outcomes(results, suite="s"):
    return " ".join(result.outcome.value for result in results.suites[suite, None].tests.values())


def processes(node):
    """A + marks a new interpreter."""
    return " ".join("".join(each.history) + "+" * (not each.forked) for each in node.processes if each.history)


def alike(count, seconds):
    return {f"t{number:03}": Ended("passed", seconds=seconds) for number in range(count)}


def cores(count):
    return Machine(count, 1 << 40)


@pytest.mark.parametrize(
    "b, retries, expected, ran",
    [
        (PASSES, 2, "passed passed passed", "abc"),
        (SKIPS, 2, "passed skipped passed", "abc"),
        (FAILS, 0, "passed failed passed", "abc+"),
        (FAILS, 1, "passed failed passed", "abc b+"),
        (FAILS, 2, "passed failed passed", "abc b b+"),
        (in_turn(FAILS, PASSES), 2, "passed flaky passed", "abc b"),
        (in_turn(FAILS, SKIPS), 2, "passed failed passed", "abc b b+"),
        (after("a", FAILS), 2, "passed flaky passed", "abc b"),
        (CRASHES, 0, "passed crashed passed", "ab+ c+"),
        (CRASHES, 2, "passed crashed passed", "ab c b b+"),
        (Exit(0), 0, "passed crashed passed", "ab+ c+"),
        (in_turn(CRASHES, PASSES), 2, "passed flaky passed", "ab c b ab+"),
        (after("a", CRASHES), 2, "passed crashed passed", "ab c b ab+"),
        (NEVER_ENDS, 5, "passed timeout passed", "ab c+ b+"),
        (in_turn(NEVER_ENDS, PASSES), 2, "passed flaky passed", "ab c+ b+ ab+"),
        (after("a", NEVER_ENDS), 2, "passed timeout passed", "ab c+ b+ ab+"),
        (after("a", TEARDOWN_FAILS), 2, "passed error passed", "abc abc+ abc+"),
        (in_turn(TEARDOWN_FAILS, PASSES), 2, "passed flaky passed", "abc abc+"),
    ],
)
def test_a_fault_between_two_passes(tmp_path, b, retries, expected, ran):
    node = Node({"s": Script({"a": PASSES, "b": b, "c": PASSES})})
    results = node.run(tmp_path, retries=retries)
    assert (outcomes(results), processes(node)) == (expected, ran)
    assert judge(results).accepted == (expected.split()[1] in ("passed", "skipped", "flaky"))


@pytest.mark.parametrize(
    "b, exit, retries, expected, ran",
    [
        (PASSES, in_turn(3), 0, "passed passed crashed", "ab+"),
        (PASSES, in_turn(-6), 2, "passed passed crashed", "ab ab+"),
        (PASSES, in_turn(-6, 0), 2, "passed passed flaky", "ab ab+"),
        (PASSES, in_turn(HANGS), 2, "passed passed timeout", "ab ab+"),
        (PASSES, in_turn(5), 0, "passed passed crashed", "ab+"),
        (FAILS, in_turn(1), 0, "passed failed crashed", "ab+"),
        (CRASHES, in_turn(-6), 0, "passed crashed crashed", "ab+"),
    ],
)
def test_a_bad_exit_counts_unless_its_replay_ends_well(tmp_path, b, exit, retries, expected, ran):
    node = Node({"s": Script({"a": PASSES, "b": b}, exit)})
    assert (outcomes(node.run(tmp_path, retries=retries)), processes(node)) == (expected, ran)


def test_the_replay_of_a_crash_runs_the_rest_of_its_group(tmp_path):
    tests = {"a": PASSES, "b": in_turn(CRASHES, PASSES), "c": after("a", TEARDOWN_FAILS), "d": PASSES}
    node = Node({"s": Script(tests, fixtures=((0, 2),))})
    assert outcomes(node.run(tmp_path)) == "passed flaky error passed"


def test_a_serial_test_takes_its_group_along(tmp_path):
    node = Node({"s": Script({"a": PASSES, "b": after("a", TEARDOWN_FAILS)}, fixtures=((0, 1),), serial=("a",))})
    assert outcomes(node.run(tmp_path)) == "passed error"


@pytest.mark.parametrize("alone, outcome", [(FAILS, "failed"), (PASSES, "passed"), (SKIPS, "skipped")])
def test_a_skip_after_a_failure_is_checked_in_another_process(tmp_path, alone, outcome):
    node = Node({"s": Script({"a": FAILS, "b": lambda history: SKIPS if history else alone, "c": PASSES})})
    assert (outcomes(node.run(tmp_path, retries=0)), processes(node)) == (f"failed {outcome} passed", "abc+ b+")


def test_the_suites_limit_leaves_the_rest_not_run(tmp_path):
    node = Node({"s": Script({"a": in_turn(FAILS, PASSES), "b": NEVER_ENDS, "c": PASSES})})
    assert outcomes(node.run(tmp_path, test_timeout=100, suite_timeout=20)) == "flaky timeout not-run"
    assert node.clock.now < 30


def test_a_suite_that_is_never_listed_is_broken(tmp_path):
    results = Node({"s": Script({"a": PASSES}, listing=11), "t": Script({"a": PASSES})}).run(tmp_path)
    assert judge(results).reasons == ["1 broken suite may hide any number of failures: s"]


@pytest.mark.parametrize("test, first", [(PASSES, "serial"), (in_turn(Exit(-9), PASSES), "killed for memory")])
def test_an_exclusive_test_waits_for_an_empty_machine(tmp_path, test, first):
    scripts = {"s": Script({"a": test}, serial=["a"] * (first == "serial")), "t": Script(alike(20, 5))}
    node = Node(scripts, cores(4))
    assert judge(node.run(tmp_path)).accepted
    *others, last = (each for each in node.processes if each.history)
    assert last.suite == "s" and last.began >= max(each.ended for each in others)


@pytest.mark.parametrize("can_fork", [True, False])
def test_idle_cores_share_a_long_suite_but_not_a_fixture(tmp_path, can_fork):
    tests = alike(200, 2)
    node = Node({"s": Script(tests, fixtures=[(90, 119)], can_fork=can_fork)}, cores(4))
    assert node.run(tmp_path).tally() == {"passed": 200}
    assert sorted(test for history in node.histories() for test in history) == list(tests)
    assert sum("".join(list(tests)[90:120]) in "".join(history) for history in node.histories()) == 1
    assert 400 / 4 < node.clock.now < 1.25 * 400 / 4


def test_a_last_retry_has_its_imports_done_while_the_other_tests_run(tmp_path):
    node = Node({"s": Script({"a": FAILS, **alike(100, 2)}, listing=9)}, cores(2))
    assert node.run(tmp_path).tally() == {"failed": 1, "passed": 100}
    assert processes(node).count("a+") == 1 and node.clock.now < 9 + 100 + 8


def test_many_slow_retries_share_the_cores(tmp_path):
    node = Node({"s": Script(dict.fromkeys(alike(40, 0), Ended("failed", "AssertionError", 8)))}, cores(4))
    assert {(each.outcome, each.attempts) for each in node.run(tmp_path).suites["s", None].tests.values()} == {
        ("failed", 3)
    }
    assert node.clock.now < 1.4 * 3 * 40 * 8 / 4


def test_a_suite_that_may_rely_on_its_order_is_never_split(tmp_path):
    node = Node({"s": Script(alike(100, 2))}, cores(2))
    node.run(tmp_path, [Suite("s", launch("s"), divisible=False, in_order=True)])
    assert node.histories() == [list(alike(100, 2))]


def test_a_suite_that_costs_more_to_start_than_to_run_is_not_split(tmp_path):
    node = Node({"s": Script(alike(10, 1), listing=8, can_fork=False)}, cores(4))
    node.run(tmp_path)
    assert len(node.processes) == 1


@pytest.mark.parametrize(
    "fields, sizes",
    [({}, [14, 14, 2]), ({"fixtures": [(5, 19)]}, [20, 10]), ({"listing": 40, "can_fork": False}, [30])],
)
def test_a_process_ends_after_ten_minutes_where_that_is_safe_and_cheap(tmp_path, fields, sizes):
    node = Node({"s": Script(alike(30, PROCESS_SECONDS / 11.5), **fields)}, has_timeouts=False)
    assert node.run(tmp_path, test_timeout=100).tally() == {"passed": 30}
    assert list(map(len, node.histories())) == sizes


@pytest.mark.parametrize("can_fork, most", [(True, 2), (False, 12)])
def test_mass_failure_costs_few_new_interpreters(tmp_path, can_fork, most):
    node = Node({"s": Script(dict.fromkeys(alike(100, 0), FAILS), can_fork=can_fork)})
    results = node.run(tmp_path)
    assert {(each.outcome, each.attempts) for each in results.suites["s", None].tests.values()} == {("failed", 3)}
    assert sum(not each.forked for each in node.processes) <= most
