import os
import random
import shutil
import subprocess

import pytest
from torchgate.store import journal

from tests.support.harness import STANDIN, essence, torchgate, wait_for

HANDLER = """
def twice(name, folder, options):
    return any(run_test(name, folder, options, env={**os.environ, "BACKEND": each}) for each in ("gloo", "mpi"))
CUSTOM_HANDLERS["test_backends"] = twice
"""


def rule(suite, action="skip", more=""):
    return f'[[rule]]\nsuite = "{suite}"\naction = "{action}"\nreason = "Known"\n{more}\n'


def eventful(tree):
    slow = {f"test_{number:02}": "time.sleep(0.05)" for number in range(25)}
    tree.add(**slow, test_fails="self.fail()", test_crashes="os.abort()", test_skips="self.skipTest('No')")
    tree.add("atexit.register(os.abort)", "test_exit", test_1="pass", test_2="1 / 0")
    tree.add("1 / 0", "test_broken")
    tree.add(name="test_declines", main="pass")
    tree.add(name="test_backends", **slow, test_mpi="assert os.environ['BACKEND'] != 'mpi'")
    tree.write("handlers.py", HANDLER)


def test_a_run_killed_at_random_points_ends_like_an_uninterrupted_one(tree):
    eventful(tree)
    whole = tree.run()
    lines = len((whole.out / journal.FILE).read_bytes().splitlines())
    chance, kills = random.Random(6), 0
    while kills < 8:
        kills += 1
        run = tree.start("--resume", stderr=subprocess.DEVNULL)
        path, tree._runs = tree.out / journal.FILE, 1
        goal = count_lines(path) + chance.randint(1, lines // 3)
        wait_for(lambda: count_lines(path) >= goal or run.poll() is not None, step=0.002)  # noqa: B023
        run.kill()
        run.communicate()
        wait_for(lambda: not tree.survivors())
        if chance.random() < 0.5:
            os.truncate(path, path.stat().st_size - chance.randint(1, 20))
        assert journal.read(path).interrupted or run.returncode == 1
    assert essence(tree.run("--resume").json) == essence(whole.json)


def count_lines(path):
    return path.read_bytes().count(b"\n") if path.exists() else 0


def test_a_journal_cut_in_the_middle_of_a_record_resumes_to_the_same_results(tree):
    """test_resume_scripted.py cuts at every record."""
    tree.add("atexit.register(os.abort)", test_1="pass", test_2="self.fail()")
    whole = tree.run("--retries", 1)
    expected, path = essence(whole.json), whole.out / journal.FILE
    text = path.read_bytes()
    for word in (b'"format"', b'"files"', b'"Registered"', b'"<exit>"', b'"Finished"'):
        path.write_bytes(text[: text.index(word)])
        assert essence(tree.resume("--retries", 1).json) == expected, word


def test_resume_runs_only_the_processes_that_did_not_end(each_tree):
    tree = each_tree
    tree.add(test_1="count('1')", test_2="count('2'); time.sleep(999 * first_time('2'))", test_3="count('3')")
    tree.add("#" * 9000, "test_first", test_0="count('0')")
    run = tree.start("--jobs", 1)
    wait_for((tree.state / "test_a.2").exists)
    tree.stay()
    assert "in use by another run" in tree.run("--resume").stderr
    tree.stay()
    assert "in use by another run" in tree.run("--overwrite").stderr
    run.kill()
    run.communicate()
    assert tree.calls() == ["0", "1", "2"]
    assert (tree.resume().code, tree.calls()) == (0, ["1", "2", "3"])
    assert (tree.resume().tally(), tree.calls()) == ({"passed": 3}, [])


def test_new_limits_and_skips_only_judge_again(tree):
    tree.add(test_1="count('1')", test_2="count('2'); self.fail()")
    tree.add(name="test_b", test_3="count('3'); self.fail()")
    assert tree.run("--max-failed-tests", 0).code == 1
    tree.calls()
    assert tree.resume("--max-failed-tests", 2).code == 0
    rules = tree.rules(rule("test_a", more='tests = "T.test_2"') + rule("test_b", "xfail"))
    run = tree.resume("--max-failed-tests", 0, "--rules", rules)
    assert (run.code, run.outcomes()["T.test_2"], run.tally("test_b")) == (0, "skipped", {"xfailed": 1})
    assert tree.resume("--rules", tree.rules(rule("test_a", more='tests = "T.test_2"') + rule("test_b"))).code == 0
    assert tree.calls() == []

    run = tree.resume("--retries", 0)
    assert (run.json["failed"], tree.calls()) == (2, ["2", "3"])


def test_a_timeout_runs_again_under_a_longer_limit_only(tree):
    tree.add(test_1="count('1')", test_2="count('2'); time.sleep(3 if (STATE / 'ends').exists() else 999)")
    short = ["--rules", tree.rules(rule("test_a", "timeout", 'tests = "T.test_2"\ntimeout = 1')), "--retries", 0]
    assert tree.run(*short).outcomes()["T.test_2"] == tree.resume(*short).outcomes()["T.test_2"] == "timeout"
    (tree.state / "ends").touch()
    assert (tree.resume().tally(), tree.calls()) == ({"passed": 2}, ["1", "1", "2", "2"])


@pytest.mark.parametrize("retries", [0, 2])
def test_only_failed_runs_the_failures_again(tree, retries):
    tree.add(test_1="count('1')", test_2="count('2'); assert (STATE / 'mended').exists()", test_3="self.fail()")
    tree.add("(STATE / 'mended').exists() or atexit.register(os.abort)", "test_b", test_4="pass")
    assert tree.run("--retries", retries).json["failed"] == 3
    (tree.state / "mended").touch()
    tree.calls()
    tree.stay()
    run = tree.run("--only-failed", "--retries", retries)
    assert run.outcomes() == {"T.test_1": "passed", "T.test_2": "flaky", "T.test_3": "failed"}
    assert (run.json["failed"], tree.calls()) == (1, ["2"])
    assert "needs the results of an earlier run" in tree.run("--only-failed").stderr


def test_suites_run_again_when_what_they_may_depend_on_changes(tree):
    tree.write("helper.py", "")
    tree.write("expect/data.expect", "old")
    tree.add("import helper", test_1="count('a'); Path('scratch.dat').write_text(str(os.getpid()))")
    tree.add(name="test_b", test_1="count('b'); os.environ.get('SETTING')")
    tree.run()
    tree.calls()

    def after(*args, **env):
        assert tree.resume(*args, **env).json["total"] == 2
        return tree.calls()

    assert after(SSH_CONNECTION="another", SLURM_JOB_ID="4711", HF_TOKEN="another-secret") == []
    assert "2 results of an earlier run were kept" in (tree.out / "summary.txt").read_text()
    tree.write("helper.py", "changed = True")
    assert after() == ["a", "b"]
    tree.add(name="test_b", test_other="count('b'); os.environ.get('SETTING')")
    assert after() == ["a", "b"]
    tree.write("../tools/testing/helper.py", "")
    assert after() == ["a", "b"]
    assert after(PYTHONHASHSEED="7") == after() == ["a", "b"]
    assert after("--rules", tree.rules(rule("test_a", "env", 'env = { X = "1" }'))) == ["a"]
    tree.write("expect/data.expect", "new")
    assert after() == after(SETTING="1") == after(SETTING="1", MKL_CBWR="AVX2") == ["a", "b"]
    assert "after a change to MKL_CBWR" in (tree.out / "summary.txt").read_text()


def test_a_narrower_selection_loses_no_failure_and_a_wider_one_adds_suites(tree):
    for name in "abc":
        tree.add(name=f"test_{name}", test_1=f"count('{name}'); assert '{name}' != 'a'")
    tree.run("--suite", "test_a", "--retries", 0)
    assert tree.resume("--suite", "test_b", "--retries", 0).json["failed"] == 1
    assert (tree.resume("--retries", 0).json["total"], tree.calls()) == (3, ["a", "b", "c"])


def test_another_build_or_machine_is_refused_and_costs_nothing(tree):
    site = shutil.copytree(STANDIN / "site", tree.folder / "site")
    tree.env["PYTHONPATH"] = str(site)
    tree.add(test_1="count('1')")
    before = essence(tree.run(STANDIN_GPU="cuda").json)
    assert "another kind of machine: gpus was 1 and is 2" in tree.resume(STANDIN_GPU="cuda", STANDIN_GPUS="2").stderr
    assert "another build: accelerator was cuda and is cpu" in tree.resume().stderr
    assert "another selection of tests" in tree.resume("--test", "T.*", STANDIN_GPU="cuda").stderr
    assert tree.resume(STANDIN_GPU="cuda", PYTHONPATH=str(site)).code == 0
    (site / "torch/more.py").touch()
    run = tree.resume(STANDIN_GPU="cuda", PYTHONPATH=str(site))
    assert (run.code, "another build: torch's files have changed" in run.stderr) == (2, True)
    assert (essence(run.json), tree.calls()) == (before, ["1"])


def test_failures_that_the_reference_has_too_are_marked_and_still_count(tree, tmp_path):
    python = tmp_path / "reference"
    python.write_text(f'#!/bin/sh\nIS_REFERENCE=1 PYTHONPATH="${{PYTHONPATH}}{STANDIN}/site" exec {tree.python} "$@"\n')
    python.chmod(0o755)
    tree.add(test_1="count('1')", test_test="self.fail()", test_build="assert 'IS_REFERENCE' in os.environ")
    tree.add("1 / 0", "test_broken")
    tree.run()
    run = tree.resume("--reference", python)
    assert run.suite()["reference"] == {"T.test_build": "passed", "T.test_test": "failed"}
    assert (run.suite("test_broken")["reference"], run.json["failed"], tree.calls()) == (
        {"<listing>": "error"},
        2,
        ["1"],
    )
    assert "Failures that the reference, 2.6.0+standin, has too: 1 of 2" in run.stdout
    whole = torchgate("report", run.out, "--format", "full").stdout
    assert "[passed on the reference]" in whole and "[fails on the reference too]" in whole
    assert "fails on the reference too" in torchgate("report", run.out, "--format", "html").stdout
    assert "the reference could not be used" in tree.resume("--reference", "/bin/false").stdout


SHARED_TEARDOWN = """
class T(TestCase):
    taken = []
    tearDownClass = classmethod(lambda cls: cls.assertFalse(cls, cls.taken))
    def test_1(self): self.taken.append(1)
    def test_2(self): time.sleep(999 * first_time('wait'))
"""


def test_a_break_hides_nothing_that_the_tests_before_it_lead_to(each_tree):
    tree, wait = each_tree, "time.sleep(999 * first_time('wait'))"
    tree.add(SHARED_TEARDOWN)
    tree.add(name="test_exit", test_1="atexit.register(os.abort)", test_2=wait)
    tree.add(name="test_once", test_1="assert not first_time('x')", test_2=wait)
    run = tree.start("--jobs", 3, "--retries", 0)
    wait_for(lambda: len(list(tree.state.glob("*.wait"))) == 3 and '"failed"' in (tree.out / journal.FILE).read_text())
    run.terminate()
    run.communicate()
    run = tree.resume("--retries", 0)
    assert run.outcomes() == {"T.test_1": "passed", "T.test_2": "error"} or run.tally() == {"passed": 1, "failed": 1}
    assert run.outcomes("test_exit")["<exit>"] == "crashed"
    assert run.outcomes("test_once") == {"T.test_1": "failed", "T.test_2": "passed"}


def test_a_test_that_is_no_longer_skipped_runs_with_those_that_share_its_fixture(tree):
    (tree.state / "test_a.wait").touch()
    tree.add(
        SHARED_TEARDOWN.replace("cls.taken))", "len(cls.taken) > 1))").replace("time.sleep(", "self.taken.append(")
    )
    assert tree.run("--rules", tree.rules(rule("test_a", more='tests = "T.test_1"'))).json["failed"] == 0
    assert tree.resume().json["failed"] == 1


def test_other_retries_or_a_lower_limit_give_the_verdict_of_a_fresh_run(tree):
    slow = "time.sleep(999 if (STATE / 'hangs').exists() else 1.5)"
    tree.add(test_1="T.polluted = True", test_2="assert not hasattr(T, 'polluted')", test_3=slow)
    alone = ["--jobs", 1]
    assert tree.run(*alone, "--retries", 0).outcomes()["T.test_2"] == "failed"
    assert tree.resume(*alone).outcomes()["T.test_2"] == "flaky"
    limit = tree.rules(rule("test_a", "timeout", 'tests = "T.test_3"\ntimeout = 0.5'))
    (tree.state / "hangs").touch()
    assert tree.resume(*alone, "--retries", 0, "--rules", limit).tally() == {"passed": 1, "failed": 1, "timeout": 1}


def test_skipping_the_test_that_is_to_blame_clears_a_teardown_and_an_exit(tree):
    leaks = "T.leak = atexit.register(os.abort)"
    tree.add("def tearDownModule(): assert not hasattr(T, 'leak')", test_1=leaks, test_2="pass")
    assert tree.run("--retries", 0).json["failed"] == 2
    assert (
        tree.resume("--retries", 0, "--rules", tree.rules(rule("test_a", more='tests = "T.test_1"'))).json["failed"]
        == 0
    )
