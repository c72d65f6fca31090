"""Has the names that torchgate uses of PyTorch's run_test.py. A handlers.py beside it may fill CUSTOM_HANDLERS."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
CUSTOM_HANDLERS = {}
CORE_TEST_LIST = ["test_core"]
RUN_PARALLEL_BLOCKLIST = ["test_indivisible"]
ROCM_BLOCKLIST = ["test_not_on_rocm"]


def parse_args():
    assert sys.modules["__main__"].__file__.endswith("run_test.py")
    parser = argparse.ArgumentParser()
    parser.add_argument("--verbose", action="store_true")
    parser.add_argument("--continue-through-error", action="store_true")
    parser.add_argument("-x", "--exclude", nargs="+", default=[])
    return parser.parse_args()


def get_selected_tests(options):
    blocked = options.exclude + (ROCM_BLOCKLIST if os.environ.get("PYTORCH_TEST_WITH_ROCM") else [])
    return [name for name in TESTS if not name.startswith(tuple(blocked))]


def must_serial(name):
    return name in CUSTOM_HANDLERS or name in RUN_PARALLEL_BLOCKLIST


def can_run_in_pytest(name):
    return os.environ.get("STANDIN_FRAMEWORK") == "pytest"


def run_test(name, folder, options, launcher=(), extra=(), env=None):
    framework = ["--use-pytest", "-x", "--reruns=2"] if options.pytest else []
    return subprocess.call(
        [*launcher, sys.executable, "-bb", f"{name}.py", "-v", *framework, *extra], cwd=folder, env=env
    )


def run_test_module(name, folder, options):
    return f"{name} failed!" if CUSTOM_HANDLERS.get(name, run_test)(name, folder, options) else None


if (HERE / "handlers.py").exists():
    exec((HERE / "handlers.py").read_text())
TESTS = sorted({*(str(path.relative_to(HERE))[:-3] for path in HERE.rglob("test_*.py")), *CUSTOM_HANDLERS})
