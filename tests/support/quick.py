"""pytest --quick runs the tests that start no process. Any other is skipped at the moment that it tries."""

import sys

import pytest

STARTS = {"subprocess.Popen", "os.fork", "os.forkpty", "os.posix_spawn", "os.system"}  # Python's audit events


class Quick:
    def __init__(self):
        self._is_in_test = False
        sys.addaudithook(self._audit)

    def _audit(self, event, _):
        if event in STARTS and self._is_in_test:
            pytest.skip("it starts a process")

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self):
        self._is_in_test = True
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self):
        self._is_in_test = False
        return (yield)
