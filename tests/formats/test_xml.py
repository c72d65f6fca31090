"""JUnit XML of other programs, and the size of our own."""

import gzip
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
from defusedxml import ElementTree
from torchgate.formats.reports import junit
from torchgate.model.results import Outcome, Status
from torchgate.model.verdict import judge
from torchgate.store import any_results

from tests.formats.test_reports import results
from tests.support.harness import clean_environment
from tests.support.results import changed

TEARDOWN = """
import pytest
@pytest.fixture
def leak():
    yield
    raise OSError("teardown")
def test_good(): pass
def test_bad(leak): assert 1 == 2
"""
NAMES = """
import unittest
def test_f(): pass
class TestA:
    class TestB:
        def test_g(self): pass
class lower(unittest.TestCase):
    def test_h(self): pass
"""


def run_pytest(folder, files, *args):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    command = [sys.executable, "-m", "pytest", "--junit-xml=r.xml", *args, *files]
    with (folder / "log").open("w") as log:
        subprocess.run(command, cwd=folder, env=clean_environment(folder), stdout=log)
    return folder / "r.xml"


def outcomes(path):
    suites = any_results.load(path).suites.values()
    return {suite.label: {name: result.outcome for name, result in suite.tests.items()} for suite in suites}


def written(folder, text):
    (folder / "r.xml").write_text(text)
    return folder / "r.xml"


@pytest.mark.parametrize("options", ["-v", "-rN", "-rf", "-rE", "-rA"])
def test_a_failure_with_an_error_in_its_teardown_counts_once(tmp_path, options):
    xml = run_pytest(tmp_path, {"test_a.py": TEARDOWN}, options)
    older = tmp_path / "older.xml"
    older.write_text(xml.read_text().replace("failed on teardown with", "test teardown failure"))
    for found in map(any_results.load, [xml, older, tmp_path / "log"]):
        assert (judge(found).failed, judge(found).total) == (1, 2)
        assert all(suite.status is Status.RAN for suite in found.suites.values())
        assert options == "-rE" or found.tally()[Outcome.FAILED] == 1


@pytest.mark.parametrize("family", ["xunit1", "xunit2"])
def test_a_suite_is_named_after_its_module_wherever_the_xml_is(tmp_path, family):
    files = {"sub/test_a.py": NAMES, "checks.py": "def test_f(): pass", "test_c.py": "import absent"}
    xml = run_pytest(tmp_path, files, "-o", f"junit_family={family}", "--continue-on-collection-errors")
    for folder in ("before", "python-3.11/reports", "dist-packages/run_test"):
        (tmp_path / folder).mkdir(parents=True)
        shutil.copy(xml, tmp_path / folder)
        assert outcomes(tmp_path / folder) == {
            "sub/test_a": {"test_f": "passed", "TestA.TestB.test_g": "passed", "lower.test_h": "passed"},
            "checks": {"test_f": "passed"},
            "test_c": {},
        }
    broken = [suite.name for suite in any_results.load(xml).suites.values() if suite.status is Status.BROKEN]
    assert broken == ["test_c"]


def test_a_report_of_pytorch_keeps_its_suite_when_it_is_moved(tmp_path):
    case = '<testcase classname="TestList" file="jit/test_list.py" name="test_a"/>'
    path = tmp_path / "test_jit-0123456789abcdef.xml"
    path.write_text(f'<testsuite hostname="a">{case}</testsuite>')
    assert outcomes(path) == {"test_jit": {"TestList.test_a": "passed"}}


def test_xml_is_read_when_it_is_compressed_or_has_another_name(tmp_path):
    text = '<testsuite name="T-20250102030405"><testcase classname="T" file="test_a.py" name="test_1"/></testsuite>'
    for name, content in {"r.xml.gz": gzip.compress(text.encode()), "r.txt": text.encode()}.items():
        (tmp_path / name).write_bytes(content)
        assert outcomes(tmp_path / name) == {"test_a": {"T.test_1": "passed"}}


def test_each_test_of_ctest_is_a_suite_and_one_that_could_not_start_is_no_skip(tmp_path):
    reasons = ["Unable to find executable", "Fixture dependency failed", "SKIP_RETURN_CODE=77"]
    case = '<testcase name="t.a::{0}" classname="t.a::{0}" status="notrun"><skipped message="{1}"/></testcase>'
    xml = written(tmp_path, f"<testsuite>{''.join(case.format(*each) for each in enumerate(reasons))}</testsuite>")
    expected = {"t.a::0": "error", "t.a::1": "error", "t.a::2": "skipped"}
    assert outcomes(xml) == {name: {name: outcome} for name, outcome in expected.items()}


def test_a_huge_attribute_is_read(tmp_path):
    case = f'<testcase classname="m.T" name="a"><failure message="{"x" * 20_000_000}"/></testcase>'
    xml = written(tmp_path, f'<testsuite>{case}<testcase classname="m.T" name="b"/></testsuite>')
    assert outcomes(xml) == {"m": {"T.a": "failed", "T.b": "passed"}}


@pytest.mark.parametrize(
    "rounds, expected",
    [
        (["a+ b- c- d?", "b- c+ d?", "b- d?"], "passed failed flaky skipped"),
        (["a- b?", "a+ b+"], "flaky passed"),  # b depends on a
        (["a- b?", "a+ b-", "b+"], "flaky flaky"),
        (["a+ b-", "b?"], "passed failed"),
        (["a+ b-"], "passed failed"),
        (["a+ b- c+", "a+ b+ c-", "a+ b+ c+"], "passed failed failed"),  # --reruns
    ],
)
def test_the_rounds_of_reframe_are_retries(tmp_path, rounds, expected):
    ends = {"+": 'time="0.5"/>', "?": 'time="0"/>', "-": 'time="0.5"><failure message="sanity"/></testcase>'}
    text = ""
    for number, tests in enumerate(rounds):
        text += f'<testsuite hostname="a" name="ReFrame run {number}" package="reframe">'
        for name, end in tests.split():
            text += f'<testcase classname="/site/checks.py" name="{name} %v=1.2 @site:cpu+gnu" {ends[end]}'
        text += "</testsuite>"
    xml = written(tmp_path, f"<testsuites>{text}</testsuites>")
    (suite,) = any_results.load(xml).suites.values()
    assert (suite.name, suite.status) == ("checks", Status.RAN)
    assert [suite.tests[name].outcome for name in sorted(suite.tests)] == expected.split()


@pytest.mark.parametrize("largest, listed, named", [(900_000, 100, 2100), (150_000, 100, 2100), (20_000, 5, 5)])
def test_our_xml_leaves_out_what_does_not_fit_and_keeps_the_counts(tmp_path, monkeypatch, largest, listed, named):
    monkeypatch.setattr(junit, "LARGEST", largest)
    monkeypatch.setattr(junit, "FEW", 5)
    tests = {f"T.test_{'é' * 99}{n}": ("skipped", "no GPU") if n % 2 else "passed" for n in range(2000)}
    tests.update({f"T.test_{n}\x1b": ("failed", "<frame>\n" * 400 + "KeyError: 1") for n in range(100)})
    made = changed(results(a=tests), max_failed_tests=100)
    made.origin = replace(made.origin, folder="/out")
    made.suites["a", None].unnamed[Outcome.PASSED] = 7
    xml = written(tmp_path, "".join(junit.render(made)))
    assert xml.stat().st_size < largest
    assert len(ElementTree.parse(xml).findall("*/testcase/system-err")) == listed
    found = any_results.load(xml)
    assert (found.tally(), judge(found).reasons) == (made.tally(), [])
    assert len(found.suites["a", None].tests.keys() & tests.keys()) == named


def test_our_xml_has_fewer_test_cases_than_gitlab_reads(tmp_path):
    made = results(a={"T.test_1": "failed"})
    made.suites["a", None].unnamed[Outcome.PASSED] = 600_000
    xml = written(tmp_path, "".join(junit.render(made)))
    names = [case.get("name") for case in ElementTree.parse(xml).iter("testcase")]
    assert names == ["T.test_1", "<not listed, to keep this file small: 600000 passed>"]
    assert any_results.load(xml).tally() == made.tally()
