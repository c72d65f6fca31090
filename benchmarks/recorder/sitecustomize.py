"""Writes down each test's outcome under run_test.py and other peers. It shares no code with torchgate."""

import json
import os
import sys
import unittest
import zlib


def record(suite, test, outcome):
    with open(os.environ["RECORD"], "a") as file:
        file.write(json.dumps([suite, test, outcome]) + "\n")


def watch(method, outcome):
    real = getattr(unittest.TextTestResult, method)

    def watched(self, test, *args):
        if hasattr(test, "_testMethodName") and not (method == "addSubTest" and args[1] is None):
            suite = os.path.relpath(os.path.abspath(sys.argv[0]), os.environ["RECORD_ROOT"])[:-3]
            record(suite, f"{type(test).__name__}.{test._testMethodName}", outcome)
        return real(self, test, *args)

    setattr(unittest.TextTestResult, method, watched)


for name in ("addFailure", "addError", "addSubTest", "addUnexpectedSuccess"):
    watch(name, "failed")
watch("addSuccess", "passed")
watch("addSkip", "skipped")
watch("addExpectedFailure", "xfailed")

ROOT = []
SPOILT = set()
WITH_FAILED_SUBTEST = set()  # under pytest-rerunfailures, a subtest is reported before its test's setup


def pytest_configure(config):
    ROOT.append(config.rootpath)


def pytest_collection_modifyitems(items):
    """Keeps the same sample of each suite under any runner."""
    parts = json.loads(os.environ.get("RECORD_SAMPLE", "{}"))

    def is_taken(item):
        path, _, test = item.nodeid.partition("::")
        suite = os.path.relpath(ROOT[0] / path, os.environ["RECORD_ROOT"])[:-3]
        return zlib.crc32(f"{test} {suite}".encode()) < parts.get(suite, 1) * 2**32

    items[:] = filter(is_taken, items)


def pytest_runtest_logreport(report):
    if report.failed and hasattr(report, "context"):
        WITH_FAILED_SUBTEST.add(report.nodeid)
    if report.when == "setup" and report.nodeid not in WITH_FAILED_SUBTEST:
        SPOILT.discard(report.nodeid)
    if report.failed or report.outcome == "rerun":
        SPOILT.add(report.nodeid)
    elif report.nodeid in SPOILT or hasattr(report, "context") or (report.passed and report.when != "call"):
        return
    path, _, test = report.nodeid.partition("::")
    outcome = "xfailed" if report.skipped and hasattr(report, "wasxfail") else report.outcome
    suite = os.path.relpath(ROOT[0] / path, os.environ["RECORD_ROOT"])[:-3]
    record(suite, test.replace("::", "."), "failed" if outcome == "rerun" else outcome)
