"""Lost features, lost tests and regressions."""

import json

import pytest
from torchgate.model.results import Outcome, Result, Status, SuiteResult
from torchgate.model.verdict import judge
from torchgate.pipeline import baseline

from tests.support.harness import torchgate
from tests.support.results import ended

ENDS = {
    ".": Result(Outcome.PASSED),
    "F": Result(Outcome.FAILED),
    "s": Result(Outcome.SKIPPED, message="needs LAPACK"),
    "x": Result(Outcome.XFAILED),
    "r": Result(Outcome.SKIPPED, message="Skipped by rule: slow", by_rule=True),
}


def results(suite, version="2.6.0", **fields):
    """The suite is a status, or its tests as a name and an outcome each. Another one always passes."""
    made = ended(facts={"pytorch": version}, **fields)
    made.suites["other", None] = SuiteResult("other", status=Status.RAN, tests={"t": ENDS["."]})
    if isinstance(suite, Status):
        made.suites["s", None] = SuiteResult("s", status=suite)
    elif suite is not None:
        made.suites["s", None] = SuiteResult("s", status=Status.RAN, tests={w[0]: ENDS[w[1]] for w in suite.split()})
    return made


@pytest.mark.parametrize(
    "suite, fields, lost, regressions",
    [
        ("a. bF cs", {}, "", ""),
        ("as br cs", {}, "a", ""),
        ("aF bF cF", {}, "", "a"),
        ("cs", {}, "ab", ""),
        ("cs", {"filter": "-k c"}, "", ""),
        ("ax bF cs", {}, "a", ""),
        ("x. y. cs", {}, "", ""),
        ("xs ys cs", {}, "ab", ""),
        ("as", {"version": "2.7.1"}, "a", ""),
        ("as", {"tests": ["a", "t"]}, "a", ""),
        (Status.DECLINED, {"version": "2.7.1"}, "ab", ""),
        (Status.BROKEN, {}, "ab", ""),
        (Status.EXCLUDED, {}, "", ""),
        (Status.EXCLUDED, {"left_out": ["s"], "version": "2.7.1"}, "ab", ""),
        (None, {"names": ["other", "s"]}, "", ""),
        (None, {"names": ["other"]}, "ab", ""),
        (None, {"names": ["other"], "version": "2.7.1"}, "", ""),
    ],
)
def test_what_is_lost_and_what_has_regressed(suite, fields, lost, regressions):
    new = results(suite, allowed_broken=None, max_regressions=0, **fields)
    new.baseline = found = baseline.compare(results("a. bF cs"), new, "old")
    assert "".join(test for loss in found["lost"] for test in loss["tests"]) == lost
    assert "".join(found["regressions"].get("s", [])) == regressions
    assert judge(new).accepted == (not lost and not regressions)


def test_without_a_baseline_only_the_reference_can_clear_a_failure():
    new = results("aF", max_regressions=0)
    assert "they count as regressions" in judge(new).reasons[0]
    new.suites["s", None].reference = {"a": Outcome.SKIPPED}
    assert not judge(new).accepted
    new.suites["s", None].reference = {"a": Outcome.PASSED}
    assert judge(new).reasons == ["1 regression, more than max_regressions = 0: s a"]
    new.suites["s", None].reference = {"a": Outcome.FAILED}
    assert judge(new).accepted


def test_a_build_that_skips_what_its_baseline_ran_is_rejected_and_says_what_it_did_not_test(tree):
    tree.add(
        test_1="pass",
        test_2="torch.version.hip and self.skipTest('needs LAPACK')",
        test_3="assert not torch.version.hip",
    )
    tree.add(name="test_not_on_rocm", test_1="pass")
    tree.add(name="test_excluded", test_1="pass")
    good = tree.run().out
    run = tree.run("--baseline", good, "--retries", 0, "--args=-x test_excluded", STANDIN_GPU="rocm", STANDIN_GPUS="0")
    assert run.json["reasons"] == [
        "2 tests of the baseline no longer ran, more than max_lost = 0: test_a, test_not_on_rocm"
    ]
    assert "1 skipped test: needs LAPACK" in run.stdout and "there was no GPU" in run.stdout
    (run.out / "results.json").rename(kept := tree.folder / "kept.json")
    again = json.loads(torchgate("report", kept, "--max-lost", 2, "--max-regressions", 0, "--format", "json").stdout)
    assert again["reasons"] == [
        "1 suite of the baseline no longer ran any test: test_not_on_rocm",
        "1 regression, more than max_regressions = 0: test_a T.test_3",
    ]
    assert torchgate("report", good, "--baseline", good).returncode == 0
    assert "2 tests of the baseline" in torchgate("report", kept, "--baseline", good).stdout
    assert "needs LAPACK" in torchgate("report", kept, "--format", "markdown").stdout
    assert "max_lost needs a baseline" in tree.run("--max-lost", 1).stderr


def test_a_missing_feature_rejects_the_run_before_any_test(tree):
    tree.add(test_1="count('1')")
    run = tree.run("--expect", "LAPACK, sm_80", "--expect", "distributed", STANDIN_GPU="cuda", STANDIN_ARCHS="sm_80")
    assert (run.code, run.json["reasons"]) == (1, ["torch lacks distributed (asked for by the setting expect)"])
    assert not tree.calls()
    tree.run()
    assert tree.resume("--expect", "mpi").json["verdict"] == "rejected"
    assert "the nearest valid one is 'lapack'" in tree.run("--expect", "lapak").stderr


@pytest.mark.parametrize(
    "suite, fields, whole",
    [
        ("as bs", {}, ["s"]),
        ("as br", {}, ["s"]),
        (Status.DECLINED, {}, ["s"]),
        (Status.BROKEN, {}, ["s"]),
        ("ax bs", {}, ["s"]),
        ("as b.", {}, []),
        ("as bs c.", {}, []),
        ("ar br", {}, []),
        ("as", {"tests": ["a", "t"]}, []),
        (Status.EXCLUDED, {}, []),
    ],
)
def test_a_suite_that_is_lost_whole_rejects_whatever_the_limit(suite, fields, whole):
    new = results(suite, allowed_broken=None, max_lost=100, **fields)
    new.baseline = baseline.compare(results("a. b."), new, "old")
    assert (new.baseline["lost_suites"], judge(new).accepted) == (whole, not whole)


@pytest.mark.parametrize("lost, accepted", [(5, True), (6, False)])
def test_a_sample_may_lose_as_many_tests_as_a_whole_run(lost, accepted):
    old, new = results(Status.RAN), results(Status.RAN)
    old.suites["s", None].tests = {f"t{number}": ENDS["."] for number in range(500)}
    sample = new.suites["s", None]
    sample.tests = {f"t{number}": ENDS["s" if number < lost else "."] for number in range(50)}
    sample.is_partial, sample.unchosen = True, 450
    new.baseline = baseline.compare(old, new, "old")
    assert judge(new).accepted == accepted


@pytest.mark.parametrize(
    "name, before, now, is_lost",
    [
        ("distributed/test_nccl", True, False, False),
        ("distributed/test_nccl", True, True, True),
        ("distributed/test_nccl", False, False, True),
        ("test_linalg", True, False, True),
    ],
)
def test_a_skip_that_sandcastle_had_reported_as_a_pass_is_not_lost(name, before, now, is_lost):
    old, new = results("a. b.", sandcastle=before), results("as bs", sandcastle=now)
    for each in (old, new):
        each.suites["s", None].name = name
    new.baseline = baseline.compare(old, new, "old")
    assert judge(new).accepted != is_lost
    assert any("SANDCASTLE" in warning for warning in judge(new).warnings) != is_lost


def test_a_feature_that_torch_does_not_tell_of_is_noted_and_does_not_reject(tree):
    tree.add(test_1="pass")
    run = tree.run("--expect", "magma", STANDIN_GPU="cuda")
    assert run.code == 0
    assert [note for note in run.notes if "were not checked" in note and "magma (asked for by" in note]
