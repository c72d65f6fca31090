"""Like the real helpers, this asks the driver for GPUs when it is imported, and up to 2.9 reads argv then too."""

import os
import sys
import unittest

import torch

TestCase = unittest.TestCase
TEST_CUDA = torch.cuda.is_available()
if TEST_CUDA and "NUM_PARALLEL_PROCS" in os.environ:
    torch.cuda.set_per_process_memory_fraction(1 / int(os.environ["NUM_PARALLEL_PROCS"]))


def _read_argv():
    return "--use-pytest" in sys.argv, [arg for arg in sys.argv if not arg.startswith(("--use-pytest", "--executor"))]


_IS_LATE = [int(number) for number in torch.__version__.split(".")[:2]] >= [2, 10]
USE_PYTEST, UNITTEST_ARGS = (False, []) if _IS_LATE else _read_argv()


def run_tests(argv=UNITTEST_ARGS):
    use_pytest, argv = _read_argv() if _IS_LATE else (USE_PYTEST, argv)
    if use_pytest:
        import pytest

        if "--pytest-single-test" in argv:
            at = argv.index("--pytest-single-test")
            argv = [argv[at + 1], *argv[1:at], *argv[at + 2 :]]
        code = pytest.main([*argv, "--use-main-module"])
        sys.exit(0 if code == 5 else code)
    unittest.main(argv=argv)
