"""Logs and XML are accepted only if the run was whole, and torchgate's own files read back as they were."""

import gzip
import json
import random
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
from torchgate.formats.importers import log
from torchgate.formats.reports import compare, json_report, junit, text
from torchgate.model.results import Outcome, Status
from torchgate.model.verdict import judge
from torchgate.store import any_results, folder
from torchgate.util.errors import UsageError

from tests.formats.test_importers import started
from tests.formats.test_reports import NASTY, results
from tests.support.eb import failed, passed
from tests.support.harness import Tree, clean_environment, torchgate
from tests.support.results import changed

SUITE = """
import os, unittest
class T(unittest.TestCase):
    def test_a(self): pass
    def test_b(self): self.fail()
    def test_c(self): exec(os.environ.get("DO", ""))
    def test_d(self): self.skipTest("no")
    def test_e(self): assert "ONE" in os.environ
    def test_f(self): pass
"""
XDIST = "pytest -p xdist.plugin -n1"
IDS = [
    "s (1, 3)",
    "s (2, 3)",
    "a",
    "a] b",
    "a] - b",
    "a] - c",
    "x::y",
    "x.y",
    "0x1234567",
    "0x1234568",
    "a [1]",
    "a [2]",
]


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    """What a real runner prints, and its XML."""
    known = {}

    def run(command, suite=SUITE, **env):
        if (key := (command, suite, *env.items())) not in known:
            place = tmp_path_factory.mktemp("project")
            (place / "test_x.py").write_text(suite)
            args = [sys.executable, "-um", *command.split(), *["--junit-xml=r.xml"] * ("pytest" in command)]
            streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
            done = subprocess.run(args, cwd=place, env=clean_environment(place) | env, **streams)
            known[key] = done.stdout, place / "r.xml"
        return known[key]

    return run


def read(printed, **options):
    return log.read([line.rstrip() for line in printed.splitlines()], "tests", **options)


def accepted(found):
    return found is not None and judge(changed(found, max_failed_tests=99)).accepted


def check_cuts(whole, first, last):
    """Whatever loses more than the first and last so many characters is rejected, and nothing loses a failure."""
    expected, chance = judge(read(whole)), random.Random(0)
    assert expected.accepted
    ends = [at + 1 for at, character in enumerate(whole) if character == "\n"]
    for at in {*ends, *chance.sample(range(len(whole)), 150), *range(len(whole) - 40, len(whole))}:
        for piece, harmless in ((whole[at:], at <= first), (whole[:at], at >= len(whole) - last)):
            if accepted(found := read(piece)):
                assert harmless and judge(found).failed == expected.failed, piece


@pytest.mark.parametrize("command", ["pytest", "pytest -v", "pytest -q", "unittest", "unittest -v"])
def test_a_plain_log_that_is_cut_at_either_end_is_rejected(output, command):
    whole = output(command)[0]
    check_cuts(whole, first=0 if command in ("pytest -q", "unittest") else whole.index("\n"), last=2)


@pytest.mark.parametrize("shard", ["", " 1/1"])
def test_run_tests_log_that_is_cut_at_either_end_is_rejected(output, shard):
    whole = "Name: tests to run (est. time: 0.0min)\n  Serial tests (2):\n" if shard else "Selected tests:\n"
    whole += f"    test_w{shard}\n    test_x{shard}\n"
    for name in ("test_w", "test_x"):
        whole += f"{started(name + shard)}Executing ['python', '{name}.py', '-v'] ... [2022]\n"
        whole += f"{output('unittest -v')[0]}{name}{shard} failed!\n"
    end = "Running test batch 'tests to run' cost 1 seconds\n" if shard else ""
    check_cuts(whole + end, first=0, last=len(end or "\ntest_x failed!\n"))


def test_a_second_run_that_is_cut_is_noticed(output):
    for command in ("pytest", "pytest -q", "unittest", "unittest -v"):
        whole = output(command)[0]
        assert judge(read(whole + whole)).failed == 4
        assert not any(accepted(read(whole + whole[:at])) for at in range(100, len(whole) - 2, 17)), command


@pytest.mark.parametrize(
    "command, action, xml_shows_it",
    [
        ("pytest -x", "", True),
        ("pytest -q --maxfail=2", "", False),
        ("pytest -q --stepwise", "", True),
        ("pytest -q", "raise KeyboardInterrupt", True),
        ("pytest", "import pytest; pytest.exit('two\\nlines', 0)", True),
        ("pytest -q", "os._exit(0)", False),
        (f"{XDIST} -q --max-worker-restart=0", "os._exit(0)", True),
        ("unittest -f", "", False),
        ("unittest -fv", "", False),
        ("unittest", "os._exit(0)", False),
        ("unittest", "raise KeyboardInterrupt", False),
    ],
)
def test_a_run_that_stopped_early_is_rejected(output, command, action, xml_shows_it):
    printed, xml = output(command, DO=action)
    assert not accepted(read(printed))
    assert not judge(read(printed, captured=True)).accepted
    assert not xml_shows_it or not accepted(any_results.load(xml))


@pytest.mark.parametrize("command", ["pytest -q -rN --continue-on-collection-errors", "unittest"])
def test_a_module_that_cannot_be_imported_is_not_one_failure(output, command):
    printed, xml = output(command, "import absent")
    assert not accepted(read(printed + output("unittest")[0], captured=True))
    assert not xml.exists() or [each.status for each in any_results.load(xml).suites.values()] == [Status.BROKEN]


@pytest.mark.parametrize("command", ["unittest", "unittest -v", "pytest -q", f"{XDIST} -v"])
def test_a_whole_run_with_one_failure_is_accepted(output, command):
    printed, xml = output(command, ONE="1")
    for found in [read(printed), *([any_results.load(xml)] if xml.exists() else [])]:
        assert (judge(found).reasons, judge(found).failed, judge(found).total) == ([], 1, 6)


@pytest.mark.parametrize(
    "printed",
    [
        "=== test session starts ===\n!!! _pytest.outcomes.Exit: bye !!!\n=== 1 passed in 1s ===",
        "TEST SUITE EARLY TERMINATION due to torch.cuda.synchronize() failure\nRan 1 test in 1s\nFAILED (errors=1)",
        "Executing ['python', 'test_x.py', '-f'] ... [2022]\nRan 1 test in 1s\nFAILED (errors=1)\ntest_x failed!",
        "=== 1 failed in 1s ===\nAssertionError: 1 unit test(s) failed:\n\ttest_x.py::T::test_a\ntest_x failed!",
        "=== 1 failed in 1s ===\n10% tests passed, 9 tests failed out of 10",
    ],
)
def test_a_suite_that_its_runner_abandoned_is_rejected(printed):
    frame = "Name: tests to run (est. time: 0.0min)\n" + started("test_x 1/1") + "{}\nRunning test batch 'tests to run'"
    assert accepted(read(frame.format("=== 1 passed in 1s ===")))
    assert not accepted(read(frame.format(printed)))


@pytest.mark.parametrize("command", ["pytest -qq", "pytest -qs", "unittest -q"])
def test_a_quiet_command_among_other_output_is_whole(output, command):
    noise = f"{' WARNING ':!^80}\nEpoch [3/10]\n[ 50%] Built target x\n"
    good = output(command, SUITE.replace("self.fail()", "pass"), ONE="1")[0]
    found = read(noise + output("pytest")[0] + good + noise, captured=True)
    assert (judge(found).reasons, judge(found).failed) == ([], 2)


@pytest.mark.parametrize("command", ["pytest -v", "pytest -q"])
def test_parameters_never_merge_tests(output, command):
    head = f"import pytest\n@pytest.mark.parametrize('n', {IDS})\n"
    printed, xml = output(command, f"{head}def test_bad(n): assert n == 'a', '[1] - [2]'\n{head}def test_good(n): pass")
    for found in (read(printed), any_results.load(xml)):
        assert (judge(found).failed, judge(found).total) == (len(IDS) - 1, 2 * len(IDS))


def test_generated_names_never_merge_tests(output):
    suite = f"import unittest\nclass T(unittest.TestCase): pass\nfor n in {[*IDS, '(a.b)', '(a.c)']}:\n"
    found = read(output("unittest -v", suite + "    setattr(T, f'test_a {n}', lambda self: 1 / 0)")[0])
    assert (judge(found).failed, judge(found).total) == (len(IDS) + 2, len(IDS) + 2)


def test_xmlrunners_subtests_are_one_test_and_its_fixtures_are_not(tmp_path):
    names = ["test_a (n=1)", "test_a [m] (n=2)", "setUpClass (m.A)", "setUpClass (m.B)"]
    cases = "".join(f'<testcase classname="{"m.T" * ("test" in n)}" name="{n}"><error/></testcase>' for n in names)
    (tmp_path / "a.xml").write_text(f"<testsuite>{cases}</testsuite>")
    (suite,) = any_results.load(tmp_path).suites.values()
    assert list(suite.failures()) == ["T.test_a", "A.setUpClass", "B.setUpClass"]


@pytest.mark.parametrize(
    "stamp",
    [
        "2025-01-02T03:04:05.1234567Z ",
        "linux\tRun tests\t2025-01-02T03:04:05.1234567Z ",
        "2025-01-02T03:04:05.123456Z 01O ",
        "[2025-01-02T03:04:05.123Z] ",
        "2025-01-02 03:04:05,123 ",
        "[2025/01/02 03:04:05 UTC] ",
        "03:04:05  ",
        "Jan 02 03:04:05 ",
        "\x1b_bk;t=1735787045123\x07",
    ],
)
def test_a_timestamp_before_each_line_changes_nothing(output, tmp_path, stamp):
    listed = "Selected tests:\n test_x\n{}" + started("test_x")
    for whole in (output("pytest -v")[0], *(listed.format(more) + output("unittest")[0] for more in ("", " test_y\n"))):
        (tmp_path / "ci.log").write_text("".join(stamp + line for line in whole.splitlines(keepends=True)))
        assert any_results.load(tmp_path / "ci.log") == read(whole)


def test_a_runtest_that_stops_at_its_first_failure_is_not_installed(site, tmp_path):
    site.add(**{f"test_{number}": "self.fail()" for number in range(30)})
    assert "torchgate: rejected" in failed(site.install("runtest = '%(python)s test/test_a.py -f'"))
    (kept,) = (path for path in (tmp_path / "tmp").rglob("easybuild-PyTorch*.log"))
    assert "first failure" in torchgate("report", kept).stdout


def same(old, new):
    return set(compare.changes(old, new)) <= {compare.PERSISTENT} and old.tally() == new.tally()


def test_the_log_of_our_own_installation_is_read_with_or_without_its_folder(site, tmp_path):
    site.add(test_1="pass", test_2="self.fail()", test_3="self.skipTest('no')")
    passed(site.install())
    (kept,), whole = site.installed.glob("easybuild/*.log"), folder.load(site.installed / "easybuild/torchgate")
    assert any_results.load(kept) == whole
    shutil.rmtree(site.installed / "easybuild/torchgate")
    assert accepted(alone := any_results.load(kept)) and same(whole, alone) and same(alone, whole)
    assert '"T.test_2"' in torchgate("suggest", kept).stdout
    (tmp_path / "cut.log").write_text(kept.read_text().partition("torchgate: accepted")[0])
    assert not accepted(any_results.load(tmp_path / "cut.log"))


def test_a_journal_and_results_are_read_under_any_name(tmp_path):
    tree = Tree(tmp_path)
    tree.add(test_1="pass", test_2="self.fail()")
    out = tree.run("--retries=0").out
    document = (out / "results.json").read_text()
    copies = {
        "old.txt": (out / "journal.jsonl").read_bytes(),
        "results.json": document.encode(),
        "a.json": json.dumps(json.loads(document), indent=2, sort_keys=True).replace("\n", "\r\n").encode("utf-8-sig"),
        "a.json.gz": gzip.compress(document.encode()),
    }
    for name, content in copies.items():
        (tmp_path / name).write_bytes(content)
        assert json.loads("".join(json_report.render(any_results.load(tmp_path / name)))) == json.loads(document)
    assert same(any_results.load(tmp_path), folder.load(out))


def varied():
    made = results(
        a={**{f"T.test_{each.value}": (each.value, "why") for each in Outcome}, NASTY: "passed", "T.x [1]": "failed"},
        **{"dir.x/b [c]": {"T.a": "error"}, "c": {}, "d": {"T.a": "failed"}},
    )
    made.suites["a", "gloo"] = replace(made.suites["a", None], variant="gloo")
    made.suites["c", None].status, made.suites["d", None].max_failed = Status.BROKEN, 1
    made.suites["dir.x/b [c]", None].unnamed[Outcome.PASSED] = 12
    return changed(made, max_failed_tests=50, allowed_broken=1)


@pytest.mark.parametrize("form", [json_report, junit, text])
@pytest.mark.parametrize(
    "change",
    [
        {},
        {"max_failed_tests": 1},
        {"allowed_broken": 0},
        {"interrupted": "a; b"},
        {"gpu_error": "none"},
        {"max_flaky": 0},
    ],
)
def test_our_reports_read_back_with_their_verdict(tmp_path, form, change):
    made = changed(varied(), **change)
    written = "".join(form.render(made))
    (tmp_path / "report").write_text(written)
    found = any_results.load(tmp_path / "report")
    assert judge(found).accepted == (not change) and found.tally() == made.tally()
    assert accepted(found) == accepted(made) or form is text
    assert form is text or (same(made, found) and same(found, made) and judge(found) == judge(made))
    for at in range(50, len(written) - 2, 97):
        (tmp_path / "report").write_text(written[: at if form is not text else min(at, written.rindex("torchgate:"))])
        try:
            assert not accepted(any_results.load(tmp_path / "report"))
        except UsageError as error:
            assert "cut off" in str(error)


@pytest.mark.parametrize("reasons", [[], ["3 wrong results, more than max_later = 0"]])
def test_a_rejection_by_a_later_release_stands(tmp_path, reasons):
    document = json.loads("".join(json_report.render(varied())))
    document["suites"][0]["tests"][0]["later"] = 1
    (tmp_path / "a.json").write_text(
        json.dumps({**document, "verdict": "rejected", "reasons": reasons, "max_later": 0})
    )
    assert not accepted(any_results.load(tmp_path / "a.json"))


@pytest.mark.parametrize("command", ["pytest -q", "unittest -v", "unittest"])
@pytest.mark.parametrize("end", ["os.abort()", "os._exit(1)"])
def test_a_run_that_died_is_not_closed_by_the_next_one(output, command, end):
    good = output(command, SUITE.replace("self.fail()", "pass"), ONE="1")[0]
    assert accepted(read(good)) and not accepted(read(output(command, DO=end)[0] + good))


def test_reports_of_two_projects_forgive_nothing(output, tmp_path):
    for project, suite in [("one", SUITE), ("two", SUITE.replace("self.fail()", "pass"))]:
        (tmp_path / project / "reports").mkdir(parents=True)
        (tmp_path / project / "reports/r.xml").write_bytes(output("pytest", suite, ONE="1")[1].read_bytes())
    assert judge(any_results.load(tmp_path)).failed == 1


def test_a_name_that_looks_like_an_outcome_or_a_number_of_ours_is_one_test(output):
    names = ["test_a] PASSED [b", "test_0x...#2", "test_0x7f00aa11bb22", "test_0x7f00aa11bb33"]
    printed, xml = output("pytest -v", f"for name in {names}: globals()[name] = lambda: 1 / 0")
    assert [(judge(found).total, judge(found).failed) for found in (read(printed), any_results.load(xml))] == [
        (4, 4)
    ] * 2
