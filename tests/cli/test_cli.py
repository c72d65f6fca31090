"""Wrong usage gives exit code 2 and one line that names the cause."""

import json
import resource
import shutil
import subprocess

import pytest
from torchgate.model.verdict import judge
from torchgate.store import journal
from torchgate.util.errors import UsageError

from tests.support.harness import torchgate


@pytest.fixture
def tree(tree):
    tree.add(test_1="pass")
    return tree


def refusal(run):
    assert (run.code, run.stdout, run.stderr.count("\n")) == (2, "", 1), run.stderr
    return run.stderr


@pytest.mark.parametrize(
    "args, says",
    [
        (["--source", "/no/such/tree"], "there is no such folder"),
        (["--source", "/"], "it has no test/run_test.py"),
        (["--python", "/no/python"], "is not a program"),
        (["--suite", "test_aa"], "unknown suite 'test_aa'; the nearest valid one is 'test_a'"),
        (["--test-timeout", "soon"], "--test-timeout: 'soon' is not a time"),
        (["--test-timeout", "0"], "is not a time"),
        (["--max-failed-tests", "-1"], "not a whole number"),
        (["--jobs", "0"], "at least 1"),
        (["--profile", "quik"], "'quick'"),
        (["--profile", "core"], "no core suites"),
        (["--rules", "/no/rules.toml"], "cannot read /no/rules.toml"),
    ],
)
def test_wrong_options_are_named_and_leave_no_folder(tree, args, says):
    assert says in refusal(tree.run(*args))
    assert not tree.out.exists()


def test_a_misspelt_variable_is_refused(tree):
    assert "is 'TORCHGATE_MAX_FAILED_TESTS'" in refusal(tree.run(TORCHGATE_MAX_FAILED_TEST="5"))


def test_a_python_without_torch_is_named(tree):
    tree.write("../../site/torch.py", "raise ModuleNotFoundError(\"No module named 'torch'\")")
    assert "cannot import torch: ModuleNotFoundError" in refusal(tree.run(PYTHONPATH=str(tree.folder / "site")))


def test_tests_of_another_release_are_refused(tree):
    (tree.root / "version.txt").write_text("2.7.0a0\n")
    assert "are for PyTorch 2.7.0, but the torch to be tested is 2.6.0" in refusal(tree.run())


def test_results_are_overwritten_only_when_asked_and_other_files_never(tree):
    out = tree.run().out
    before = (out / "journal.jsonl").read_bytes()
    assert "already holds results" in refusal(tree.run("--out", out))
    assert (out / "journal.jsonl").read_bytes() == before
    assert tree.run("--out", out, "--overwrite").code == 0
    assert "holds no torchgate results" in refusal(tree.run("--out", tree.root, "--overwrite"))


def test_a_write_that_fails_in_mid_run_ends_it_with_the_cause(tree):
    tree.add("class T(TestCase): pass\nfor n in range(3000): setattr(T, f'test_{n}', lambda self: None)")
    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))  # noqa: E731
    done = torchgate(*tree.arguments(), env=tree.env, preexec_fn=limit)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "File too large" in done.stderr and "journal.jsonl" in done.stderr
    assert "interrupted" in torchgate("report", tree.out).stdout
    assert not tree.survivors()


def test_a_full_disk_is_named(tree):
    mount = ["unshare", "--map-root-user", "--mount", "sh", "-c", 'mount -t tmpfs -o size=64k none "$0" && "$@"']
    if not shutil.which("unshare") or subprocess.run([*mount, tree.state, "true"]).returncode:
        pytest.skip("no small file system can be mounted here")
    command = [tree.python, "-m", "torchgate", *map(str, tree.arguments("--out", tree.state / "out"))]
    done = subprocess.run([*mount, tree.state, *command], env=tree.env, capture_output=True, text=True)
    assert done.returncode == 2
    assert "no space left on the disk" in done.stderr


def test_report_gives_what_run_gave(tree):
    run = tree.run()
    assert torchgate("report", run.out).stdout == run.stdout == (run.out / "summary.txt").read_text()
    assert json.loads(torchgate("report", run.out / "results.json", "--format", "json").stdout) == run.json


@pytest.mark.parametrize("text, says", [("", "damaged"), ('{"format": 99}\n', "format 99"), ("[\n", "damaged")])
def test_a_bad_journal_is_refused(tmp_path, text, says):
    (tmp_path / "journal.jsonl").write_text(text)
    done = torchgate("report", tmp_path)
    assert done.returncode == 2 and says in done.stderr


def test_a_journal_that_was_cut_anywhere_is_never_accepted(tree):
    path = tree.run().out / "journal.jsonl"
    whole = path.read_bytes()
    for length in [*range(0, len(whole), 97), len(whole) - 1]:
        path.write_bytes(whole[:length])
        try:
            assert not judge(journal.read(path)).accepted
        except UsageError:
            assert length < whole.index(b"\n")
