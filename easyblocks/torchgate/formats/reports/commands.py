"""The commands that reports print."""

from __future__ import annotations

import itertools
import zlib

from torchgate.model.results import LISTING, Outcome, Results, Status, SuiteResult
from torchgate.util import shell

LONGEST_NAME = 200  # past this, or from a character that cannot be typed, a digest stands for the rest


def address(suite: SuiteResult, test: str | None = None) -> str:
    """SUITE[VARIANT]::TEST"""
    whose = to_type(f"{suite.name}[{suite.variant}]" if suite.variant else suite.name)
    return whose if test is None else f"{whose}::{to_type(test)}"


def to_type(test: str) -> str:
    if test.isprintable() and len(test) <= LONGEST_NAME and test == test.strip():
        return test
    start = "".join(itertools.takewhile(str.isprintable, test.lstrip()[:LONGEST_NAME]))
    return f"{start}...{zlib.crc32(ascii(test).encode()):08x}"


def rerun(results: Results, suite: SuiteResult, test: str = LISTING) -> str:
    """Empty unless it has run and failed, in a run that has a folder. Without a test, it is for a broken suite."""
    if test == LISTING:
        has_failed = suite.status is Status.BROKEN and suite.done
    else:
        has_failed = suite.tests[test].has_failed and suite.tests[test].outcome is not Outcome.NOT_RUN
    return (
        shell.join(["torchgate", "rerun", results.origin.folder, address(suite, test)])
        if has_failed and results.origin.folder
        else ""
    )


def full_report(folder: str) -> str:
    return shell.join(["torchgate", "report", folder, "--format", "full"])
