"""Tells what kind each failure is. Only its stored message is read, so results of any origin will do. Pure."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from enum import Enum
from typing import NamedTuple

from torchgate.model import operators
from torchgate.model.operators import Subject
from torchgate.model.results import Evidence, Outcome, Result, Results
from torchgate.worker import comparisons, kernel_faults
from torchgate.worker.comparisons import Mismatch
from torchgate.worker.kernel_faults import CLASS, Fault
from torchgate.worker.messages import CUT

WRAPPER = "Exception: Caused by "  # what PyTorch's operator tests put around any failure
_FAST_MODE_ONLY = "element-wise differences are small"  # gradcheck has compared each element too, and found no fault
_SLOW_MODE_STARTS, _SLOW_MODE_ENDS = (
    "jacobians in slow mode:",
    "max per-element difference",
)  # the sign above comes last
# assertEqual words two counts as it words two results. These, in the line that failed or its remark, tell them apart.
_COUNTING = re.compile(
    r"\blen\(|(?<!bin)count(?!_nonzero)|\bcnts?\b|calls|stats|metrics|memory(?!_format)|(?:exit|return).?code"
    r"|\.(?:size|shape|stride|numel|n?dim|data_ptr|_version)\b|(?:\b|_)num(?:\b|_)",
    re.IGNORECASE,
)
# The statement that failed, with the lines that continue it, if the traceback has them.
_ASSERTION = re.compile(r"^(?:> +| {4})(?:self\.assert|[\w.]*assert_).*(?:\n {4}.*)*", re.MULTILINE)


class Kind(str, Enum):
    WRONG = "wrong"  # a result far past its tolerance
    NEAR = "near"  # one just past it
    UNREAD = "unread"  # it may be either, but the figures were cut from its message
    CRASH = "crash"
    TIMEOUT = "timeout"
    OTHER = "other"


class Diagnosis(NamedTuple):
    kind: Kind
    mismatch: Mismatch | None = None  # of a wrong result or a near miss
    subject: Subject = Subject("")  # likewise
    faults: tuple[Fault, ...] = ()  # of a test of the kernel check, in place of a mismatch

    @property
    def excess(self) -> float:
        return self.mismatch.excess(self.subject.dtype) if self.mismatch else 0.0

    @property
    def size(self) -> str:
        """Of the miss, in words."""
        if self.faults:
            return self.faults[0].size
        return self.mismatch.describe(self.subject.dtype) if self.mismatch else ""


NOUNS = {Kind.WRONG: "wrong result", Kind.NEAR: "near miss"}
_BY_OUTCOME = {Outcome.CRASHED: Kind.CRASH, Outcome.TIMEOUT: Kind.TIMEOUT}


def diagnose(test: str, result: Result) -> Diagnosis:
    """A test that passed in the end is of no kind but OTHER, unless repeats have shown it to be wrong by chance."""
    if result.outcome in (Outcome.FAILED, Outcome.ERROR):
        return _read(test, result.message)
    if result.outcome is Outcome.FLAKY and result.evidence not in (Evidence.UNTRIED, Evidence.CONTEXT):
        return _read(test, result.message.partition(": ")[2])
    return Diagnosis(_BY_OUTCOME.get(result.outcome, Kind.OTHER))


def was_wrong(test: str, result: Result) -> bool:
    """In any attempt."""
    if result.outcome is Outcome.FLAKY:
        result = Result(result.failed_as or Outcome.PASSED, message=result.message.partition(": ")[2])
    return diagnose(test, result).kind is Kind.WRONG


def diagnoses(results: Results) -> Iterator[Diagnosis]:
    """Of all the failures that have a name."""
    for suite in results.suites.values():
        yield from (diagnose(test, result) for test, result in suite.failures().items())


@functools.lru_cache(maxsize=1 << 17)  # the verdict and each report ask again
def _read(test: str, message: str) -> Diagnosis:
    if test.startswith(f"{CLASS}.") and (faults := kernel_faults.read(message)):
        name, device, dtype = faults[0].kernel
        return Diagnosis(Kind.WRONG, None, Subject(name, dtype, device), tuple(faults))
    text = comparisons.error(message)
    mismatch = comparisons.figures(text) if text else None
    if not mismatch:
        return Diagnosis(Kind.UNREAD if _lost_its_figures(message, text) else Kind.OTHER)
    subject = operators.subject(test, message)
    if mismatch.integers and not mismatch.elements and not _compares_results(subject, message, text):
        return Diagnosis(Kind.OTHER)
    if not mismatch.integers:
        subject = subject._replace(dtype=subject.dtype or operators.half_type(test))
    if _FAST_MODE_ONLY in message:
        return Diagnosis(Kind.NEAR, mismatch, subject)
    if _SLOW_MODE_STARTS in message and _SLOW_MODE_ENDS not in message and CUT in message:
        return Diagnosis(Kind.UNREAD)
    if mismatch.is_absurd:
        return Diagnosis(Kind.WRONG, mismatch, subject._replace(operator="isclose"))
    return Diagnosis(Kind.WRONG if mismatch.is_gross(subject.dtype) else Kind.NEAR, mismatch, subject)


def _lost_its_figures(message: str, error: str) -> bool:
    if error:
        return "\n" not in message or CUT.strip() in error or bool(re.search("are not (close|equal)!", error))
    if "\n" not in message:  # all that a summary, torchgate's or pytest's, has kept
        return not message or message.endswith("...") or message.startswith((WRAPPER, f"{NOUNS[Kind.WRONG]}: "))
    return CUT in message and WRAPPER in message and not re.search(r"^(?:E +)?[\w.]*Error\b", message, re.MULTILINE)


def _compares_results(subject: Subject, message: str, error: str) -> bool:
    """Whether two whole numbers come from an operator. Most are counts of something, so it takes a sign."""
    assertion = "".join(_ASSERTION.findall(message)[-1:])
    if assertion.count("(") > assertion.count(")"):  # the traceback has only its first line
        return False
    if _COUNTING.search(assertion) or _COUNTING.search(error.partition("To execute this test")[0]):
        return False
    return bool(subject.dtype) or ".item()" in assertion
