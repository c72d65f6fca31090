"""Wrong results run again under other conditions, in real processes."""

import pytest

from tests.support.messages import tensors

HEAD = f"""
def right_if(condition):
    assert condition, {tensors(999.0, 2.0).partition(": ")[2]!r}
def attempt():
    with open(STATE / "attempts", "ab") as file:
        file.write(b".")
        return file.tell()
SCALAR, ONE_THREAD = os.environ.get("ATEN_CPU_CAPABILITY") == "default", os.environ["OMP_NUM_THREADS"] == "1"
"""
OTHERS = {f"test_passes_{number}": "pass" for number in range(4)}


def add(tree, code, name="test_a", **more):
    tree.add(HEAD, name, test_sin=code, **OTHERS, **more)


def finding(run, *suite):
    test = run.tests(*suite)["T.test_sin"]
    return run.json["verdict"], test["outcome"], test.get("evidence")


@pytest.mark.parametrize(
    "condition, expected",
    [
        ("SCALAR", ("rejected", "failed", "scalar")),
        ("ONE_THREAD", ("rejected", "failed", "one-thread")),
        ("False", ("accepted", "failed", "every-path")),
        ("attempt() % 12 != 1", ("rejected", "flaky", "race")),
        ("attempt() > 2", ("rejected", "flaky", "race")),
        ("attempt() % 8 == 0", ("rejected", "failed", "race")),
        ("attempt() > 1", ("accepted", "flaky", "once")),
        ("attempt() > 3", ("rejected", "failed", "race")),  # its pass on the scalar path was by chance
    ],
)
def test_the_evidence_decides(each_tree, condition, expected):
    add(each_tree, f"right_if({condition})")
    assert finding(each_tree.run("--jobs", 1)) == expected


@pytest.mark.parametrize("option", ["--no-fork", "--retries=0", "--budget=10m"])
def test_no_way_of_running_changes_that(tree, option):
    add(tree, "right_if(SCALAR)")
    assert tree.run(option).json["reasons"] == ["1 confirmed wrong result: sin"]


def test_a_skip_on_the_scalar_path_is_no_evidence(tree):
    add(tree, "SCALAR and self.skipTest('no'); right_if(False)")
    assert finding(tree.run()) == ("accepted", "failed", "every-path")


def test_max_wrong_counts_a_result_that_was_wrong_only_once(tree):
    add(tree, "right_if(attempt() > 1)")
    assert tree.run("--max-wrong", 0).json["reasons"] == ["1 wrong result, more than max_wrong = 0: sin"]


def test_the_victim_of_another_test_is_no_wrong_result(tree):
    add(tree, "right_if(not hasattr(T, 'polluted'))", test_pollutes="T.polluted = True")
    assert finding(tree.run("--max-wrong", 0, "--jobs", 1)) == ("accepted", "flaky", None)


def test_nor_is_that_of_a_fork(tree):
    tree.add(f"{HEAD}\nIMPORTER = os.getpid()", test_sin="right_if(os.getpid() == IMPORTER)", **OTHERS)
    assert finding(tree.run("--max-wrong", 0)) == ("accepted", "flaky", None)


@pytest.mark.parametrize("action", ["skip", "xfail", "flaky"])
def test_a_rule_accepts_a_race_and_a_resume_without_one_does_not(tree, action):
    add(tree, "right_if(attempt() % 2 == 0)")
    assert tree.run().code == tree.resume().code == tree.resume("--only-failed").code == 1
    rules = tree.rules(f'rule = [{{suite = "test_a", tests = "T.test_sin", action = "{action}", reason = "Known"}}]')
    assert tree.resume("--rules", rules).code == 0


def test_a_resume_confirms_what_has_no_evidence_yet(tree):
    add(tree, "right_if(SCALAR)")
    journal = tree.run().out / "journal.jsonl"
    journal.write_text("".join(line for line in journal.read_text().splitlines(True) if '"Examined"' not in line))
    assert finding(tree.resume()) == ("rejected", "failed", "scalar")


def test_a_wrong_result_that_passes_in_the_baseline_is_confirmed(tree):
    add(tree, "right_if(not os.environ.get('BAD'))")
    assert finding(tree.run("--baseline", tree.run().out, BAD="1")) == ("rejected", "failed", "baseline")


def test_a_failure_shows_the_use_of_scipy_that_its_traceback_lacks(each_tree):
    add(each_tree, "expected = 'scipy.special.sin'\nright_if(False)")
    message = each_tree.run().tests()["T.test_sin"]["message"]
    assert "expected = 'scipy.special.sin'" in message


def test_fail_fast_stops_at_a_race_though_a_later_test_of_its_suite_hangs(tree):
    add(tree, "right_if(attempt() % 2 == 0)", test_waits="time.sleep(600)")
    assert "fail_fast ended it at 1 confirmed wrong result: sin" in tree.run("--fail-fast", "--jobs", 1).stdout


def test_fail_fast_stops_at_a_confirmed_wrong_result(tree):
    add(tree, "right_if(SCALAR)")
    tree.add(name="test_b", test_1="time.sleep(600)")
    assert "fail_fast ended it at 1 confirmed wrong result: sin" in tree.run("--fail-fast").stdout
