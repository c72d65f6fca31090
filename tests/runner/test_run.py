"""Limits, interruptions, and the surroundings that tests get."""

import json
import os
import resource
import signal
import subprocess

import pytest

from tests.support import clock
from tests.support.harness import Tree, torchgate, wait_for

HANG = "(STATE / 'hanging').touch()\nsubprocess.Popen(['sleep', '999'], start_new_session=True)\ntime.sleep(999)"


def test_the_limit_is_inclusive(each_tree):
    each_tree.add(test_1="self.fail()", test_2="1 / 0", test_3="self.skipTest('no GPU')", test_4="pass")
    accepted, rejected = each_tree.run("--max-failed-tests", 2), each_tree.run("--max-failed-tests", 1)
    assert (accepted.code, accepted.json["failed"], accepted.json["total"]) == (0, 2, 4)
    assert accepted.tests()["T.test_3"]["message"] == "no GPU"
    assert "torchgate: accepted: 2 failed tests (out of 4), limit 2" in accepted.stdout
    assert rejected.code == 1
    assert rejected.stdout.startswith(
        "REJECTED: 2 failed tests, more than max_failed_tests = 1\n1 test failure, 1 test error (out of 4)\n"
    )


def test_the_printed_command_repeats_a_failure(tree):
    tree.add(test_1="pass", test_2="self.fail()")
    lines = tree.run().stdout.splitlines()
    command = lines[lines.index("Causes:") + 2].replace("torchgate", f"{tree.python} -m torchgate", 1)
    again = subprocess.run(command, shell=True, env={**tree.env, "TMPDIR": str(tree.state)}, capture_output=True)
    assert again.returncode == 1 and again.stdout.endswith(b"torchgate: test_a::T.test_2: failed\n")


def test_retries_come_after_all_first_attempts(each_tree):
    note = "with open(STATE / 'order', 'a') as file: file.write('{}')\n"
    each_tree.add(test_1=note.format("f") + "self.fail()", test_2=note.format("p"))
    each_tree.run("--retries", 2, "--jobs", 1)
    assert (each_tree.state / "order").read_text() == "fpff"


def test_tests_beyond_the_suites_limit_are_not_run_and_count(each_tree):
    each_tree.add(test_1="assert not first_time('')", test_2=clock.HANGS, test_3="pass")
    each_tree.prefix = clock.MOVABLE_CLOCK
    run = each_tree.run("--suite-timeout", clock.LIMIT, "--jobs", 1)
    assert run.outcomes() == {"T.test_1": "flaky", "T.test_2": "timeout", "T.test_3": "not-run"}
    assert run.json["failed"] == 2


@pytest.mark.parametrize(
    "each_tree, number",
    [("unittest", signal.SIGINT), ("pytest", signal.SIGTERM), ("unittest", signal.SIGHUP), ("pytest", signal.SIGKILL)],
    indirect=["each_tree"],
)
def test_a_stopped_runner_rejects_and_leaves_nothing_running(each_tree, number):
    each_tree.add(test_1="self.fail()", test_2=HANG, test_3="pass")
    runner = each_tree.start("--jobs", 1, preexec_fn=lambda: [signal.signal(each, signal.SIG_DFL) for each in (1, 2)])
    journal = each_tree.out / "journal.jsonl"
    wait_for(lambda: (each_tree.state / "hanging").exists() and '"failed"' in journal.read_text())
    runner.send_signal(number)
    runner.communicate(timeout=60)
    assert runner.returncode == (-9 if number == signal.SIGKILL else 1)
    wait_for(lambda: not each_tree.survivors(), seconds=20 * (number == signal.SIGKILL))
    report = torchgate("report", each_tree.out, "--format", "json")
    for results in (json.loads(report.stdout), json.loads((each_tree.out / "results.json").read_text())):
        assert results["verdict"] == "rejected"
        assert "interrupted" in results["reasons"][0]
    assert [test["outcome"] for test in json.loads(report.stdout)["suites"][0]["tests"]] == ["failed"] + ["not-run"] * 2
    assert report.returncode == 1


def test_a_deadline_ends_the_run_with_a_report(tree):
    tree.add(test_1="pass", test_2="subprocess.Popen(['sleep', '999'], start_new_session=True)\n" + clock.HANGS)
    tree.prefix = clock.MOVABLE_CLOCK
    run = tree.run("--deadline", clock.LIMIT, "--jobs", 1)
    assert run.json["reasons"] == [f"the run was interrupted: it reached its deadline of {clock.LIMIT} s"]
    assert run.outcomes() == {"T.test_1": "passed", "T.test_2": "not-run"}
    assert not tree.survivors()


def test_a_run_without_a_test_is_rejected(each_tree):
    each_tree.add(test_1="pass", main="pass")
    each_tree.add(name="test_empty")
    run = each_tree.run()
    assert [suite["status"] for suite in run.json["suites"]] == ["declined", "declined"]
    assert run.json["reasons"] == ["no test ran at all"]


def test_allow_missing_failures_covers_broken_suites(tree):
    tree.add(test_1="pass")
    tree.add("1 / 0", "test_b")
    tree.add("1 / 0", "test_c")
    assert [tree.run("--allow-missing-failures", value).code for value in ("false", 1, 2, "True")] == [1, 1, 0, 0]


@pytest.mark.parametrize("seconds", [0, 0.6])  # a slow start calls for a second worker
def test_a_suite_that_cannot_be_started_again_loses_no_test_and_is_given_up(tree, seconds):
    tree.add(f"assert first_time('') or time.sleep({seconds})", test_1="os._exit(0)", test_2="pass")
    run = tree.run("--no-fork", "--retries", 0, "--suite-timeout", 60)
    assert run.outcomes() == {"T.test_1": "crashed", "T.test_2": "not-run"}
    assert tree.imports() < 10


def test_tests_do_not_see_the_job_or_the_real_home(each_tree, tmp_path):
    each_tree.add(
        test_job="self.assertEqual([name for name in os.environ if name.startswith('SLURM_') or name == 'CI'], [])",
        test_stock="assert [*map(os.getenv, ['SANDCASTLE', 'MAX_JOBS', 'OMP_NUM_THREADS'])] == [None, '2', '4']",
        test_home="(Path.home() / '.triton').mkdir()",
        test_files="import resource\nself.assertEqual(*resource.getrlimit(resource.RLIMIT_NOFILE))",
        test_path="import importlib.util\nself.assertIsNone(importlib.util.find_spec('with_pytest'))",
    )
    each_tree.env.update(SLURM_PROCID="3", CI="true", HOME=str(tmp_path), OMP_NUM_THREADS="1")
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    runner = each_tree.start(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (200, hard)))
    assert "0 failed tests (out of 5)" in runner.communicate()[0]
    assert not (tmp_path / ".triton").exists()


def test_suites_side_by_side_have_their_own_folder_and_port(tree, tmp_path):
    body = """
        import socket
        with socket.socket() as tcp, socket.socket(socket.AF_UNIX) as unix:
            tcp.bind(("127.0.0.1", int(os.environ["MASTER_PORT"])))
            unix.bind(tempfile.gettempdir() + "/" + "s" * 45)
            first_time("here")
            while len(list(STATE.glob("*.here"))) < 2: time.sleep(0.01)
    """
    tree.add(test_1=body)
    tree.add(name="test_b", test_1=body)
    long = tmp_path / ("long" * 25)
    long.mkdir()
    run = tree.run("--test-timeout", "2m", TMPDIR=str(long))
    assert run.tally() == run.tally("test_b") == {"passed": 1}


def test_workers_are_sized_to_the_affinity_mask(tree):
    tree.add(test_1="pass")
    one_core = {min(os.sched_getaffinity(0))}
    arguments = ["plan", "--source", tree.root, "--python", tree.python, "--json"]
    done = torchgate(*arguments, env=tree.env, preexec_fn=lambda: os.sched_setaffinity(0, one_core))
    assert json.loads(done.stdout)["settings"]["jobs"] == 1


def test_a_flood_of_output_is_cut(each_tree):
    each_tree.add(test_1="for _ in range(500): print('x' * 1_000_000)\nprint('the end')")
    run = each_tree.run()
    log = (run.out / "logs/test_a.log").read_bytes()
    assert run.tally() == {"passed": 1}
    assert len(log) < 65 << 20
    assert b"log cut" in log[-5000:] and b"the end" in log[-5000:]
    records = map(json.loads, (run.out / "journal.jsonl").read_text().splitlines())
    assert max(record.get("memory", 0) for record in records) < 300 << 20


def test_a_serial_test_has_the_machine_to_itself(each_tree):
    busy = "(STATE / 'busy').touch()\ntime.sleep(1)\n(STATE / 'busy').unlink()\n(STATE / 'done').touch()"
    alone = "self.assertEqual([path.name for path in STATE.iterdir()], ['done'])"
    each_tree.add(test_1=alone, main="import pytest\npytest.mark.serial(T.test_1)\nrun_tests()")
    each_tree.add(name="test_b", test_1=busy)
    assert each_tree.run("--retries", 0).tally() == {"passed": 1}


def test_a_test_that_was_killed_for_memory_is_retried_alone(tree):
    tree.add(test_1="(STATE / 'done').exists() or os.kill(os.getpid(), 9)")
    tree.add(name="test_b", test_1="time.sleep(4)\n(STATE / 'done').touch()")
    assert tree.run().tally() == {"flaky": 1}


def test_a_retry_that_runs_out_of_time_or_meets_an_xfail_rule_changes_no_outcome(tree):
    tree.add(test_1="assert not first_time('x')\n" + clock.HANGS)
    tree.add(name="test_b", test_1="first_time('x') and os.abort()\nself.fail()")
    rules = """rule = [
        {suite = "test_a", action = "timeout", timeout = "5m", reason = "Short"},
        {suite = "test_b", action = "xfail", reason = "Fails"},
    ]"""
    tree.prefix = clock.MOVABLE_CLOCK
    run = tree.run("--jobs", 1, "--rules", tree.rules(rules), "--test", "T.test_1", "--test", "T.tset_2")
    assert (run.tally(), run.tally("test_b")) == ({"failed": 1}, {"failed": 1})
    assert "no test matches --test T.tset_2; the nearest valid one is 'T.test_1'" in run.stderr


def test_the_deadline_covers_discovery(tree):
    tree.write("handlers.py", "import time; time.sleep(999)")
    run = tree.run("--deadline", 1)
    assert (run.code, "deadline of 1 s before any test" in run.stderr) == (2, True)


def test_a_shared_fixture_that_fails_after_a_test_that_never_used_it_counts(tmp_path):
    tree = Tree(tmp_path, "pytest")
    fixture = "import pytest\n@pytest.fixture(scope='module')\ndef db():\n    yield\n    assert 0\n"
    tree.add(f"{fixture}def test_1(db): pass\ndef test_2(): pass")
    assert tree.run().outcomes() == {"test_1": "passed", "test_2": "error"}


def test_only_a_fair_repeat_forgives(each_tree):
    tree, kernel = each_tree, "calls.append(1)\nlen(calls) % 4 or ctypes.string_at(0)"
    tree.add("calls = []", **{f"test_{n}": kernel for n in range(1, 10)})
    tree.add("def tearDownModule(): assert not hasattr(T, 'leak')", "test_leak", test_1="T.leak = 1", test_2="pass")
    tree.add("def tearDownModule(): assert not first_time('x')", "test_luck", test_1="pass", test_2="pass")
    tree.add(
        name="test_order",
        test_1="T.x = 1",
        test_2="assert not hasattr(T, 'x')",
        test_3="first_time('x') and os.abort()",
    )
    tree.add(name="test_exit", test_1="atexit.register(os.abort) if first_time('x') else self.fail()")
    run = tree.run("--jobs", 1, "--max-flaky", 3)
    assert [name for name, outcome in run.outcomes().items() if outcome != "passed"] == ["T.test_4", "T.test_8"]
    assert run.tally() == {"passed": 7, "crashed": 2}
    assert "replay ran 3 tests before it: T.test_5, T.test_6, T.test_7" in run.tests()["T.test_8"]["message"]
    assert (run.tally("test_leak"), run.tally("test_luck")) == ({"passed": 1, "error": 1}, {"passed": 1, "flaky": 1})
    assert run.tally("test_order") == {"passed": 1, "flaky": 2}
    assert run.outcomes("test_exit") == {"T.test_1": "failed", "<exit>": "flaky"}
    assert run.json["reasons"] == ["4 flaky tests, more than max_flaky = 3"]
    assert torchgate("report", run.out, "--max-flaky", 4).returncode == 0
