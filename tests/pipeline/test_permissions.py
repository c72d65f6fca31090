"""Files that the user may not read or write."""

import subprocess
import sys

import pytest

from tests.support.permissions import UNPRIVILEGED


@pytest.fixture
def tree(tree):
    tree.prefix = UNPRIVILEGED
    tree.add(test_1="count('ran')")
    return tree


def test_a_folder_for_results_that_cannot_be_written_is_named(tree):
    (locked := tree.folder / "locked").mkdir(mode=0o555)
    run = tree.run("--out", locked / "out")
    assert (run.code, tree.calls()) == (2, [])
    assert "Permission denied" in run.stderr and str(locked) in run.stderr


def test_a_cache_that_cannot_be_written_changes_no_verdict(tree):
    (cache := tree.folder / "cache/torchgate").mkdir(mode=0o555, parents=True)
    assert tree.run().code == 0
    assert not list(cache.iterdir())


def test_unreadable_files_among_the_tests_stop_neither_a_run_nor_its_resumption(tree):
    tree.write("secret.txt", "").chmod(0)
    (folder := tree.root / "test/private").mkdir(mode=0)
    try:
        assert (tree.run().code, tree.resume().code, tree.calls()) == (0, 0, ["ran"])
    finally:
        folder.chmod(0o755)


@pytest.mark.parametrize(("mode", "is_visible"), [(0o600, True), (0o400, False), (0, False)])
def test_a_gpu_whose_file_cannot_be_opened_is_not_this_jobs(tmp_path, mode, is_visible):
    (tmp_path / "dev").mkdir()
    (tmp_path / "dev/nvidia0").touch(mode)
    ask = "from torchgate.config import host; print(host.gpu_is_visible('cuda', {'PATH': ''}, host.Path()))"
    said = subprocess.check_output([*UNPRIVILEGED, sys.executable, "-c", ask], cwd=tmp_path, text=True)
    assert said == f"{is_visible}\n"
