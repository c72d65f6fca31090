"""Finds the wrong results of a run, and the evidence on whether the build or the test is at fault. Pure."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from torchgate.model.failures import Diagnosis, Kind, diagnose
from torchgate.model.kernels import Faults
from torchgate.model.results import Evidence, Outcome, Result, Results, SuiteResult
from torchgate.worker.kernel_faults import Kernel
from torchgate.worker.messages import OUTSIDE_REFERENCE

EVIDENCE = {
    Evidence.KERNEL: "the kernel check fails for a kernel that it calls",
    Evidence.SCALAR: "it passes on the build's scalar path",
    Evidence.ONE_THREAD: "it passes with one thread",
    Evidence.RACE: "it is wrong in some repeats and right in others",
    Evidence.ITSELF: "it compares torch with itself",
    Evidence.BASELINE: "it passes in the baseline",
    Evidence.REFERENCE: "it passes on the reference",
    Evidence.OTHER_LIBRARIES: "it passes only beside another NumPy or SciPy, which may give other expected values",
    Evidence.EVERY_PATH: "it does not pass on the scalar path or with one thread either",
    Evidence.ONCE: "it was right in every repeat",
    Evidence.CONTEXT: "it depends on the tests before it, or on how its process was started",
    Evidence.UNTRIED: "it was not run under other conditions",
}
# PyTorch's tests that compute one result in two ways: in another layout, in pieces, or by another formula.
_AGAINST_ITSELF = re.compile(
    r"(?:^|\.)test_(?:contig_vs_|contig_size1|non_?contig|batch_vs_slicing)"
    r"|\.test_(?:out|variant_consistency_eager|(?:neg|conj|neg_conj)_view|python_ref)_\w+_(?:cpu|cuda)_"
    r"|\.test_(?:fn_grad|fn_gradgrad|fn_fwgrad_bwgrad|inplace_grad|inplace_gradgrad|forward_mode_AD)_"
    r"|TestDecomp(?:CPU|CUDA)\.test_(?:quick|comprehensive)_"
)
# Two right ways can differ widely where a matrix is nearly singular, or its factors are not unique.
_ILL_CONDITIONED = re.compile(
    r"linalg|svd|lowrank|singular|inverse|solve|cholesky|lstsq|matrix_(?:exp|power)"
    r"|_(?:lu|qr|geqrf|or[gm]qr|(?:s?log)?det|(?:sym)?eig)_"
)
_NAMES_A_REFERENCE = re.compile(r"numpy|scipy|(?<!python)_ref(?:erence)?_", re.IGNORECASE)
REFERENCE_LIBRARIES = ("numpy", "scipy")


class Miss(NamedTuple):
    suite: SuiteResult
    test: str
    diagnosis: Diagnosis
    evidence: Evidence
    kernels: Sequence[Kernel] = ()  # the faulty ones that explain it


def find(results: Results) -> Iterator[Miss]:
    regressions = results.baseline["regressions"] if results.baseline else {}
    faults = Faults(results)
    for suite in results.suites.values():
        passed_before = set(regressions.get(suite.label, ()))
        for test, result in suite.tests.items():
            if result.message and (diagnosis := diagnose(test, result)).kind is Kind.WRONG:
                evidence = _evidence(results, suite, test, test in passed_before)
                kernels = faults.behind(suite, test)
                if (kernels or diagnosis.faults) and result.outcome.counts:
                    evidence = Evidence.KERNEL
                yield Miss(suite, test, diagnosis, evidence, kernels if evidence.confirms else ())


def by_suite(results: Results) -> dict[str, dict[str, Evidence]]:
    """The evidence on each wrong result, by its suite's label and its test."""
    found: dict[str, dict[str, Evidence]] = defaultdict(dict)
    for miss in find(results):
        found[miss.suite.label][miss.test] = miss.evidence
    return found


def describe(evidence: Evidence) -> str:
    return f"{'confirmed' if evidence.confirms else 'unconfirmed'}: {EVIDENCE[evidence]}"


def have_other_libraries(facts: Mapping[str, Any], other: Mapping[str, Any]) -> bool:
    """Whether two Pythons are known to have different releases of a library from which tests take expected values."""
    ours, theirs = facts.get("packages") or {}, other.get("packages") or {}
    shared = [name for name in REFERENCE_LIBRARIES if name in ours and name in theirs]
    return any(ours[name].split(".")[:2] != theirs[name].split(".")[:2] for name in shared)


def _evidence(results: Results, suite: SuiteResult, test: str, passed_before: bool) -> Evidence:
    result = suite.tests[test]
    if result.evidence.confirms or result.evidence in (Evidence.ONCE, Evidence.CONTEXT):
        return result.evidence
    if _AGAINST_ITSELF.search(test) and not _ILL_CONDITIONED.search(test):
        return Evidence.ITSELF
    passes_elsewhere = {}  # with whether the libraries differ there
    if passed_before and results.baseline:
        passes_elsewhere[Evidence.BASELINE] = results.baseline.get("other_libraries", False)
    if suite.reference.get(test) is Outcome.PASSED:
        passes_elsewhere[Evidence.REFERENCE] = results.reference_has_other_libraries
    for evidence, libraries_differ in passes_elsewhere.items():
        if not (libraries_differ and _uses_outside_reference(test, result)):
            return evidence
    return Evidence.OTHER_LIBRARIES if passes_elsewhere else result.evidence


def _uses_outside_reference(test: str, result: Result) -> bool:
    words = re.sub(r"numpy[./]testing|\.numpy\(\)", "", result.message)  # an assertion and a conversion are none
    return bool(_NAMES_A_REFERENCE.search(f"{test} {words}") or OUTSIDE_REFERENCE.search(words))
