"""The summary in EasyBuild's test reports, with the real eb against a mock of GitHub."""

import re

import pytest
from easybuild.tools import testing
from torchgate.eb import testreport
from torchgate.model.results import Results

from tests.support.eb import INCLUDE, passed
from tests.support.github import Contributor


@pytest.fixture
def site(tmp_path):
    with Contributor(tmp_path) as site:
        yield site


@pytest.mark.parametrize("limit, word, outcome", [(500, "accepted", "SUCCESS"), (1, "rejected", "FAILED")])
def test_the_comment_and_the_gists_have_the_summary_and_nothing_hidden(site, limit, word, outcome):
    tests = {f"test_fails_{n}": "self.fail('x' * 270 + os.environ['SITE_PLACE'])" for n in range(120)}
    tests |= {f"test_flaky_{n}": "assert not first_time(self.id()), os.environ['MY_TOKEN']" for n in range(500)}
    site.add(name="test_b", **tests)
    site.add(name="test_c", **{f"test_passes_{n}": "pass" for n in range(700)})
    options = [INCLUDE, "--test-report-env-filter=^SITE_", f"--dump-test-report={site.folder}/report.md"]
    env = {"SITE_PLACE": "confidential-" * 3, "MY_TOKEN": "hush-hush"}
    done = site.test_pull_request(f"max_failed_tests = {limit}", *options, **env)
    posted = site.server.posted
    assert f"**{outcome}**" in posted.get("comment", ""), done.stdout
    (report,) = (text for name, text in posted.items() if name.endswith(".md"))
    for text in (posted["comment"], report, (site.folder / "report.md").read_text()):
        assert f"**PyTorch's tests: {word}.** 120 test failures, 0 test errors (out of 1321)" in text
        assert "- ` test_b: 120 failures (out of 620;" in text and "[hidden]" in text and "no GPU" in text
    if word == "rejected":
        assert "\nREJECTED: 120 failed tests" in posted["PyTorch-2.6.0_partial.log"]
    assert not [name for name, text in posted.items() if "confid" in text or "hush" in text]


def test_a_changed_framework_costs_the_summary_and_not_the_installation(site):
    change = (
        "from easybuild.tools import testing; real = testing.create_test_report\n"
        "testing.create_test_report = lambda text, builds, *more, **options: real(text, builds, *more, **options)"
    )
    output = passed(site.install("", f"--dump-test-report={site.folder}/report.md", MOCK_CHANGE=change))
    assert "test report cannot take the summary" in output
    assert "**SUCCESS**" in (site.folder / "report.md").read_text()


def test_a_path_that_looks_like_a_key_is_not_hidden(monkeypatch):
    monkeypatch.setattr(testreport, "build_option", lambda _: None)
    path, key = "/usr" + "/" * 33 + "bin", "A1" * 20
    assert any(re.match(shape, path) for shape in testing.DEFAULT_EXCLUDE_FROM_TEST_REPORT_VALUE_REGEX)
    monkeypatch.setenv("PLACE", path)
    monkeypatch.setenv("CLOUD", key)
    assert testreport.public(Results(notes=[f"{path} and {key} here"]), []).notes == [f"{path} and [hidden] here"]
