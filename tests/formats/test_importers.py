"""Logs and XML that real unittest and pytest wrote, inside lines in the shape of run_test.py's."""

import bz2
import gzip
import itertools
import json
import subprocess
import sys

import pytest
from torchgate.model.verdict import judge
from torchgate.store import any_results
from torchgate.util.errors import UsageError

from tests.support.harness import torchgate

# A public run of 1.12.0, from easybuild-easyblocks pull request 2794: tests, failures, errors, skips, xfails.
TABLE = {
    "distributions/test_distributions": (219, 1, 0, 0, 0),
    "test_fx": (924, 0, 10, 190, 6),
    "test_jit": (2661, 12, 7, 127, 7),
    "test_jit_cuda_fuser": (147, 0, 1, 18, 0),
    "test_jit_legacy": (2661, 12, 8, 125, 7),
    "test_jit_profiling": (2661, 12, 7, 127, 7),
    "test_package": (131, 0, 46, 23, 0),
    "test_quantization": (877, 3, 40, 47, 0),
    "test_reductions": (2895, 0, 5, 104, 49),
    "test_sort_and_select": (91, 0, 1, 13, 0),
    "test_sparse": (1268, 0, 1, 129, 0),
    "test_tensor_creation_ops": (546, 0, 25, 60, 0),
    "test_torch": (853, 1, 0, 65, 0),
}
SUITE = """
import os, unittest
class T(unittest.TestCase):
    def test_a(self): "Has a docstring"
    def test_b(self): print("FAILED (failures=9)\\nfoo failed!"); self.assertIsNone(os.environ.get("FAIL"))
    def test_c(self): self.skipTest("no")
    def test_d(self):
        for n in range(3 * ("FAIL" in os.environ)):
            with self.subTest(n=n): self.assertEqual(n, 0)
    @unittest.expectedFailure
    def test_e(self): 1 / 0
    def test_f(self): "DIE" in os.environ and os._exit(0)
"""
FAILING = {"T.test_b": "failed", "T.test_d": "failed"}
CLOCK = itertools.count()


def started(suite):
    return f"Running {suite} ... [2022-10-05 12:00:00.{next(CLOCK):06}]\n"


def table_log():
    text = "== 2022-10-05 12:00:00,000 run.py:650 INFO cmd exited with exit code 1 and output:\n"
    text += started("distributions/test_constraints") + "=== 2 failed, 128 passed, 2 skipped, 2 warnings in 3.43s ===\n"
    text += "distributions/test_constraints failed!\n"
    for name, (tests, *counts) in TABLE.items():
        parts = [f"{word}={n}" for word, n in zip(["failures", "errors", "skipped", "expected failures"], counts) if n]
        text += f"{started(name)}{'-' * 70}\nRan {tests} tests in 1.0s\n\nFAILED ({', '.join(parts)})\n{name} failed!\n"
    return f"{text}{started('test_ops')}Ran 70612 tests in 9.0s\n\nOK (skipped=7)\n"


@pytest.fixture
def output(tmp_path):
    (tmp_path / "test_x.py").write_text(SUITE)

    def run(*args, **env):
        env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.run([sys.executable, "-um", *args, "test_x.py"], cwd=tmp_path, env=env, **streams).stdout

    return run


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "eb.log").write_text(text)
        return any_results.load(tmp_path / "eb.log")

    return load


def failures(results, key=("test_x", None)):
    return {name: result.outcome for name, result in results.suites[key].failures().items()}


@pytest.mark.parametrize(
    "name, write",
    [
        ("eb.log", str.encode),
        ("EB.LOG.GZ", lambda text: gzip.compress(text.encode())),
        ("eb.log.bz2", lambda text: bz2.compress(text.encode())),
        ("windows.txt", lambda text: text.replace("\n", " \r\n").encode("utf-8-sig")),
        ("twice.log", lambda text: 2 * text.encode() + b"\xff\0"),
    ],
)
def test_a_public_run_is_counted_exactly(tmp_path, name, write):
    (tmp_path / name).write_bytes(write(table_log()))
    accepted, rejected = (torchgate("report", tmp_path / name, "--max-failed-tests", limit) for limit in (400, 193))
    assert (accepted.returncode, rejected.returncode) == (0, 1)
    assert "\n43 test failures, 151 test errors (out of 86678)\n" in accepted.stdout
    assert "WARNING: 46 of the 194 failures are in test_package" in accepted.stdout
    assert accepted.stdout.count(" (out of ") == 14 + 2


@pytest.mark.parametrize("args", ["unittest", "unittest -v", "pytest", "pytest -v", "pytest -vv --color=yes -rfEs"])
def test_what_the_frameworks_print_gives_one_entry_for_each_failing_test(output, load, args):
    results = load(started("test_x") + output(*args.split(), FAIL="1") + "test_x failed!\n")
    assert (failures(results), judge(results).total, judge(results).failed, results.inexact) == (FAILING, 6, 2, [])


@pytest.mark.parametrize("args", ["unittest", "unittest -v", "pytest", "pytest -v"])
def test_a_suite_that_vanishes_is_noticed(output, load, args):
    text = started("test_x") + output(*args.split(), FAIL="1", DIE="1") + "\n" + started("test_y") + output("unittest")
    assert (results := load(text)).inexact
    assert not judge(results).accepted or args == "unittest"  # which prints nothing that tells


def test_a_log_that_is_cut_anywhere_is_never_accepted_with_fewer_failures(output, load):
    text = "Selected tests:\n test_w\n test_x\n" + started("test_w") + output("unittest", "-v")
    text += started("test_x") + output("unittest", "-v", FAIL="1")
    for end in range(text.index("Running") + 25, len(text), 7):
        verdict = judge(load(text[:end]))
        assert not verdict.accepted or verdict.failed == 2, text[:end]


def test_a_cut_archive_says_at_least(tmp_path):
    (tmp_path / "eb.log.gz").write_bytes(gzip.compress(table_log().encode())[:-40])
    done = torchgate("report", tmp_path / "eb.log.gz", "--max-failed-tests", 400)
    assert done.returncode == 1 and "\nat least " in done.stdout and "cut off" in done.stdout


def test_a_pass_under_one_backend_does_not_excuse_a_failure_under_another(output, load):
    backend = "Running distributed tests for the {} backend with env init_method\n".format
    bad, good = output("unittest", "-v", FAIL="1"), output("unittest", "-v")
    in_turn = load(started("test_x") + backend("gloo") + bad + backend("nccl") + good + "test_x failed!\n")
    assert (failures(in_turn, ("test_x", "gloo")), judge(in_turn).total) == (FAILING, 12)
    section = "PRINTING LOG FILE of test_x (f)\n{}FINISHED PRINTING LOG FILE of test_x (f)\n".format
    at_once = load(started("test_x") + backend("gloo") + backend("nccl") + section(bad) + section(good))
    assert (judge(at_once).failed, judge(at_once).total) == (2, 12)


def test_run_tests_word_on_retries_stands_even_when_suites_print_at_once(load):
    nodes = [f"test/test_x.py::T::test_{name}" for name in ("flaky", "crash", "bad[a, b]", "fine")]
    results = load(
        f"{started('test_x 1/1')}{started('test_y 1/1')}Running 4 items in this shard: {', '.join(nodes)}\n"
        "FAILED [0.1s] test_x.py::T::test_flaky - OSError: once\n=== 1 failed in 0.1s ===\n"
        "FAILED [0.1s] test_x.py::T::test_bad[a, b] - KeyError: 1\n=== 1 failed in 0.1s ===\n"
        "test_x.py::T::test_bad[a, b] PASSED [0.1s]\n"
        f"The following tests failed and then succeeded when run in a new process{nodes[:1]}\n"
        f"The following tests failed consistently: {nodes[1:3]}\ntest_x 1/1 failed!\n"
    )
    assert [result.outcome for result in results.suites["test_x", None].tests.values()] == [
        *["flaky", "crashed", "failed", "passed"]
    ]


def test_crashes_in_a_suite_with_a_process_for_each_test_count(output, load):
    crash = "test_y (__main__.T) ... Test exited with non-zero exitcode -11.\n"
    listing = "AssertionError: 4 unit test(s) failed:\n\tT.test_b\n\tT.test_d\n\tT.test_y\n"
    results = load(started("test_x") + output("unittest", "-v", FAIL="1") + crash + listing + "test_x failed!\n")
    assert (failures(results), judge(results).failed, results.inexact) == ({**FAILING, "T.test_y": "crashed"}, 4, [])


@pytest.mark.parametrize(
    "text, says",
    [
        ("Ran 1 test in 1s\nOK\ntest_w failed!", "beginning of the log is missing"),
        ("!!!!! stopping after 1 failures !!!!!\n=== 1 failed in 1s ===\ntest_x failed!", "broken suite"),
        ("=== 1 failed in 1s ===\nGot exit code 1\nNo stepcurrent file found.\ntest_x 2/2 failed!", "broken suite"),
    ],
)
def test_a_counted_failure_does_not_cover_for_what_is_missing(load, text, says):
    assert says in judge(load(started("test_x") + text)).reasons[0]


@pytest.mark.parametrize(
    "text",
    [
        "test_x.py::T::test_a SKIPPED (Only\nruns on CUDA)",
        "=== test session starts ===\nGot exit code 124",
        "== 2022-10-05 12:00:00,000 run.py:1 INFO parse_log_for_error msg: found:\nRan 1 test in 1s\nFAILED (errors=1)",
    ],
)
def test_harmless_output_changes_no_verdict(load, text):
    verdict = judge(load(f"{started('test_x')}=== 2 passed in 1s ===\n{text}\n"))
    assert (verdict.reasons, verdict.failed) == ([], 0)


def test_classes_of_one_name_in_two_modules_stay_apart(tmp_path):
    case = '<testcase classname="jit.{}.T" name="test_f">{}</testcase>'.format
    (tmp_path / "a.xml").write_text(f"<testsuite>{case('test_a', '<error/>')}{case('test_b', '')}</testsuite>")
    assert any_results.load(tmp_path).tally() == {"error": 1, "passed": 1}


def test_a_test_in_several_xml_files_counts_once(output, tmp_path):
    def write(folder, name, *args, **env):
        output("pytest", f"--junit-xml=test-reports/{folder}/{name}.xml", *args, **env)

    write("python-pytest/test_x", "b", FAIL="1")
    write("python-pytest/test_x", "c", FAIL="1")
    write("python-pytest/test_x", "a", "-k", "test_b")
    write("dist-gloo/test_x", "a", FAIL="1")
    write("python-unittest/-c", "TEST-T-1", FAIL="1")
    skip = '<testsuite><testcase classname="T" name="test_d"><skipped/></testcase></testsuite>'
    (tmp_path / "test-reports/python-pytest/test_x/z.xml").write_text(skip)
    document = json.loads(torchgate("report", tmp_path / "test-reports", "--format", "json").stdout)
    assert {suite["variant"]: sorted(test["outcome"] for test in suite["tests"]) for suite in document["suites"]} == {
        "gloo": ["failed", "failed", "passed", "passed", "skipped", "xfailed"],
        None: ["failed", "flaky", "passed", "passed", "skipped", "xfailed"],
    }
    assert document["inexact"]


@pytest.mark.parametrize("text", ["", '<testsuite><testcase classname="T" name="a"><error/></testcase><testc'])
def test_an_empty_or_cut_xml_file_breaks_its_suite(tmp_path, text):
    (tmp_path / "python-unittest/nn.test_x").mkdir(parents=True)
    (tmp_path / "python-unittest/nn.test_x/a.xml").write_text(text)
    verdict = judge(any_results.load(tmp_path))
    assert "nn/test_x" in verdict.reasons[0] and verdict.failed == bool(text)


@pytest.mark.parametrize(
    "name, content, says",
    [
        ("a.xml", '<!DOCTYPE a [<!ENTITY a "aa"><!ENTITY b "&a;&a;">]><testsuite>&b;</testsuite>', "entities"),
        ("a.xml", "<testsuite>" * 100, "nested more deeply"),
        ("a.xml", "<svg/>", "not a test report"),
        ("a.log", "Dear diary\n", "holds no results"),
        ("a.log", "", "holds no results"),
        ("a.log.gz", "not compressed", "cannot read"),
    ],
)
def test_other_files_are_refused(tmp_path, name, content, says):
    (tmp_path / name).write_text(content)
    with pytest.raises(UsageError, match=says):
        any_results.load(tmp_path / name)


def test_logs_that_name_only_their_failures_can_be_compared(output, tmp_path):
    (tmp_path / "old.log").write_text(started("test_x") + output("unittest", FAIL="1"))
    (tmp_path / "new.log").write_text(started("test_x") + output("unittest"))
    better, worse = (
        torchgate("compare", *names, cwd=tmp_path) for names in itertools.permutations(["old.log", "new.log"])
    )
    assert (better.returncode, worse.returncode) == (0, 1)
    assert "Fixed (2):" in better.stdout and "New failures (2):" in worse.stdout
