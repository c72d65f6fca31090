"""Notes what pytest or unittest made of the tests, and changes nothing. PYTEST_DONT_REWRITE"""

import json
import os
import unittest
from os import getpid  # out of reach of the tests


class Observer:
    """Tests are told apart as objects, never by their names."""

    def __init__(self, path):
        self._path, self._pid = path, getpid()
        self._total = None
        self._finished = self._fixtures = 0
        self._sets = {"failed": set(), "skipped": set(), "xfailed": set()}

    def _save(self, whole):
        if getpid() == self._pid:
            counts = {name: len(members) for name, members in self._sets.items()}
            with open(self._path, "w") as file:
                json.dump({"whole": whole, "total": self._total, "fixtures": self._fixtures, **counts}, file)

    def pytest_collection_finish(self, session):
        self._total = None if session.testsfailed else len(session.items)
        self._save(whole=False)

    def pytest_runtest_logreport(self, report):
        if report.failed and report.when == "teardown":
            self._fixtures += 1
        elif report.failed or report.skipped:
            outcome = "xfailed" if report.skipped and hasattr(report, "wasxfail") else report.outcome
            self._sets[outcome].add(self._finished)
        self._finished += report.when == "teardown"

    def pytest_unconfigure(self):
        self._save(whole=self._finished == self._total)

    def watch_unittest(self):
        real_run = unittest.TextTestRunner.run

        def run(runner, suite):
            self._total = suite.countTestCases()
            self._save(whole=False)
            result = real_run(runner, suite)
            failed = [test for test, _ in result.failures + result.errors] + result.unexpectedSuccesses
            tests = [getattr(test, "test_case", test) for test in failed if isinstance(test, unittest.TestCase)]
            self._fixtures = len(failed) - len(tests)
            self._sets = {"failed": set(map(id, tests)), "skipped": result.skipped, "xfailed": result.expectedFailures}
            self._save(whole=True)
            return result

        unittest.TextTestRunner.run = run


def pytest_configure(config):
    config.pluginmanager.register(Observer(os.environ["OBSERVED"]))
