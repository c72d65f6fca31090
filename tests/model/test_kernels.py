"""What the failures of the kernel check mean for the verdict, and how other failures are folded beneath them."""

import json

import pytest
from torchgate.formats.reports import html, json_report, markdown, text
from torchgate.model import causes
from torchgate.model.results import Evidence, Outcome, Result, Status, SuiteResult
from torchgate.model.verdict import judge
from torchgate.worker import kernel_faults
from torchgate.worker.kernel_faults import KERNELS, Fault, Kernel

from tests.support.results import ended

PASSED = Result(Outcome.PASSED, attempts=1)
WRONG = (
    "AssertionError: Tensor-likes are not close!\n\nMismatched elements: 3 / 9 (33.3%)\n"
    "Greatest absolute difference: 2.0 at index (1,) (up to 1e-05 allowed)\n"
    "Greatest relative difference: 1.0 at index (1,) (up to 1.3e-06 allowed)"
)


def fault(name, dtype="float32", callees=()):
    kernel, call = Kernel(name, "cpu", dtype), f"torch.ops.aten.{name}.default({dtype}[9])"
    return Fault(kernel, "AVX2", "wrong in 48% of elements", "right on the scalar path", call, "at element 1", callees)


def failure(*faults):
    return Result(Outcome.FAILED, message="".join(f"AssertionError: {each.message}" for each in faults), attempts=2)


def run(kernel_tests, others=None, calls=None, limit=None, **fields):
    tests = {f"Kernels.test_{name}": result for name, result in {"abs_cpu_int8": PASSED, **kernel_tests}.items()}
    suites = [SuiteResult(KERNELS, status=Status.RAN, tests=tests, done=True, max_failed=limit)]
    if others is not None:
        suites.append(SuiteResult("test_a", status=Status.RAN, tests=others, kernels=calls or {}, done=True))
    return ended(suites={suite.key: suite for suite in suites}, **fields)


def test_faults_are_read_back_from_a_message():
    faults = [fault("mul"), fault("mean", "bfloat16", ("div", "sum"))]
    assert kernel_faults.read(failure(*faults).message) == faults
    assert faults[0].line == "mul, float32, AVX2: wrong in 48% of elements; right on the scalar path"


@pytest.mark.parametrize(
    ("result", "name"),
    [(failure(fault("mul")), "mul for float32"), (Result(Outcome.CRASHED, attempts=2), "Kernels.test_mul_cpu_float32")],
)
def test_one_failure_rejects_whatever_the_other_limits_are_and_is_not_in_their_count(result, name):
    verdict = judge(run({"mul_cpu_float32": result}, {"T.test": PASSED}, max_failed_tests=99, max_wrong=99))
    assert (verdict.reasons, verdict.failed) == ([f"the kernel check failed: {name}"], 0)


def test_a_rule_can_raise_its_allowance():
    assert judge(run({"mul_cpu_float32": failure(fault("mul"))}, limit=1)).accepted


def test_its_passes_do_not_stand_in_for_those_of_the_other_suites():
    assert judge(run({})).accepted
    assert judge(run({}, {"T.test": Result(Outcome.SKIPPED, attempts=1)})).reasons == ["no test ran at all"]


@pytest.mark.parametrize(("evidence", "is_accepted"), [(Evidence.RACE, False), (Evidence.ONCE, True)])
def test_a_fault_that_passed_on_a_retry_rejects_if_it_is_a_race(evidence, is_accepted):
    flaky = Result(Outcome.FLAKY, message=f"failed: Traceback\n{failure(fault('mul')).message}", evidence=evidence)
    results = run({"mul_cpu_float32": flaky, "add_cpu_float32": PASSED})
    assert (judge(results).accepted, len(causes.group(results))) == (is_accepted, 1)


def test_callers_and_tests_are_folded_beneath_the_kernel_that_they_call():
    kernel_tests = {
        "mean_cpu_float32": failure(fault("mean", callees=("div", "sum"))),
        "var_cpu_bfloat16": failure(fault("var", "bfloat16", ("mean",))),
        "sum_cpu_float32": failure(fault("sum")),
        "mean_cpu_float64": failure(fault("mean", "float64", ("div", "sum"))),
    }
    others = dict.fromkeys(["T.test_calls_mean", "T.test_calls_none"], Result(Outcome.FAILED, message=WRONG))
    calls = {"T.test_calls_mean": ["mean cpu float32"], "T.test_calls_none": ["sum cpu int8", "sum cuda float32"]}
    results = run(kernel_tests, others, calls)
    groups = causes.group(results)
    assert [(each.operator, each.size, each.callers) for each in groups] == [
        ("sum", 4, ["mean", "var"]),
        ("mean", 1, []),
        ("calls_none", 1, []),
    ]
    assert groups[0].example[1] == "Kernels.test_sum_cpu_float32"
    summary = "".join(text.render(results))
    assert "these call it and fail too: the kernels mean, var; 1 test of test_a" in summary
    assert "test_calls_mean" not in summary and "test_calls_none" in summary
    for report in (markdown, html, json_report):
        assert "reproducers/sum_cpu_float32.py" in "".join(report.render(results))
    assert json.loads("".join(json_report.render(results)))["wrong"] == 6


def test_kernels_that_call_each_other_have_one_cause():
    tests = {f"{a}_cpu_float32": failure(fault(a, callees=(b,))) for a, b in (("max", "amax"), ("amax", "max"))}
    assert [(each.operator, each.size) for each in causes.group(run(tests))] == [("amax", 2)]
