import pytest
from torchgate.model.failures import Kind, diagnose
from torchgate.model.results import UNRUN, Cause, Outcome, Result
from torchgate.model.retries import Retries, after
from torchgate.worker.messages import worse

MISS = """AssertionError: Scalars are not close!

Absolute difference: {0} (up to 1e-05 allowed)
Relative difference: {0} (up to 1.3e-06 allowed)"""


def failed(message):
    return Result(Outcome.FAILED, message=message, cause=Cause.TEST)


@pytest.mark.parametrize("size", [999.0, "nan"])
def test_of_two_subtests_the_greater_miss_is_kept(size):
    near, wrong = MISS.format(3e-5), MISS.format(size)
    assert worse(near, wrong) == worse(wrong, near) == worse("AssertionError", wrong) == wrong


def test_a_subtest_with_unequal_counts_hides_no_wrong_result():
    counts, wrong = "AssertionError: Scalars are not equal!\n\nAbsolute difference: 16", MISS.format(999.0)
    assert worse(counts, wrong) == worse(wrong, counts) == wrong


@pytest.mark.parametrize("test", ["T.test_add_bf16", "T.test_a_bfloat16_inplace_True", "test_a[bfloat16-1]"])
def test_one_step_of_a_half_type_is_a_near_miss_wherever_the_name_has_the_type(test):
    step = "AssertionError: Scalars are not equal!\n\nAbsolute difference: 0.0078125\nRelative difference: 0.0078125"
    assert (diagnose(test, failed(step)).kind, diagnose("T.test_a", failed(step)).kind) == (Kind.NEAR, Kind.WRONG)


@pytest.mark.parametrize("second", [failed(MISS.format(3e-5)), Result(Outcome.CRASHED, cause=Cause.CRASH)])
def test_a_later_failure_does_not_replace_a_wrong_result(second):
    retries, result = Retries(lambda _: 1), UNRUN
    within = retries.first_round({"a": result}, ["a"], afresh=False)
    for attempt in (failed(MISS.format(999.0)), second):
        result = after(result, retries.weigh("a", attempt, result, ["a"], within))
    assert diagnose("a", result).kind is Kind.WRONG


@pytest.mark.parametrize(
    "text, kind",
    [
        ("\nItems are not equal:\n ACTUAL: 999\n DESIRED: 1", Kind.WRONG),
        ("\nArrays are not almost equal to 7 decimals\n ACTUAL: 999.0\n DESIRED: 1.0", Kind.WRONG),
        ("\nArrays are not almost equal to 7 decimals\n ACTUAL: 1.000001\n DESIRED: 1.0", Kind.NEAR),
        ("\nArrays are not equal\n\nMismatched elements: 1 / 2 (50%)\n ACTUAL: array([ True, False])", Kind.WRONG),
    ],
)
def test_numpys_scalars_and_truth_values_are_read(text, kind):
    assert diagnose("test_a_cpu_int64", failed(f"Traceback\nAssertionError: {text}\n")).kind is kind
