"""Like the real helpers, this reads argv when it is imported."""

import sys
import unittest

USE_PYTEST = "--use-pytest" in sys.argv
UNITTEST_ARGS = [arg for arg in sys.argv if not arg.startswith(("--use-pytest", "--executor"))]
TestCase = unittest.TestCase


def run_tests(argv=UNITTEST_ARGS):
    if USE_PYTEST:
        import pytest

        code = pytest.main([*argv, "--use-main-module"])
        sys.exit(0 if code == 5 else code)
    unittest.main(argv=argv)
