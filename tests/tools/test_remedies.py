import json
import random
import re

import pytest
from torchgate.config.rules import files
from torchgate.config.rules.model import Layer, Rule
from torchgate.config.rules.names import Names
from torchgate.model.results import Evidence, Status, SuiteResult
from torchgate.tools.suggest import patch, rules, several

from tests.support.messages import ABORTED, NEAR, results, stopped, tensors, traceback

MISSING = traceback("ModuleNotFoundError: No module named 'onnx'")
LATE = "Still running at the {}'s limit of 20.5 s."
TESTS = {
    "C.test_ref_sin_cpu_float32": traceback(tensors(999.0, 2.0), "test_ref"),
    "C.test_out_sin_cpu_float16": NEAR,
    "C.test_out_cos_cpu_float32": NEAR,
    "C.test_crash": ("crashed", stopped(ABORTED, [("test_a.py", 3, "test_crash")], "\n[[rule]]\x1b")),
    "C.test_slow": ("timeout", LATE.format("test")),
    "C.test_onnx": MISSING,
    "C.test_plain": traceback("KeyError: 1"),
}


@pytest.fixture
def made():
    made = results(test_a=TESTS, test_long={"C.test_last": ("timeout", LATE.format("suite"))})
    made.suites["test_b", None] = SuiteResult(
        "test_b", status=Status.BROKEN, reason=f"It ended with exit code 1.\n{MISSING}"
    )
    made.suites["test_c", None] = SuiteResult(
        "test_c", status=Status.BROKEN, reason="It ended with signal 11 (Segmentation fault) before"
    )
    made.origin.facts["pytorch"] = "2.6.0"
    return made


def parsed(text, folder):
    (folder / "rules.toml").write_text(text)
    (found := files.Configuration()).read(folder / "rules.toml", Layer.SITE)
    return {(*rule.suites, *rule.tests): (rule.action, rule.value) for rule in found.rules}


def test_the_remedy_fits_the_cause(made, tmp_path):
    text = "".join(rules.render(made))
    assert parsed(text, tmp_path) == {
        ("test_a", "C.test_out_cos_cpu_float32"): ("xfail", None),
        ("test_a", "C.test_slow"): ("timeout", 62),
        ("test_long",): ("timeout", 62),
        ("test_a", "C.test_plain"): ("skip", None),
    }
    assert re.findall(r"^# (WARNING: \w+ \w+|Add the Python package \w+)", text, re.MULTILINE) == [
        *("WARNING: a wrong", "WARNING: a crash", "Add the Python package onnx", "WARNING: sin has"),
        *("Add the Python package onnx", "WARNING: a crash"),
    ]


def test_no_rule_and_no_patch_is_written_for_a_build_with_a_confirmed_fault(made, tmp_path):
    made.suites["test_d", None] = SuiteResult("test_d", status=Status.BROKEN, reason="It ended with exit code 1.")
    tests, name = made.suites["test_a", None].tests, "C.test_ref_sin_cpu_float32"
    tests[name] = tests[name]._replace(evidence=Evidence.SCALAR)
    for text in ("".join(rules.render(made)), "".join(several.render({"one": made, "other": made}))):
        assert parsed(text, tmp_path) == {} and "this build has confirmed wrong results (sin)" in text
    (tmp_path / "test").mkdir()
    (tmp_path / "test/run_test.py").touch()
    assert patch.write(made, tmp_path, tmp_path)[0] == []


def test_a_rule_that_was_held_back_works_once_it_is_uncommented(made, tmp_path):
    text = re.sub(r"(?m)^# (?=\[|\]|\w+ = | +\")", "", "".join(rules.render(made)))
    assert len(parsed(text, tmp_path)) == len(TESTS) + 3


def test_a_patch_refuses_to_hide_wrong_results_crashes_and_missing_packages(made, tmp_path):
    (tmp_path / "test").mkdir()
    (tmp_path / "test/run_test.py").touch()
    for suite in ("test_a", "test_long"):
        (tmp_path / f"test/{suite}.py").write_text("class C: pass\n")
    _, refused = patch.write(made, tmp_path, tmp_path)
    (written,) = tmp_path.glob("*.patch")
    skipped = re.findall(r'\("C", "(\w+)"', written.read_text())
    assert sorted(skipped) == ["test_last", "test_out_cos_cpu_float32", "test_plain", "test_slow"]
    assert len(refused) == 6 and any("test_ref_sin_cpu_float32: WARNING: a wrong result" in each for each in refused)


def named_by_suggestion(made, folder):
    """Through a rule file, and through the form in which a run stores its rules."""
    text = "".join(rules.render(made))
    assert text.replace("\n", "").isprintable()
    (folder / "rules.toml").write_text(text)
    (found := files.Configuration()).read(folder / "rules.toml", Layer.SITE)
    named = set()
    for rule in (Rule.restore(json.loads(json.dumps(each.stored()))) for each in found.rules):
        for suite in Names(made.by_name()).select(*rule.suites):
            tests = Names(made.suites[suite, None].tests)
            named |= {(suite, test) for pattern in rule.tests for test in tests.select(pattern)}
    return named


@pytest.mark.parametrize("seed", range(20))
def test_a_rule_names_the_failed_tests_and_no_others(tmp_path, seed):
    chance, pieces = random.Random(seed), [*'a.*?[]\\ \t\n\x1b\x7f\u2028"é', "::", ".py", "\U000e0001"]

    def name():
        return "t" + "".join(chance.choices(pieces, k=chance.randrange(3)))

    outcomes = [traceback("KeyError: 1"), *[("passed", "")] * 30]
    made = results(**{name(): {name(): chance.choice(outcomes) for _ in range(99)} for _ in range(20)})
    failed = {(suite.name, test) for suite in made.suites.values() for test in suite.failures()}
    assert failed and named_by_suggestion(made, tmp_path) == failed


def test_a_fixture_gets_a_rule_only_for_the_tests_that_it_blocked(tmp_path):
    bad, good = traceback("KeyError: 1"), ("passed", "")
    tests = {"A.setUpClass": bad, "B.tearDownClass": bad, "B.test_1": good, "C.test_*": bad, "C.test_1": good}
    made = results(a={**tests, "C.test_\udcff": bad}, b={"__main__.setUpModule": bad})
    assert set(parsed("".join(rules.render(made)), tmp_path)) == {("a", "A.*"), ("a", "C.test_*"), ("b", "*")}
    assert ("a", "C.test_1") not in named_by_suggestion(made, tmp_path)
    assert "".join(rules.render(made)).count("# No rule for a ") == 2
