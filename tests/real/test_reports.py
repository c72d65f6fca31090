"""Causes, imports and suggestions, on what real releases do and print."""

import subprocess

import pytest
from torchgate.store import any_results

from tests.formats.test_importers import SUITE
from tests.formats.test_whole_runs import check_cuts
from tests.support.harness import torchgate


def test_the_errors_of_1_12_0_have_two_causes(release):
    results = release("1.12.0").torchgate(["test_package", "test_sort_and_select", "test_tensor_creation_ops"]).results
    assert [cause["size"] for cause in results["causes"]] == [46, 26]


def test_one_missing_library_is_one_cause(release):
    cause = release("1.13.1").torchgate(["test_fx"], "--retries", "0").results["causes"][0]
    assert (cause["size"], cause["name"]) == (166, "missing library")


@pytest.mark.parametrize("version, options", [("1.13.1", []), ("2.6.0", []), ("2.6.0", ["--pipe-logs"])])
def test_run_tests_log_and_xml_give_our_own_counts(copy, tmp_path, version, options):
    release, suites = (
        copy(version),
        ["test_ours", "test_type_info", "test_public_bindings" if version < "2" else "test_complex"],
    )
    head = "from torch.testing._internal.common_utils import TestCase, run_tests"
    body = SUITE.replace("unittest.TestCase", "TestCase")
    (release.tree / "test/test_ours.py").write_text(f"{head}{body}if __name__ == '__main__': run_tests()\n")
    release.env.update(FAIL="1", SANDCASTLE="1", PYTHONUNBUFFERED="1")
    command = [release.python, "run_test.py", "--continue-through-error", "--verbose", *options, "-i", *suites]
    with (tmp_path / "log").open("w") as log:
        subprocess.run(
            [*command, "--", "--save-xml"], cwd=release.tree / "test", env=release.env, stdout=log, stderr=log
        )
    ours = release.torchgate(suites)
    failures = {key for key, outcome in ours.outcomes.items() if outcome == "failed"}
    assert len(failures) >= 2
    for path in (tmp_path / "log", release.tree / "test/test-reports"):
        results = any_results.load(path)
        found = results.suites.values()
        assert {(suite.name, test) for suite in found for test in suite.failures()} == failures
        assert (sum(s.total for s in found), sum(s.failed for s in found)) == (len(ours.outcomes), len(failures))
        assert len(results.inexact) == path.is_dir()
    if version > "2":
        whole = (tmp_path / "log").read_text()
        check_cuts(whole, whole.index("Name: tests to run"), len(whole) - whole.rindex("Running test batch"))


def test_a_suggested_patch_makes_a_real_run_pass(copy, tmp_path):
    release = copy("1.12.0")
    suites = ["--suite=test_package", "--suite=test_sort_and_select", "--suite=test_tensor_creation_ops"]
    command = release.command("run", "--out", tmp_path / "out", "--overwrite", "--retries=0", "--max-failed-tests=0")
    assert "72 failed tests (out of 768)" in subprocess.run([*command, *suites], capture_output=True, text=True).stdout
    assert torchgate("suggest", "out", "--patch", cwd=tmp_path).stderr == ""
    subprocess.run(["patch", "-p1", "--fuzz=0", "-i", *tmp_path.glob("*.patch")], cwd=release.tree, check=True)
    assert "accepted: 0 failed tests (out of 768)" in subprocess.check_output([*command, *suites], text=True)
