from torchgate.store import any_results


def test_a_test_that_ctest_could_not_start_is_no_skip(tmp_path):
    reasons = ["Unable to find executable", "Fixture dependency failed", "SKIP_RETURN_CODE=77"]
    cases = (
        f'<testcase name="t{n}" status="notrun"><skipped message="{why}"/></testcase>' for n, why in enumerate(reasons)
    )
    (tmp_path / "r.xml").write_text(f"<testsuite>{''.join(cases)}</testsuite>")
    assert any_results.load(tmp_path / "r.xml").tally() == {"error": 2, "skipped": 1}
