"""Budgets that end at any moment, with scripted workers on a virtual clock."""

import tempfile
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from torchgate.model.results import EXIT, Outcome, Status
from torchgate.model.verdict import judge
from torchgate.runner.model import Suite
from torchgate.runner.schedule import Machine
from torchgate.store.timings import NOT_TIMED, Timing

from tests.support.virtual import (
    CRASHES,
    FAILS,
    HANGS,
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
    chosen = [Suite(f"s{number}", launch(f"s{number}"), timing=timing) for number, (_, timing) in enumerate(drawn)]
    with tempfile.TemporaryDirectory() as out:
        sample = node.run(Path(out), chosen, budget=seconds, retries=retries)
        assert node.clock.now <= 1.1 * seconds
        for process in node.processes:
            script, results = node.scripts[process.suite], sample.suites[process.suite, None].tests
            assert all(results[test].outcome.counts for test in process.history[:-1] if script.tests[test] in BAD)
        whole = node.run(Path(out), chosen, retries=retries)
    for name, script in node.scripts.items():
        results = whole.suites[name, None].tests
        assert all(results[test].outcome is not Outcome.NOT_RUN for test in script.tests)
        assert all(results[test].outcome.counts for test, end in script.tests.items() if end in BAD)


def test_a_test_that_a_replay_needs_stays_in_the_sample(tmp_path):
    """The skip is to be checked in another process, for which the suite has no time left."""
    slow = in_turn(replace(TEARDOWN_FAILS, seconds=9), PASSES)
    others = {name: Script({"a": replace(PASSES, seconds=9)}) for name in "tuvwxyz"}
    node = Node({"s": Script({"a": slow, "b": SKIPS}), **others})
    suites = [Suite(name, launch(name), weight=1 + (name == "s") / 10) for name in node.scripts]
    tests = node.run(tmp_path, suites, budget=60).suites["s", None].tests
    assert [result.outcome for result in tests.values()] == [Outcome.FLAKY, Outcome.SKIPPED]


@given(
    st.sampled_from([HANGS, -6]),
    st.lists(st.fixed_dictionaries({"budget": st.integers(3, 90), "only_failed": st.booleans()}), max_size=3),
    st.sampled_from([NOT_TIMED, Timing(300, 0, 30, 1, 10)]),
)
def test_no_sample_undoes_a_bad_exit(end, resumes, timing):
    tests = {f"t{number}": PASSES for number in range(30)}
    node = Node({"s": Script(tests, exit=lambda history: end if "t29" in history else 0)})
    suites = [Suite("s", launch("s"), timing=timing)]
    with tempfile.TemporaryDirectory() as out:
        for options in [{"retries": 0}, *resumes, {}]:
            suite = node.run(Path(out), suites, **options).suites["s", None]
            assert EXIT in suite.failures() and suite.total == 31


def test_a_sample_does_not_finish_the_repeat_of_a_bad_exit_and_a_whole_run_does(tmp_path):
    tests = {f"t{number}": PASSES for number in range(30)}
    Node({"s": Script(tests, exit=lambda _: -6)}).run(tmp_path)
    (node := Node({"s": Script(tests)})).run(tmp_path, only_failed=True)
    journal = tmp_path / "journal.jsonl"
    journal.write_text(journal.read_text().rpartition('"test": "t9"')[0])  # as if it were killed
    assert node.run(tmp_path, budget=9).suites["s", None].status is Status.BROKEN
    assert judge(node.run(tmp_path)).accepted and judge(node.run(tmp_path, budget=9)).accepted


@pytest.mark.parametrize("expected, status", [(1, Status.BROKEN), (12, Status.EXCLUDED)])
def test_a_listing_that_hangs_breaks_its_suite_and_a_slow_one_is_named(tmp_path, expected, status):
    node = Node({"s": Script({"a": PASSES}, listing=999), "t": Script({"a": PASSES})}, Machine(2, 1 << 40))
    suites = [Suite(name, launch(name), timing=Timing(13, 0, 1, expected, 1)) for name in "st"]
    results = node.run(tmp_path, suites, budget=30, test_timeout=999)
    assert results.suites["s", None].status is status
    assert any("s <listing>" in note for note in results.notes) == (status is Status.EXCLUDED)


def test_a_brief_subsystem_runs_though_a_weightier_suite_overruns(tmp_path):
    node = Node({"big": Script({"a": replace(PASSES, seconds=999)}), "small": Script({"a": PASSES})})
    big = Suite("big", launch("big"), topic="nn", weight=300, timing=Timing(50, 0, 1, 1, 49))
    small = Suite("small", launch("small"), topic="JIT", weight=30, timing=Timing(2, 0, 1, 1, 1))
    results = node.run(tmp_path, [big, small], budget=300, test_timeout=999)
    assert results.suites["small", None].tally() == {Outcome.PASSED: 1}


def test_a_failure_pulls_in_quick_tests_of_its_class_before_slow_ones(tmp_path):
    slow = {f"test_slow{number}": 3.9 for number in range(60)}
    tests = {f"T.{name}": PASSES for name in [*slow, *(f"test_{number}" for number in range(40))]}
    suites = [Suite("s", launch("s"), timing=Timing(999, 0, len(tests), 1, 1, slow))]
    (other := tmp_path / "other").mkdir()
    sound = Node({"s": Script(tests)}).run(other, suites, budget=40).suites["s", None].tests
    node = Node({"s": Script(tests | {next(iter(sound)): FAILS})})
    relatives = node.run(tmp_path, suites, budget=40, retries=0).suites["s", None].tests.keys() - sound.keys()
    assert relatives and not [test for test in relatives if "slow" in test]
