"""The kernel check as a suite of unittest."""

from __future__ import annotations

import atexit
import os
import sys
import types
import unittest
from collections.abc import Sequence
from pathlib import Path
from typing import Callable

import torch

from ... import with_unittest
from ...channel import Channel
from ...kernel_faults import CLASS, REFERENCE_VARIABLE, SEED_VARIABLE
from ...session import Session
from . import checks, reproducer, ways, wording
from .checks import Check, Checker

__unittest = True  # which keeps this module's frames out of a failure's message


def run(channel: Channel) -> None:
    session = Session(channel)
    session.may_pollute = False
    with_unittest.hook(session)
    main([], session.command.results)


def main(names: Sequence[str], results: str = "") -> None:
    """Runs the tests that are named, or all. Reproducers go into the folder of the results."""
    machine = ways.Ways(os.environ.get(REFERENCE_VARIABLE, ""))
    atexit.register(machine.close)
    checker = Checker(machine, int(os.environ.get(SEED_VARIABLE, 0)))
    devices = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
    methods = {check.name: _as_test(check, checker, results) for check in checks.all_checks(devices)}
    if reason := machine.wait_for_helpers():
        methods["test_reference"] = lambda test: test.skipTest(f"No kernel is held against the reference: {reason}")
    tests = type(CLASS, (unittest.TestCase,), methods)
    module = types.SimpleNamespace(**{CLASS: tests})
    loader = unittest.TestLoader()
    suite = loader.loadTestsFromNames(names, module) if names else unittest.TestSuite(map(tests, methods))  # type: ignore[arg-type]
    sys.exit(not unittest.TextTestRunner().run(suite).wasSuccessful())


def _as_test(check: Check, checker: Checker, results: str) -> Callable[[unittest.TestCase], None]:
    def test(self: unittest.TestCase) -> None:
        compared, findings = checker.run(check)
        if not compared:
            self.skipTest("It computes nothing that can be compared, or the build lacks it for this dtype")
        faults = [wording.fault(finding, checker.machine.level) for finding in findings]
        for finding, fault in zip(findings, faults) if results else ():
            _write(Path(results, fault.kernel.reproducer), reproducer.script(finding, fault, checker.machine))
        if faults:
            self.fail("AssertionError: ".join(fault.message for fault in faults))

    return test


def _write(path: Path, text: str) -> None:
    """Two workers may write the same one. In a Slurm task, its folder is a link to one that may not be there yet."""
    path = path.resolve()
    path.parent.mkdir(exist_ok=True)
    draft = path.with_suffix(f".{os.uname().nodename}.{os.getpid()}")
    draft.write_text(text, encoding="utf-8")
    draft.replace(path)
