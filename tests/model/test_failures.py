import pytest
from hypothesis import given
from hypothesis import strategies as st
from torchgate.model import causes
from torchgate.model.failures import diagnose
from torchgate.model.results import Outcome, Result
from torchgate.model.verdict import judge
from torchgate.worker.messages import LIMIT, shorten

from tests.support.messages import (
    ABORTED,
    HANDLED,
    NEAR,
    PASSING,
    WRAPPED,
    WRONG,
    as_pytest,
    results,
    stopped,
    tensors,
    traceback,
)
from tests.support.results import changed

SIN = "TestCommonCPU.test_out_sin_cpu_float32"
SAMPLE = "Exception: Caused by sample input at index 3: SampleInput(input=Tensor[size=(20,)])"
SCALARS = (
    "AssertionError: Scalars are not equal!\n\nExpected 1 but got 2.\nAbsolute difference: 1\nRelative difference: 1.0"
)
OLD = "AssertionError: False is not true : Tensors failed to compare as equal!"
OLD_FLOATS = (
    OLD + "With rtol=1.3e-06 and atol=1e-05, found 2 element(s) (out of 9) whose difference(s) exceeded the margin of "
    "error (including {} nan comparisons). The greatest difference was {} (1.5 vs. 1.25), which occurred at index 3."
)
OLD_SCALARS = (
    "AssertionError: False is not true : Scalars failed to compare as equal! Comparing 1.0 and 1.5 gives a difference "
    "of 0.5, but the allowed difference with rtol=1.3e-06 and atol=1e-05 is only 1.195e-05!"
)
NUMPY = (
    "AssertionError: \n{}\n\nMismatched elements: 1 / 3 (33.3%)\n"
    "Max absolute difference{}: {}\nMax relative difference{}: {}\n x: array([1., 2., 3.])"
)
ALLCLOSE, AMONG = "Not equal to tolerance rtol=1e-07, atol=0", " among violations"


def kind(message, test=SIN, outcome="failed"):
    return diagnose(test, Result(Outcome(outcome), 0, message)).kind.value


@pytest.mark.parametrize("shape", [traceback, as_pytest, lambda error: traceback(error) + WRAPPED + traceback(SAMPLE)])
@pytest.mark.parametrize(
    "error, expected",
    [
        # Figures from the headers of EasyBuild's patches, which raise the tolerance for these
        (tensors(1.430511474609375e-05, 4.65393206065873e-06), "near"),
        (tensors(3.013014793395996e-05, 0.0030790010932832956), "near"),
        (tensors(0.13232421875, 0.00012596177111845464, 0.0001, 0.0001), "near"),
        (tensors(3.98046875, 1324.7142857142858, 0.5, 0.016), "near"),
        # and mend or skip these
        (tensors(1.18359375, 1.0, 0.01, 0), "wrong"),
        (tensors(0.44168850779533386, "inf"), "wrong"),
        (tensors(155.375, 1913.0, 0.01, 0.01), "wrong"),
        (tensors(0.00029, "inf"), "near"),
        (tensors(0.00031, "inf"), "wrong"),
        (tensors("nan", "nan"), "wrong"),
        (tensors("inf", "nan", 0.001, 0), "wrong"),
        (tensors(1, 1e-09, 0, 0), "wrong"),
        (tensors(-9223372036854775808, 1.0, 0, 0), "wrong"),
        (tensors(1.1920928955078125e-07, 1e-07, 0, 0), "near"),
        (tensors(1.0, 0.5, 0, 0), "wrong"),
        (SCALARS, "wrong"),
        (OLD_FLOATS.format(0, 2e-05), "near"),
        (OLD_FLOATS.format(0, 0.25), "wrong"),
        (OLD_FLOATS.format(1, 2e-05), "wrong"),
        (
            OLD + "Found 3 different element(s) (out of 9), with the greatest difference of 1 (1 vs. 2) occuring",
            "wrong",
        ),
        (OLD_SCALARS, "wrong"),
        (NUMPY.format(ALLCLOSE, AMONG, "2.38e-07", AMONG, "1.2e-07"), "near"),
        (NUMPY.format(ALLCLOSE, "", "1.", "", "0.5"), "wrong"),
        (NUMPY.format("Arrays are not equal", "", "1", "", "1e-9"), "wrong"),
        (NUMPY.format("Arrays are not almost equal to 2 decimals", "", "0.02", "", "0.5"), "near"),
        (f"AssertionError: \n{ALLCLOSE}\n\nx and y nan location mismatch:", "wrong"),
        ("AssertionError: \nArrays are not equal\n\n(shapes (2,), (3,) mismatch)", "other"),
        ("AssertionError: The values for attribute 'shape' do not match: torch.Size([2]) != torch.Size([3]).", "other"),
        ("AssertionError: False is not true", "other"),
    ],
)
def test_a_miss_is_measured_against_its_tolerance(shape, error, expected):
    assert kind(shape(error)) == expected


@pytest.mark.parametrize(
    "test, source, expected",
    [
        (SIN, "self.assertEqual(op(x), 1)", "wrong"),
        (SIN, "self.assertEqual(\n        op(x), 1\n    )", "wrong"),
        ("T.test_sum", "self.assertEqual(x.sum().item(), 1)", "wrong"),
        ("T.test_traces", "self.assertEqual(files, 1)", "other"),
        (SIN, "self.assertEqual(", "other"),
        (SIN, "self.assertEqual(\n        counters['fused'], 1\n    )", "other"),
        (SIN, "self.assertEqual(file_num, 1)", "other"),
        (SIN, "self.assertEqual(op(x).stride(0), 1)", "other"),
    ],
)
def test_two_whole_numbers_are_a_result_only_with_a_sign_of_that(test, source, expected):
    assert kind(traceback(SCALARS, source=source), test) == expected


@pytest.mark.parametrize(
    "numerical, analytical, more, expected",
    [
        ("0.8312", "-0.8312", "", "wrong"),
        ("0.5-0.25j", "0.5+0.25j", "", "wrong"),
        ("0.8312", "nan", "", "wrong"),
        ("8312.1", "8330.7", "", "near"),
        ("0.8312", "0.2", "\nFast gradcheck failed but element-wise differences are small.", "near"),
        ("0.8312", "0.2", "\nBelow, we recompute jacobians in slow mode:\n[...]\n", "unread"),
        ("0.0001", "0.0001", "", "other"),
        ("[0.1", "[0.9", "", "other"),
    ],
)
@pytest.mark.parametrize("form", ["tensor({}, dtype=torch.float64)", "{}", "({})"])  # the last two from 2.7
def test_the_two_numbers_of_gradcheck_are_read(numerical, analytical, more, expected, form):
    error = (
        "torch.autograd.gradcheck.GradcheckError: Jacobian mismatch for output 0 with respect to input 0,\n"
        f"numerical:{form.format(numerical)}\nanalytical:{form.format(analytical)}{more}"
    )
    assert kind(traceback(error), "C.test_fn_grad_sin_cpu_float64") == expected


def test_a_comparison_without_a_tolerance_gets_that_of_its_type():
    message = traceback(tensors(0.0078125, 0.0078125, 0, 0))
    assert [kind(message, f"T.test_out_sin_cpu_{dtype}") for dtype in ("bfloat16", "float64")] == ["near", "wrong"]


def test_a_miss_within_its_tolerance_shows_that_the_comparison_is_wrong():
    (cause,) = causes.group(results(a={SIN: traceback(tensors(9e-13, 2e-16, 1e-07, 1e-07))}))
    assert cause.line == "isclose is wrong for float32 on the CPU"


@pytest.mark.parametrize(
    "message, outcome",
    [
        (f"failed: {WRONG}", "flaky"),
        (WRONG, "xfailed"),
        (traceback("ValueError: no") + f"\n----- Captured stdout call -----\n{WRONG}", "failed"),
        (traceback("ValueError: no") + f"\nStdout:\n{WRONG}", "failed"),
        (WRONG + HANDLED + traceback("KeyError: 1"), "error"),
        ("".join(f"        {line}\n" for line in WRONG.split("\n")) + "E       ValueError: no", "failed"),
        (traceback(SCALARS, source="self.assertEqual(cnt.frame_count, 1)"), "failed"),
        (traceback(SCALARS + "\nExpected zero exit code but got -6", source="self.assertEqual("), "failed"),
    ],
)
def test_what_only_looks_like_a_wrong_result_is_none(message, outcome):
    assert kind(message, outcome=outcome) == "other"


def test_what_a_crashing_test_printed_is_no_wrong_result():
    assert kind(stopped(ABORTED, [], WRONG), outcome="crashed") == "crash"


@given(st.integers(0, 400), st.integers(0, 400), st.sampled_from([(WRAPPED, "wrong"), (HANDLED, "other")]))
def test_the_figures_outlast_the_cut_of_a_long_message(before, after, chain):
    frame = '  File "a.py", line 1, in f\n    g()\n'
    message = shorten(traceback(frame * before + tensors(9.0, 2.0)) + chain[0] + traceback(frame * after + SAMPLE))
    assert len(message) < LIMIT + 20 and kind(message) == chain[1]


def test_the_operator_outlasts_the_cut_of_a_long_message():
    frames = '  File "pluggy.py", line 1, in f\n    g()\n' * 300
    message = shorten(frames + traceback(frames + tensors(9.0, 2.0)))
    assert diagnose(SIN, Result(Outcome.FAILED, 0, message)).subject.operator == "sin"


@given(st.integers(0, len(WRONG)), st.text("0123456789.-+einaf[]\n ", max_size=12), st.integers(0, 30))
def test_damaged_figures_never_raise(at, noise, lost):
    assert len(causes.group(results(a={SIN: WRONG[:at] + noise + WRONG[at + lost :]}))) == 1


@pytest.mark.parametrize(
    "test, message, subject",
    [
        ("C.test_out__refs_special_i0_cuda_bfloat16", WRONG, ("special_i0", "bfloat16", "cuda")),
        ("C.test_out_warning_add_cpu", as_pytest(tensors(9.0, 2.0), "test_out_warning"), ("add", "", "cpu")),
        ("C.test_qr_cpu_int8_float32", traceback(tensors(9.0, 2.0), "test_qr", for_each=False), ("qr", "int8", "cpu")),
        ("C.test_mm_m_2_cpu", traceback(tensors(9.0, 2.0), "test_mm", for_each=False), ("mm", "", "cpu")),
        ("test_fit[1.5]", tensors(9.0, 2.0), ("fit", "", "")),
    ],
)
def test_the_operator_is_what_follows_the_name_of_the_tests_function(test, message, subject):
    assert diagnose(test, Result(Outcome.FAILED, 0, message)).subject == subject


def test_wrong_results_lead_and_are_grouped_by_operator():
    made = results(
        a={
            **{f"T.test_{n}": traceback("KeyError: 1") for n in range(5)},
            "C.test_out_cos_cpu_float32": NEAR,
            "C.test_out_sin_cuda_float32": WRONG,
            "C.test_out_sin_cpu_int8": WRONG,
        },
        b={SIN: traceback(tensors("nan", "nan"))},
    )
    assert [(cause.line, cause.size, cause.worst) for cause in causes.group(made)] == [
        ("sin is wrong for float32, int8 on the CPU", 2, "NaN, in 3 of 20 elements"),
        ("sin is wrong for float32 on CUDA", 1, "off by 999, 1.5e+06 times the tolerance, in 3 of 20 elements"),
        ("KeyError: 1", 5, ""),
        (
            "cos just misses its tolerance for float32 on the CPU",
            1,
            "off by 3e-05, 3 times the tolerance, in 3 of 20 elements",
        ),
    ]


def test_max_wrong_is_the_limit_for_all_wrong_results_and_leaves_the_count_alone():
    made = results(a={SIN: WRONG, "C.test_out_cos_cpu_float32": NEAR, "T.test_x": ("flaky", WRONG)}, b=PASSING)
    made.suites["a", None].max_failed = 5
    verdicts = [judge(changed(made, max_wrong=limit)) for limit in (None, 1, 0)]
    assert [verdict.reasons for verdict in verdicts] == [
        ["1 confirmed wrong result: sin"],
        [],
        ["1 wrong result, more than max_wrong = 0: sin"],
    ]
    assert {verdict.failed for verdict in verdicts} == {0}


@pytest.mark.parametrize(
    "message",
    [
        "AssertionError: Tensor-likes are not close!",
        WRONG[:-150] + "\n[...]\n" + traceback(SAMPLE),
        WRONG[:80] + "\n[...]\n" + traceback(SAMPLE),
        WRONG.replace("999.0", "9[hidden]"),
        "Asser...",
        SAMPLE,
        None,
    ],
)
def test_max_wrong_does_not_accept_what_it_cannot_see(message):
    made = results(a={SIN: message or ("passed", "")}, b=PASSING)
    made.suites["a", None].unnamed[Outcome.FAILED] = message is None
    assert judge(made).accepted
    assert "the figures of 1 failure are not known" in judge(changed(made, max_wrong=0)).reasons[0]


def test_crashes_are_grouped_by_their_last_words_and_top_frame():
    def crash(test, top, words):
        output = f"earlier words\n{test} (__main__.T.{test}) ... {words}"
        return "crashed", stopped(ABORTED, [top, ("test_a.py", 7, test)], output)

    conv, pool = ("conv.py", 3, "forward"), ("pool.py", 3, "forward")
    thrown = "terminate called after throwing\n  what():  bad size {}\nframe #0: c10::Error"
    tests = [(conv, thrown.format(1)), (conv, thrown.format(2)), (conv, "double free"), (pool, "")]
    made = results(a={f"T.test_{n}": crash(f"test_{n}", *each) for n, each in enumerate(tests)})
    assert [(cause.size, cause.line.removeprefix(ABORTED)) for cause in causes.group(made)] == [
        (2, " At conv.py:3 in forward, from test_a.py:7 in test_0. Last words: bad size 1"),
        (1, " At conv.py:3 in forward, from test_a.py:7 in test_2. Last words: double free"),
        (1, " At pool.py:3 in forward, from test_a.py:7 in test_3."),
    ]
