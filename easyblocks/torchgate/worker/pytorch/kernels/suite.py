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
from ...kernel_faults import CLASS, OWNER, REFERENCE_VARIABLE, SEED_VARIABLE
from ...session import Session
from . import checks, reproducer, ways, wording
from .blame import Finding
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
    maker = _Tests(Checker(machine, int(os.environ.get(SEED_VARIABLE, 0))), results)
    devices = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
    methods = {check.name: maker.method(check) for check in checks.all_checks(devices)}
    if reason := machine.wait_for_helpers():
        methods["test_reference"] = lambda test: test.skipTest(f"No kernel is held against the reference: {reason}")
    tests = type(CLASS, (unittest.TestCase,), methods)
    module = types.SimpleNamespace(**{CLASS: tests})
    loader = unittest.TestLoader()
    suite = loader.loadTestsFromNames(names, module) if names else unittest.TestSuite(map(tests, methods))  # type: ignore[arg-type]
    sys.exit(not unittest.TextTestRunner().run(suite).wasSuccessful())


class _Tests:
    def __init__(self, checker: Checker, results: str) -> None:
        self._checker, self._results = checker, results
        self._messages: dict[tuple[Check, str], str] = {}

    def method(self, check: Check) -> Callable[[unittest.TestCase], None]:
        def test(case: unittest.TestCase) -> None:
            compared, findings = self._checker.run(check)
            if not compared:
                case.skipTest("It computes nothing that can be compared, or the build lacks it for this dtype")
            owned = [self._checker.owner(finding, check) for finding in findings]
            own = [self._message(*each) for each in owned if each[0] == check]
            # The supervisor lets the test pass if it has only these, and the run has their owners.
            others = (f"{self._message(*each)}{OWNER}{CLASS}.{each[0].name}\n" for each in owned)
            if owned:
                case.fail("AssertionError: ".join(own or others))

        return test

    def _message(self, check: Check, finding: Finding) -> str:
        """The first time, it writes the reproducer too."""
        key, machine = (check, finding.call.kernel), self._checker.machine
        if key not in self._messages:
            fault = wording.fault(finding, machine.level)
            self._messages[key] = fault.message
            if self._results:
                _write(Path(self._results, fault.kernel.reproducer), reproducer.script(finding, fault, machine))
        return self._messages[key]


def _write(path: Path, text: str) -> None:
    """Two workers may write the same one. In a Slurm task, its folder is a link to one that may not be there yet."""
    path = path.resolve()
    path.parent.mkdir(exist_ok=True)
    draft = path.with_suffix(f".{os.uname().nodename}.{os.getpid()}")
    draft.write_text(text, encoding="utf-8")
    draft.replace(path)
