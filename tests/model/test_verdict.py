from torchgate.formats.reports import text
from torchgate.model.results import Outcome, Result, Results, Status, SuiteResult
from torchgate.model.verdict import judge

# Tests, failures and errors of the failing suites of a public run of 1.12.0 (easybuild-easyblocks pull request 2794).
PUBLIC_RUN = [
    *[(132, 2, 0), (219, 1, 0), (924, 0, 10), (2661, 12, 7), (147, 0, 1), (2661, 12, 8), (2661, 12, 7)],
    *[(131, 0, 46), (877, 3, 40), (2895, 0, 5), (91, 0, 1), (1268, 0, 1), (546, 0, 25), (853, 1, 0), (70612, 0, 0)],
]


def results(suites, **fields):
    made = Results(interrupted="", **fields)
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
    assert "... and 94 more" in summary
    assert [judge(public_run(limit)).accepted for limit in (194, 193)] == [True, False]


def test_exactly_the_five_bad_outcomes_count():
    assert judge(results([list(Outcome)])).failed == 5


def test_many_flaky_tests_draw_a_warning_and_are_all_listed():
    flaky = results([[Outcome.FLAKY] * 150])
    assert judge(flaky).accepted and "150 tests passed only when retried" in judge(flaky).warnings[0]
    assert "".join(text.render(flaky)).count(": flaky") == 150


def test_a_suite_that_did_not_finish_rejects_whatever_the_limits():
    given_up = results([[Outcome.PASSED, Outcome.NOT_RUN]], wanted=["s0"], allowed_broken=None)
    assert judge(given_up).reasons == ["1 suite did not finish: s0"]


def test_a_run_in_which_everything_skipped_is_rejected():
    assert judge(results([[Outcome.SKIPPED]])).reasons == ["no test ran at all"]
