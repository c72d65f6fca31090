"""What benchmarks.catch counts as a noticed fault, and which tests it tries."""

import json

import pytest

from benchmarks.catcher.seeded_ledger import AGAIN, CONTROL, SOUND, Answer, Ledger, Selection

TESTS = ["a", "b", "c", "d"]


@pytest.fixture
def ledger(tmp_path):
    ledger = Ledger(tmp_path)
    ledger.listing("suite").write_text(json.dumps(TESTS))
    return ledger


@pytest.mark.parametrize(
    ("reached", "again", "control", "counts"),
    [
        (["sin"], "failed", "passed", True),
        ([], "failed", "passed", False),
        (["sin"], "passed", "passed", False),
        (["sin"], "failed", "failed", False),
    ],
)
def test_a_failure_counts_only_if_the_fault_is_its_cause(ledger, reached, again, control, counts):
    ledger.write("sin", "suite", "a", Answer("failed", 0, reached))
    assert not ledger.failures("sin")
    ledger.write("sin" + AGAIN, "suite", "a", Answer(again, 0, reached))
    ledger.write(CONTROL, "suite", "a", Answer(control, 0, reached))
    assert bool(Ledger(ledger.folder).failures("sin")) == counts


def test_a_fault_is_tried_on_sound_tests_that_reach_it_until_each_selection_has_noticed_it(ledger):
    sound = [("passed", 2, ["sin"]), ("passed", 1, ["sin"]), ("passed", 0, []), ("failed", 0, ["sin"])]
    for test, answer in zip(TESTS, sound):
        ledger.write(SOUND, "suite", test, Answer(*answer))
    whole, part = (Selection(str(tests), {"suite": tests}, ["sin"], 1, 60) for tests in (TESTS, ["a"]))
    assert list(ledger.todo("sin", [whole, part], "suite")) == ["b", "a"]
    ledger.write("sin", "suite", "b", Answer("failed", 1, ["sin"]))
    assert list(ledger.todo("sin", [whole], "suite")) == []
    assert list(ledger.todo("sin", [whole, part], "suite")) == ["a"]
