"""Like the real helpers, this reads argv and SANDCASTLE when it is imported."""

import os
import sys
import unittest
from pathlib import Path

IS_SANDCASTLE = os.getenv("SANDCASTLE") == "1"
UNITTEST_ARGS = [arg for arg in sys.argv if not arg.startswith(("--use-pytest", "--executor"))]


def state():
    """A folder beside the tree, which only the tests of torchgate make."""
    return Path.cwd().parents[1] / "state"


class TestCase(unittest.TestCase):
    def setUp(self):
        if state().exists():
            with open(state() / "calls", "a") as file:
                file.write(f"{self.suite}::T.{self._testMethodName}\n")


def skip_but_pass_in_sandcastle_if(condition, reason):
    def does_nothing(self):
        print(f"Not run: {reason}", file=sys.stderr)

    if condition and IS_SANDCASTLE:
        return lambda test: does_nothing
    return unittest.skipIf(condition, reason)


def run_tests(argv=UNITTEST_ARGS):
    unittest.main(argv=argv)
