"""A test that PyTorch lists as slow gets the time that it needs."""

import json

import pytest
from torchgate.config.rules import slow
from torchgate.config.rules.model import Layer, Rule
from torchgate.model.results import Outcome
from torchgate.util.errors import UsageError
from torchgate.worker.protocol import Ended

from tests.support.virtual import Node, Script

HOUR = 3600


def test_a_listed_test_may_pass_the_limit_and_a_resume_keeps_its_result(tree):
    tree.add(test_1="count('1'); time.sleep(11)")
    tree.write(slow.SLOW_FILE, json.dumps({"test_1 (__main__.T)": 20000}))
    assert tree.run("--test-timeout", 10).tally() == tree.resume("--test-timeout", 10).tally() == {"passed": 1}
    assert tree.calls() == ["1"]


def test_the_limit_grows_in_proportion_from_200_seconds(tmp_path):
    listed = {"test_1 (__main__.T)": 1300.0, "test_2 (__main__.T)": 199.0, "test_3_a b (jit.test_x.U)": 400}
    (tmp_path / slow.SLOW_FILE).write_text("\ufeff" + json.dumps(listed), "utf-8")
    limits = {test: rule.value for test, rule in slow.rules(tmp_path, 1200).items()}
    assert limits == {"T.test_1": 7800, "U.test_3_a b": 2400}


def test_the_limit_stops_growing_at_an_hour_and_stray_spaces_do_not_matter(tmp_path):
    (tmp_path / slow.SLOW_FILE).write_text('{" test_1  (__main__.T) ": Infinity}')
    assert slow.rules(tmp_path, 1200)["T.test_1"].value == 6 * HOUR


@pytest.mark.parametrize("text", ["", "[]", '{"a (b)": null}', '{"a (b)": "long"}'])
def test_a_damaged_list_is_named(tmp_path, text):
    (tmp_path / slow.SLOW_FILE).write_text(text)
    with pytest.raises(UsageError, match="slow_tests.json is not PyTorch's list of slow tests"):
        slow.rules(tmp_path, 1200)


@pytest.mark.parametrize("suite_timeout, last", [(None, Outcome.PASSED), (4 * HOUR, Outcome.TIMEOUT)])
def test_the_default_limit_of_a_suite_has_room_for_its_slow_tests(tmp_path, suite_timeout, last):
    node = Node({"s": Script(dict.fromkeys(["T.1", "T.2"], Ended("passed", seconds=2.5 * HOUR)))})
    rule = Rule(Layer.CATALOGUE, "a list", ("s",), "timeout", "Slow", ("T.*",), value=3 * HOUR)
    results = node.run(tmp_path, rules=[rule], suite_timeout=suite_timeout, retries=0)
    assert results.suites["s", None].tests["T.2"].outcome is last
