import subprocess
import sys

from tests.support.harness import ROOT, clean_environment

CASES = """
import os, subprocess, pytest
@pytest.fixture(scope="module")
def shared(): os.system("touch started")
def test_pure(): pass
def test_pure_and_wrong(): assert 0
def test_run(): subprocess.run(["touch", "started"])
def test_fork(): os.fork() or os.execlp("touch", "touch", "started")
def test_fixture(shared): pass
def test_fixture_again(shared): pass
"""


def test_quick_runs_the_pure_tests_and_lets_no_other_start_a_process(tmp_path):
    (tmp_path / "test_cases.py").write_text(CASES)
    env = {**clean_environment(tmp_path), "PYTHONPATH": str(ROOT)}
    command = [sys.executable, "-m", "pytest", "-p", "tests.conftest", "--quick"]
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert "1 failed, 1 passed, 4 skipped" in done.stdout, done.stdout + done.stderr
    assert not (tmp_path / "started").exists()
