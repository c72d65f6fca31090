"""Which failures are wrong results, and which of those put the fault in the build."""

from dataclasses import replace
from pathlib import Path

import pytest
from torchgate.formats.reports import html, json_report, junit, markdown, redact, text
from torchgate.model import wrong
from torchgate.model.failures import Kind, diagnose
from torchgate.model.results import Evidence, Origin, Outcome, Result
from torchgate.model.verdict import judge
from torchgate.pipeline import baseline
from torchgate.store import any_results
from torchgate.util.secrets import Secrets

from tests.support.messages import PASSING, WRONG, results, tensors, traceback
from tests.support.results import changed

AGAINST_SCIPY = "C.test_reference_numerics_normal_polygamma_cpu_float64"


def published(label):
    """The tests with that label that are called wrong, and how many have it."""
    lines = Path(__file__).with_name("published_comparisons.tsv").read_text().splitlines()
    rows = [line.replace("\t-", "\t0").split("\t") for line in lines if line.startswith(label)]
    found = []
    for _, _, test, _, _, absolute, atol, relative, rtol in rows:
        message = traceback(tensors(absolute, relative, float(atol), float(rtol)))
        if diagnose(test, Result(Outcome.FAILED, 0, message)).kind is Kind.WRONG:
            found.append(test)
    return found, len(rows)


def test_of_the_published_failures_of_sound_builds_only_one_with_nan_is_wrong():
    assert published("sound") == (["test_memory_format_operators_cpu"], 34)


def test_eight_of_ten_published_bugs_are_wrong():
    found, count = published("bug")
    assert (len(found), count) == (8, 10)


@pytest.mark.parametrize(
    "dtype, rtol, absolute, kind",
    [
        ("float16", 0.001, 2**-9, "near"),
        ("float16", 0.001, 2**-5, "near"),
        ("float16", 0.001, 0.5, "wrong"),
        ("bfloat16", 0.016, 2**-6, "near"),
        ("bfloat16", 0.016, 1.0, "wrong"),
        ("float32", 1.3e-06, 2**-9, "wrong"),
    ],
)
def test_a_step_of_a_coarse_type_is_rounding_even_where_the_result_is_near_zero(dtype, rtol, absolute, kind):
    message = traceback(tensors(absolute, 1.0, 1e-05, rtol))
    assert diagnose(f"C.test_mm_cpu_{dtype}", Result(Outcome.FAILED, 0, message)).kind == kind


def with_wrong(test, evidence=Evidence.UNTRIED, outcome="failed", scipy="1.14.1"):
    made = results(a={test: (outcome, f"failed: {WRONG}" if outcome == "flaky" else WRONG)}, b=PASSING)
    made.suites["a", None].tests[test] = made.suites["a", None].tests[test]._replace(evidence=evidence)
    made.origin = Origin(facts={"pytorch": "2.6.0", "packages": {"scipy": scipy}})
    return made


def evidence_of(made):
    (miss,) = wrong.find(made)
    assert judge(made).accepted != miss.evidence.confirms
    return miss.evidence


@pytest.mark.parametrize(
    "test, evidence",
    [
        ("C.test_non_contig_sgn_cpu_uint8", "itself"),
        ("C.test_contig_vs_every_other_angle_cpu_float32", "itself"),
        ("C.test_batch_vs_slicing_add_cpu_int8", "itself"),
        ("C.test_python_ref__refs_mul_cuda_float32", "itself"),
        ("C.test_fn_grad_tanh_cpu_float64", "itself"),
        ("C.test_fn_grad_linalg_det_singular_cpu_float64", "untried"),
        ("C.test_noncontiguous_samples_lu_solve_cpu_float32", "untried"),
        ("C.test_fn_grad_qr_cpu_float64", "untried"),
        ("C.test_memory_format_operators_cpu", "untried"),
        ("C.test_out_of_order", "untried"),
        ("C.test_sum_vs_numpy_cpu_float32", "untried"),
        (AGAINST_SCIPY, "untried"),
    ],
)
def test_a_test_that_compares_torch_with_itself_confirms_its_own_failure(test, evidence):
    assert evidence_of(with_wrong(test)) == evidence


@pytest.mark.parametrize("seen", [Evidence.ONCE, Evidence.CONTEXT])
def test_a_test_that_passes_alone_is_confirmed_by_nothing_else(seen):
    assert evidence_of(with_wrong("C.test_non_contig_sgn_cpu_uint8", seen)) is seen


@pytest.mark.parametrize(
    "test, scipy, evidence",
    [
        (AGAINST_SCIPY, "1.14.0", "baseline"),
        (AGAINST_SCIPY, "1.17.0", "other-libraries"),
        ("C.test_cumsum_cpu_float32", "1.17.0", "baseline"),
    ],
)
def test_a_pass_in_the_baseline_confirms_unless_the_expected_values_may_have_changed(test, scipy, evidence):
    made = with_wrong(test, Evidence.EVERY_PATH, scipy=scipy)
    made.baseline = baseline.compare(with_wrong(test, outcome="passed"), made, "old")
    assert evidence_of(made) == evidence


@pytest.mark.parametrize(
    "line, evidence",
    [
        ("np.testing.assert_allclose(x.numpy(), np.array([1.0, 2.0]))", "reference"),
        ("np.testing.assert_allclose(x, np.sin(y))", "other-libraries"),
        ("Earlier in test_a: expected = scipy.stats.gamma.logpdf(x)", "other-libraries"),
    ],
)
def test_numpys_assertions_and_plain_arrays_give_no_expected_values(line, evidence):
    made = replace(results(a={"C.test_a": f"{line}\n{WRONG}"}, b=PASSING), reference_has_other_libraries=True)
    made.suites["a", None].reference = {"C.test_a": Outcome.PASSED}
    assert evidence_of(made) == evidence


@pytest.mark.parametrize(
    "there, other_libraries, evidence",
    [("passed", False, "reference"), ("passed", True, "other-libraries"), ("failed", False, "untried")],
)
def test_so_does_a_pass_on_the_reference(there, other_libraries, evidence):
    made = replace(with_wrong(AGAINST_SCIPY), reference_has_other_libraries=other_libraries)
    made.suites["a", None].reference = {AGAINST_SCIPY: Outcome(there)}
    assert evidence_of(made) == evidence


CASES = [
    ("failed", Evidence.SCALAR),
    ("failed", Evidence.EVERY_PATH),
    ("flaky", Evidence.RACE),
    ("flaky", Evidence.ONCE),
]


@pytest.mark.parametrize("outcome, evidence", CASES)
@pytest.mark.parametrize("form", [text, markdown, html])
def test_each_report_says_what_the_evidence_was(form, outcome, evidence):
    written = "".join(form.render(with_wrong(AGAINST_SCIPY, evidence, outcome))).replace("&#39;", "'")
    assert wrong.describe(evidence) in written


@pytest.mark.parametrize("outcome, evidence", CASES)
@pytest.mark.parametrize("form", [json_report, junit])
def test_the_evidence_is_read_back(form, outcome, evidence, tmp_path):
    made = with_wrong(AGAINST_SCIPY, evidence, outcome)
    (tmp_path / "saved").write_text("".join(form.render(made)))
    again = any_results.load(tmp_path / "saved")
    assert (evidence_of(again), judge(again).reasons) == (evidence, judge(made).reasons)


@pytest.mark.parametrize("hidden, limit, word", [("close", None, "rejected"), ("0.0004", 0, "accepted")])
def test_a_published_copy_has_the_verdict_of_the_real_results(hidden, limit, word):
    failure = WRONG if word == "rejected" else traceback(tensors(3e-05, 0.0004))
    made = changed(results(a={"C.test_out_sin_cpu_float32": failure}, b=PASSING), max_wrong=limit)
    summary = "".join(text.render(redact.without(made, Secrets({hidden: "[hidden]"}, 3))))
    assert f"torchgate: {word}: " in summary and hidden not in summary
