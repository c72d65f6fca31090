"""Budgets that end at any moment, with scripted workers on a virtual clock."""

import tempfile
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from torchgate.kinds.topics import Topic
from torchgate.model.results import EXIT, LISTING, Outcome, Status
from torchgate.model.verdict import judge
from torchgate.runner.model import Suite
from torchgate.runner.schedule import Machine
from torchgate.store.timings import NOT_TIMED, Timing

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

BAD = [FAILS, TEARDOWN_FAILS, CRASHES]
ENDS = st.sampled_from([*BAD, *[PASSES, SKIPS] * 3, after("t0", CRASHES), after("t1", TEARDOWN_FAILS)])


@st.composite
def suites(draw):
    ends = draw(st.lists(ENDS, min_size=1, max_size=24))
    fixtures = [(0, draw(st.integers(0, len(ends) - 1)))]
    tests = {f"t{number}": end for number, end in enumerate(ends)}
    serial = draw(st.lists(st.sampled_from(list(tests)), max_size=1))
    timing = draw(st.sampled_from([NOT_TIMED, *(Timing(1 + len(ends) * s, 0, len(ends), 1, s) for s in (0.1, 1, 5))]))
    return Script(tests, fixtures=fixtures, serial=serial, can_fork=draw(st.booleans())), timing


@settings(max_examples=100)
@given(st.lists(suites(), min_size=1, max_size=4), st.integers(4, 60), st.integers(1, 3), st.integers(0, 2))
def test_a_sample_ends_in_time_and_keeps_each_failure_and_a_resume_has_all(drawn, seconds, cores, retries):
    node = Node({f"s{number}": script for number, (script, _) in enumerate(drawn)}, Machine(cores, 1 << 40))
    node.timings = {f"s{number}": timing for number, (_, timing) in enumerate(drawn)}
    with tempfile.TemporaryDirectory() as out:
        sample = node.run(Path(out), budget=seconds, retries=retries)
        assert node.clock.now <= 1.1 * seconds + 1 or any(
            suite.failed or suite.tally()["flaky"] for suite in sample.suites.values()
        )
        for process in node.processes:
            script, results = node.scripts[process.suite], sample.suites[process.suite, None].tests
            assert all(results[test].outcome.counts for test in process.history[:-1] if script.tests[test] in BAD)
        for name, script in node.scripts.items():
            results = sample.suites[name, None].tests
            assert all(result.is_final for result in sample.suites[name, None].failures().values())
            assert not [test for test in results if script.tests[test] in (PASSES, SKIPS) and results[test].has_failed]
        whole = node.run(Path(out), retries=retries)
    for name, script in node.scripts.items():
        results = whole.suites[name, None].tests
        assert all(results[test].outcome is not Outcome.NOT_RUN for test in script.tests)
        assert all(results[test].outcome.counts for test, end in script.tests.items() if end in BAD)


def timed(tests, pace=1, listing=1):
    return Timing(listing + tests * pace, 0, tests, listing, pace)


def in_order(*names):
    return [Suite(name, launch(name), divisible=False, in_order=True) for name in names]


def test_a_test_that_a_replay_needs_stays_in_the_sample(tmp_path):
    """The skip is to be checked in another process, for which the suite has no time left."""
    slow = in_turn(replace(TEARDOWN_FAILS, seconds=9), PASSES)
    others = {name: Script({"a": replace(PASSES, seconds=9)}) for name in "tuvwxyz"}
    node = Node({"s": Script({"a": slow, "b": SKIPS}, fixtures=[(0, 1)]), **others}, topics={"s": Topic("", 1.1)})
    tests = node.run(tmp_path, budget=60).suites["s", None].tests
    assert [result.outcome for result in tests.values()] == [Outcome.FLAKY, Outcome.SKIPPED]


@given(
    st.sampled_from([HANGS, -6]),
    st.lists(st.fixed_dictionaries({"budget": st.integers(3, 90), "only_failed": st.booleans()}), max_size=3),
    st.sampled_from([NOT_TIMED, Timing(300, 0, 30, 1, 10)]),
)
def test_no_sample_undoes_a_bad_exit(end, resumes, timing):
    tests = {f"t{number}": PASSES for number in range(30)}
    node = Node({"s": Script(tests, exit=lambda history: end if "t29" in history else 0)}, timings={"s": timing})
    with tempfile.TemporaryDirectory() as out:
        for options in [{"retries": 0}, *resumes, {}]:
            suite = node.run(Path(out), **options).suites["s", None]
            assert EXIT in suite.failures() and suite.total == 31


def test_a_sample_does_not_finish_the_repeat_of_a_bad_exit_and_a_whole_run_does(tmp_path):
    tests = {f"t{number}": PASSES for number in range(30)}
    Node({"s": Script(tests, exit=lambda _: -6)}).run(tmp_path)
    (node := Node({"s": Script(tests)})).run(tmp_path, only_failed=True)
    journal = tmp_path / "journal.jsonl"
    journal.write_text(journal.read_text().rpartition('"test": "t9"')[0])  # as if it were killed
    assert node.run(tmp_path, budget=9).suites["s", None].status is Status.BROKEN
    assert judge(node.run(tmp_path)).accepted and judge(node.run(tmp_path, budget=9)).accepted


@pytest.mark.parametrize(
    "slow, name", [(Script({"a": PASSES}, listing=999), LISTING), (Script({"a": NEVER_ENDS}), "a")]
)
def test_what_the_end_cuts_off_has_no_result_and_a_resume_finds_the_hang(tmp_path, slow, name):
    node = Node({"s": slow, "t": Script({"a": PASSES})}, Machine(2, 1 << 40))
    results = node.run(tmp_path, budget=30, test_timeout=100)
    assert judge(results).accepted and list(results.suites["s", None].cut_off) == [name] and node.clock.now < 33
    assert not judge(node.run(tmp_path, test_timeout=100)).accepted


@pytest.mark.parametrize("suites", [None, in_order("s")])
@pytest.mark.parametrize("seconds", range(12, 40, 3))
def test_failures_that_a_retry_forgives_never_count_and_their_retries_fit_in_the_time(tmp_path, suites, seconds):
    tests = {f"t{number}": in_turn(FAILS, PASSES) if number % 3 == 1 else PASSES for number in range(60)}
    node = Node({"s": Script(tests)})
    assert not node.run(tmp_path, suites, budget=seconds).suites["s", None].failed
    assert node.clock.now <= 1.1 * seconds + 2


def test_a_failure_of_an_interrupted_run_is_settled_however_small_the_budget(tmp_path):
    script = Script({"a": in_turn(replace(FAILS, seconds=8), replace(PASSES, seconds=8)), "b": PASSES}, listing=5)
    (node := Node({"s": script}, timings={"s": timed(2, 8, 5)})).run(tmp_path)
    journal = tmp_path / "journal.jsonl"
    journal.write_text(journal.read_text().partition('"test": "b"')[0])
    assert node.run(tmp_path, budget=2).suites["s", None].tally() == {Outcome.FLAKY: 1}


def test_a_suite_that_relies_on_its_order_is_taken_from_its_start_and_resumed_whole(tmp_path):
    tests = {f"t{number}": lambda history, n=number: PASSES if len(history) == n else FAILS for number in range(40)}
    node = Node({"s": Script(tests)}, Machine(2, 1 << 40))
    sample = node.run(tmp_path, in_order("s"), budget=20)
    assert judge(sample).accepted and 10 < sample.suites["s", None].total < 20
    assert node.run(tmp_path, in_order("s")).tally() == {Outcome.PASSED: 40} and node.histories() == [list(tests)]


@pytest.mark.parametrize("timing", [NOT_TIMED, timed(40)])
@pytest.mark.parametrize("budgets", [[20], [20, 20, 20, 20, 20, 20]])
def test_samples_and_a_resume_find_what_a_shared_teardown_finds(tmp_path, timing, budgets):
    tests = {f"t{number}": PASSES for number in range(39)} | {"z": after("t0", TEARDOWN_FAILS)}
    node = Node({"s": Script(tests, fixtures=[(0, 39)])}, timings={"s": timing})
    for seconds in budgets:
        node.run(tmp_path, budget=seconds)
    assert list(node.run(tmp_path).suites["s", None].failures()) == ["z"]


@pytest.mark.parametrize("teardown", [TEARDOWN_FAILS, CRASHES])
@pytest.mark.parametrize("budgets", [[30], [30, 30, 30]])
def test_a_bad_teardown_counts_once_whichever_test_was_the_last(tmp_path, teardown, budgets):
    tests = {f"t{number}": PASSES for number in range(200)}
    node = Node({"s": Script(tests, fixtures=[(0, 199)], teardown=teardown)}, timings={"s": timed(200)})
    for seconds in budgets:
        (failure,) = node.run(tmp_path, budget=seconds).suites["s", None].failures()
        assert failure != "t199"
    assert list(node.run(tmp_path).suites["s", None].failures()) == ["t199"]


def test_a_small_group_is_taken_whole_and_in_order(tmp_path):
    tests = {f"t{number}": PASSES for number in range(200)}
    node = Node({"s": Script(tests, fixtures=[(at, at + 3) for at in range(0, 200, 4)])}, timings={"s": timed(200)})
    node.run(tmp_path, budget=60)
    (numbers,) = ([int(test[1:]) for test in history] for history in node.histories())
    assert numbers and numbers == [number + step for number in numbers[::4] for step in range(4)]


def test_on_a_slow_machine_each_suite_gives_up_the_end_of_its_sample(tmp_path):
    slow = Script({f"t{number}": replace(PASSES, seconds=3) for number in range(200)})
    node = Node(dict.fromkeys("stuv", slow), timings=dict.fromkeys("stuv", timed(200)))
    sizes = [suite.total for suite in node.run(tmp_path, budget=300).suites.values()]
    assert min(sizes) > 15 and node.clock.now < 330


def test_a_brief_subsystem_runs_though_a_weightier_suite_overruns(tmp_path):
    node = Node({"big": Script({"a": replace(PASSES, seconds=999)}), "small": Script({"a": PASSES})})
    node.timings = {"big": timed(1, 49), "small": timed(1)}
    node.topics = {"big": Topic("nn", 300), "small": Topic("JIT", 30)}
    assert node.run(tmp_path, budget=300, test_timeout=999).suites["small", None].tally() == {Outcome.PASSED: 1}


def test_a_failure_pulls_in_quick_tests_of_its_class_before_slow_ones(tmp_path):
    slow = {f"test_slow{number}": 3.9 for number in range(60)}
    tests = {f"T.{name}": PASSES for name in [*slow, *(f"test_{number}" for number in range(40))]}
    timings = {"s": Timing(999, 0, len(tests), 1, 1, slow)}
    (other := tmp_path / "other").mkdir()
    sound = Node({"s": Script(tests)}, timings=timings).run(other, budget=40).suites["s", None].tests
    node = Node({"s": Script(tests | {next(iter(sound)): FAILS})}, timings=timings)
    relatives = node.run(tmp_path, budget=40, retries=0).suites["s", None].tests.keys() - sound.keys()
    assert relatives and not [test for test in relatives if "slow" in test]
