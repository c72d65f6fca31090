import pytest
from torchgate.formats.reports import text
from torchgate.model.results import Outcome, Result, Status, SuiteResult
from torchgate.model.verdict import judge, limits_passed

from tests.support.results import ended

# Tests, failures and errors of the failing suites of a public run of 1.12.0 (easybuild-easyblocks pull request 2794).
PUBLIC_RUN = [
    *[(132, 2, 0), (219, 1, 0), (924, 0, 10), (2661, 12, 7), (147, 0, 1), (2661, 12, 8), (2661, 12, 7)],
    *[(131, 0, 46), (877, 3, 40), (2895, 0, 5), (91, 0, 1), (1268, 0, 1), (546, 0, 25), (853, 1, 0), (70612, 0, 0)],
]


def results(suites, **fields):
    made = ended(**fields)
    for number, outcomes in enumerate(suites):
        tests = {f"T.test_{at}": Result(outcome) for at, outcome in enumerate(outcomes)}
        made.suites[f"s{number}", None] = SuiteResult(f"s{number}", status=Status.RAN, tests=tests)
    return made


def public_run(limit):
    rows = [
        [Outcome.FAILED] * failures + [Outcome.ERROR] * errors + [Outcome.PASSED] * (tests - failures - errors)
        for tests, failures, errors in PUBLIC_RUN
    ]
    return results(rows, max_failed_tests=limit)


def test_the_summary_of_a_public_run():
    summary = "".join(text.render(public_run(400)))
    assert summary.startswith("ACCEPTED\n43 test failures, 151 test errors (out of 86678)\n")
    assert "WARNING: 46 of the 194 failures are in s7, which has 131 tests" in summary
    assert "  s3: 12 failures, 7 errors (out of 2661" in summary
    assert "Not shown: failing tests (194)" in summary
    assert [judge(public_run(limit)).accepted for limit in (194, 193)] == [True, False]


def test_exactly_the_five_bad_outcomes_count():
    assert judge(results([list(Outcome)])).failed == 5


def test_many_flaky_tests_draw_a_warning_and_are_all_listed():
    flaky = results([[Outcome.FLAKY] * 150, [Outcome.PASSED] * 150])
    assert judge(flaky).accepted and "150 tests passed only when retried" in judge(flaky).warnings[0]
    assert "".join(text.full(flaky)).count(": flaky") == 150


def test_a_suite_that_did_not_finish_rejects_whatever_the_limits():
    given_up = results([[Outcome.PASSED, Outcome.NOT_RUN]], wanted=["s0"], allowed_broken=None)
    assert judge(given_up).reasons == ["1 suite did not finish: s0"]


def test_a_run_in_which_everything_skipped_is_rejected():
    assert judge(results([[Outcome.SKIPPED]])).reasons == ["no test ran at all"]


@pytest.mark.parametrize(
    "outcomes, accepted",
    [
        ("F", False),
        ("Fsss", False),
        ("ff", False),
        ("FFF.", False),
        ("FfC..", False),
        ("F" * 9 + "." * 8, False),
        ("F.", True),
        ("FF.", True),
        ("FFF..x", True),
    ],
)
def test_a_run_in_which_most_tests_failed_or_needed_a_retry_is_rejected(outcomes, accepted):
    letters = dict(zip(".sxfFC", ["passed", "skipped", "xfailed", "flaky", "failed", "crashed"]))
    assert judge(results([[Outcome(letters[each]) for each in outcomes]])).accepted == accepted


@pytest.mark.parametrize("failed, passed, accepted", [(3, 1, True), (3, 0, False), (30, 29, False)])
def test_the_few_known_failures_that_a_sample_starts_with_are_not_most_tests(failed, passed, accepted):
    made = results([[Outcome.FAILED] * failed + [Outcome.PASSED] * passed], max_failed_tests=50)
    made.suites["s0", None].is_partial = True
    assert judge(made).accepted == accepted


def on_gpus(failed, passed, name="TestCommonCUDA.test_out_{}_cuda_float32", **fields):
    made = results([[Outcome.PASSED] * 100], **fields)
    outcomes = [Outcome.FAILED] * failed + [Outcome.PASSED] * passed + [Outcome.SKIPPED] * 5000
    made.suites["s0", None].tests.update({name.format(at): Result(each) for at, each in enumerate(outcomes)})
    return made


@pytest.mark.parametrize("passed, limit", [(50, 10), (9980, 20)])
def test_gpu_variants_have_an_allowance_of_their_own(passed, limit):
    within, above = (judge(on_gpus(failed, passed, max_failed_tests=0)) for failed in (limit, limit + 1))
    assert (within.accepted, within.failed, within.gpu) == (True, 0, (limit, limit + passed, limit))
    assert above.reasons == [f"{limit + 1} failed GPU variants, more than max_failed_gpu_tests = {limit}"]


def test_the_summary_shows_the_gpu_variants_beside_the_count():
    lines = "".join(text.render(on_gpus(3, 50, max_failed_gpu_tests=2))).splitlines()
    assert lines[2] == "GPU variants, counted apart: 3 failed (out of 53 that ran), limit 2"
    assert lines[-1].startswith("torchgate: rejected: 0 failed tests (out of 5153), limit 10;")


@pytest.mark.parametrize(
    "name, fields, is_apart",
    [
        ("GPUTests.test_add{}_cuda", {}, True),
        ("TestNN.test_conv{}_cuda", {}, False),  # these ran under the stock easyblock too
        ("TestCuda.test_streams{}", {}, False),
        ("TestCommonCPU.test_to_cuda_{}_cpu", {}, False),
        ("TestCUDA.test_{}_cuda", {"kind": "pytest"}, False),
        ("TestCUDA.test_{}_cuda", {"version": "0.2.0"}, False),
        ("TestCUDA.test_{}_cuda", {"version": "0.2.0", "max_failed_gpu_tests": 5}, True),
    ],
)
def test_which_failures_are_counted_apart(name, fields, is_apart):
    assert judge(on_gpus(4, 0, name, **fields)).failed == (0 if is_apart else 4)


def test_fail_fast_waits_while_later_tests_may_change_a_share():
    assert not limits_passed(on_gpus(11, 0)) and not limits_passed(results([[Outcome.FAILED]]))
    assert limits_passed(on_gpus(11, 0, max_failed_gpu_tests=10))
