"""The summary fits one screen, names what matters, and says how the build was tested."""

import json
import random
import re
import shutil
from dataclasses import replace
from xml.etree import ElementTree

import cmarkgfm
import pytest
from torchgate import __version__
from torchgate.formats.reports import json_report, junit, markdown, provenance, redact, screen, text
from torchgate.model import causes, smoke
from torchgate.model.results import UNRUN, Outcome, Result, Status, SuiteResult
from torchgate.model.verdict import judge
from torchgate.store import any_results
from torchgate.util.secrets import Secrets

from tests.model.test_kernels import PASSED, WRONG, failure, fault, run
from tests.support.eb import failed, passed
from tests.support.harness import Tree, torchgate
from tests.support.messages import NEAR, traceback
from tests.support.results import changed, ended

KERNEL_NAMES = ("exp", "erf", "sigmoid")
NO_ONNX = traceback("ModuleNotFoundError: No module named 'onnx'")
ORIGIN = {"version": "9.1", "started": "2031-05-06T07:08:09+02:00", "node": "node17"}


def failing(message):
    return Result(Outcome.FAILED, message=message, attempts=1)


def with_suites(results, **suites):
    for name, tests in suites.items():
        results.suites[name, None] = SuiteResult(name, status=Status.RAN, tests=tests, done=True)
    return results


def word(chance, longest=12):
    return "".join(chance.choices("ghijklmnopqrstuvwxyz", k=chance.randint(3, longest)))


def faulty_build(seed, folder="/scratch/results", is_broken_suite=False):
    """Three wrong kernels and one missing package, among many failures of every other kind."""
    chance, many = random.Random(seed), range(150 * (seed % 3))
    dtypes = {"exp": ("float32", "float64", "bfloat16", "float16"), "erf": ("float32",), "sigmoid": ("float64",)}
    kernels = {f"{name}_cpu_{dtype}": failure(fault(name, dtype)) for name in dtypes for dtype in dtypes[name]}
    callers = {f"T.test_calls_{number}": failing(WRONG) for number in range(400)}
    calls = {test: [f"exp cpu {chance.choice(dtypes['exp'])}"] for test in callers}
    results = run(kernels, callers, calls, folder=folder, **ORIGIN)
    facts = {"pytorch": "2.6.0", "python": "3.12.3", "cpu_arch": "x86_64", "cpu_microarch": "zen3", "gpus": 0}
    results = changed(results, facts=facts, names=["test_a", "test_b"], profile="quick", other_tests=9000, reused=0)
    for _ in many:
        messages = [NEAR, WRONG, traceback(f"KeyError: {word(chance, 400)}")]
        tests = {f"T.test_{word(chance)}": failing(chance.choice(messages)) for _ in range(chance.randint(1, 9))}
        tests["T.test_skips"] = Result(Outcome.SKIPPED, message=word(chance, 300), attempts=1)
        tests["T.test_flaky"] = Result(Outcome.FLAKY, message="failed: no", attempts=2)
        with_suites(results, **{f"test_{word(chance)}": tests})
        broken = SuiteResult(f"broken_{word(chance)}", status=Status.BROKEN, reason=word(chance, 500), done=True)
        results.suites[broken.key] = broken
        results.notes.append(word(chance, 300))
        results.smoke.append(smoke.outcome(word(chance), chance.choice(smoke.STATES), word(chance, 300)))
    if is_broken_suite:
        results.suites["test_z", None] = SuiteResult("test_z", status=Status.BROKEN, reason=NO_ONNX, done=True)
        return results
    return with_suites(results, test_z={"T.test_export": failing(NO_ONNX)})


def summary(results):
    return "".join(text.render(results))


def comment(results):
    return "".join(markdown.render(results))


def unfolded(results):
    return re.sub(r"(?s)(?<=</summary>).*?</details>", "", comment(results))


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(
    "folder", ["/scratch/results", "/apps/software/.torchgate/PyTorch-2.6.0-foss-2024a-0123/results"]
)
def test_three_kernels_and_a_package_are_on_one_screen_with_their_next_steps(seed, folder):
    results = faulty_build(seed, folder, is_broken_suite=seed > 2)
    lines = summary(results).splitlines()
    assert len(lines) <= 41 and screen.height(lines) <= 45
    assert all(len(line) <= 120 for line in lines[:-1] if folder not in line)
    assert len(list(filter(None, unfolded(results).splitlines()))) <= 45
    for report in (summary(results), unfolded(results)):
        for name in KERNEL_NAMES:
            assert re.search(rf"{name}, \w+, AVX2: wrong in 48% .*reproducers/{name}_cpu_\w+.py", report)
            assert f"torchgate rerun {folder} torchgate/kernels::Kernels.test_{name}_cpu_" in report
        assert "onnx is missing: 1 " in report and "test_z::" in report
        assert "another compiler" in report and "builddependencies" in report
        assert f"torchgate report {folder} --format full" in report
        assert "Not tested" in report


def test_the_full_report_has_each_failure_that_no_kernel_explains_with_its_command():
    results = faulty_build(1)
    whole = "".join(text.full(results))
    for suite in results.suites.values():
        if suite.name not in ("test_a", "torchgate/kernels"):
            assert all(f" {suite.name}::{test}\n" in whole for test in suite.failures())
    assert all(note in whole for note in results.notes)
    assert whole.splitlines()[-1] == summary(results).splitlines()[-1]


def test_the_summary_counts_what_it_leaves_out_and_the_comment_folds_it():
    results = with_suites(ended(), a={f"T.test_{number}": failing("KeyError: 1") for number in range(200)})
    assert "Not shown: failing tests (200)\n" in summary(results) and summary(results).count("T.test_") == 1
    page = cmarkgfm.github_flavored_markdown_to_html(comment(results), cmarkgfm.Options.CMARK_OPT_UNSAFE)
    (folded,) = re.findall(r"(?s)<details><summary>Failing tests \(200\)</summary>(.*?)</details>", page)
    assert folded.count("<li><code>a T.test_") == 200 and unfolded(results).count("T.test_") == 1


def test_notes_on_the_sites_own_rules_come_before_those_on_the_catalogue():
    notes = [f"test_{number} matched nothing (catalogue: core.toml, rule 1)" for number in range(60)]
    results = ended(notes=[*notes, "test_x matched nothing (site: a.toml, rule 1)"])
    assert "Notes (1 of 61 shown):\n  test_x matched nothing (site" in summary(results)


def test_a_cause_is_marked_if_all_its_tests_fail_on_the_reference():
    results = with_suites(ended(), a={"T.a": failing("KeyError: 1"), "T.b": failing("KeyError: 1")})
    results.suites["a", None].reference["T.a"] = Outcome.FAILED
    assert "2 tests in 1 suite: KeyError: 1\n" in summary(results)
    results.suites["a", None].reference["T.b"] = Outcome.FAILED
    assert "2 tests in 1 suite: KeyError: 1 [fails on the reference too]\n" in summary(results)


def test_many_reasons_are_counted():
    results = with_suites(ended(), **{f"s{number}": {"T.a": failing("no"), "T.b": PASSED} for number in range(60)})
    for suite in results.suites.values():
        suite.max_failed = 0
    assert "REJECTED: and 58 more reasons\n" in summary(results) and len(summary(results).splitlines()) <= 40
    assert "".join(text.full(results)).count("REJECTED: ") == 61


@pytest.mark.parametrize("test, own_limit", [("TCUDA.test_{}_cuda_float32", None), ("T.test_{}", 80)])
@pytest.mark.parametrize("limit", [0, 1])
def test_a_summary_that_names_no_test_is_read_back_with_its_verdict(tmp_path, test, own_limit, limit):
    apart = {test.format(number): failing("no") for number in range(60)}
    others = {"T.fails": failing("no"), **{f"T.{number}": PASSED for number in range(99)}}
    results = with_suites(ended(max_failed_tests=limit, max_failed_gpu_tests=80, **ORIGIN), a=apart, b=others)
    results.suites["a", None].max_failed = own_limit
    (tmp_path / "copy").write_text(summary(results))
    again = any_results.load(tmp_path / "copy")
    assert "Failing tests" not in summary(results) and again.tally() == results.tally()
    assert (judge(again).reasons, judge(again).failed) == (judge(results).reasons, 1)


def test_a_summary_that_lacks_the_facts_stays_rejected_for_its_own_reasons(tmp_path):
    (tmp_path / "copy").write_text(summary(faulty_build(1)))
    again = changed(any_results.load(tmp_path / "copy"), max_failed_tests=9999)
    assert judge(again).reasons[0].startswith("the kernel check failed: exp for float32/") and not again.interrupted


def test_a_summary_with_other_limits_is_not_replaced_by_the_folder_that_it_lies_in(tree):
    tree.add(test_1="pass", test_2="pass", test_3="assert not first_time('')")
    out = tree.run().out
    assert any_results.load(out / "summary.txt") == any_results.load(out)
    (out / "strict.txt").write_text(torchgate("report", out, "--max-flaky", 0).stdout)
    assert not judge(any_results.load(out / "strict.txt")).accepted


def interrupted():
    tests = {"T.passes": PASSED, "T.fails": failing("KeyError: 1")}
    tests |= {f"T{device.upper()}.test_{number}_{device}": UNRUN for number in range(30) for device in ("cpu", "cuda")}
    results = run({"mul_cpu_float32": failure(fault("mul"))}, tests, interrupted="it got SIGTERM", **ORIGIN)
    regressions = {"test_a": list(results.suites["test_a", None].failures())}
    return changed(results, baseline={"source": "old", "ran": 9, "lost": [], "regressions": regressions, "doubts": []})


def test_an_interrupted_run_says_so_first_and_blames_only_the_tests_that_ran():
    results = changed(interrupted(), max_regressions=1)
    assert judge(results).reasons == [
        "the run was interrupted: it got SIGTERM",
        "the kernel check failed: mul for float32",
    ]
    assert sum(cause.size for cause in causes.group(results)) == 2
    assert summary(results).startswith("REJECTED: the run was interrupted: it got SIGTERM\n")
    assert comment(results).startswith("**PyTorch's tests: interrupted, and so rejected.** 2 test failures")
    whole, count_line = "".join(text.full(results)).rsplit("torchgate: ", 1)
    assert count_line.startswith("rejected: 31 failed tests (out of 64)")
    assert whole.endswith("60 tests never ran. They count against the limits too.\n")
    for report in (whole, comment(results)):
        assert "60 tests: the run ended before they ran" in report
        assert not re.search(r"\d\d (failed|regressions)|T(CPU|CUDA)\.test_", report)


@pytest.mark.parametrize("reason, tag", [("it got SIGTERM", "skipped"), ("", "error")])
def test_a_ci_viewer_shows_what_an_interrupted_run_never_ran_as_skipped(tmp_path, reason, tag):
    results = changed(interrupted(), interrupted=reason)
    (tmp_path / "a.xml").write_text("".join(junit.render(results)))
    assert len(ElementTree.parse(tmp_path / "a.xml").findall(f".//{tag}[@type='not-run']")) == 60
    again = any_results.load(tmp_path / "a.xml")
    assert (again.tally(), judge(again).reasons) == (results.tally(), judge(results).reasons)


def test_tests_that_a_whole_run_did_not_reach_still_count():
    results = changed(interrupted(), interrupted="")
    assert "31 failed tests, more than max_failed_tests = 10" in judge(results).reasons


def selected(size, **fields):
    results = with_suites(ended(**ORIGIN), a={f"T.{number}": PASSED for number in range(size)})
    return changed(results, **{"names": ["a", "b", "torchgate/kernels"], "profile": "quick", **fields})


@pytest.mark.parametrize(
    "size, fields, line",
    [
        (2, {"other_tests": 98}, "profile quick: 1 of 2 suites, about 2% of all tests"),
        (2, {"other_tests": 998}, "profile quick: 1 of 2 suites, less than 1% of all tests"),
        (999, {"other_tests": 1, "profile": "full"}, "profile full: 1 of 2 suites, about 99% of all tests"),
        (2, {"other_tests": 0, "profile": "", "names": ["a", "torchgate/kernels"]}, "1 of 1 suite, all tests"),
        (2, {"other_tests": 0, "tests": ["T.*"]}, "profile quick: 1 of 2 suites, with a filter on their tests"),
        (2, {}, "profile quick: 1 of 2 suites"),
    ],
)
def test_the_share_of_all_tests_is_given_where_it_is_known(size, fields, line):
    assert provenance.describe(selected(size, **fields))["Tests"] == f"{line}, without the kernel check"


@pytest.mark.parametrize("form", [json_report, junit, text])
def test_how_it_was_tested_is_read_back(form, tmp_path):
    results = selected(2, other_tests=98, reused=1, build_is_reused=True, resumed="2031-05-07T00:00:00+02:00")
    how = provenance.describe(results)
    assert how["Run"] == "torchgate 9.1, started 2031-05-06 07:08:09+02:00, on node node17"
    assert how["Reused"] == "the build and 1 test result of an earlier run; resumed 2031-05-07 00:00:00+02:00"
    assert all(line in summary(results) and line in unfolded(results) for line in how.values())
    (tmp_path / "copy").write_text("".join(form.render(results)))
    again = any_results.load(tmp_path / "copy")
    assert "; profile quick" in summary(again).splitlines()[1] and provenance.run(again) == how["Run"]
    assert form is text or provenance.describe(again) == how


def test_a_hidden_node_is_not_published():
    results = with_suites(ended(**ORIGIN), a={"T.a": PASSED._replace(node="node17"), "T.b": PASSED._replace(node="n2")})
    assert "on 2 nodes: n2, node17" in comment(results)
    for each in (results, replace(results, suites={})):
        assert "node17" not in comment(redact.without(each, Secrets({"node17": "[hidden]"})))


def test_a_profile_is_measured_against_the_suites_that_it_leaves_out(tree):
    tree.add(name="test_complex", test_1="pass")
    tree.add(name="test_ops", test_1="pass")
    first = tree.run("--profile", "quick")
    assert "(out of 1); profile quick, less than 1% of all tests\n" in first.stdout
    assert (
        first.json["how_tested"]["Reused"] == "nothing" and f"Run: torchgate {__version__}, started 2" in first.stdout
    )
    how = tree.resume().json["how_tested"]
    assert how["Tests"].startswith("profile full: 2 of 2 suites, all tests")
    assert how["Reused"].startswith("1 test result of an earlier run; resumed 2")


def test_a_copy_names_no_folder_that_is_gone(tmp_path):
    tree = Tree(tmp_path)
    tree.add(test_1="pass", test_2="self.fail()")
    out = tree.run("--retries", 0).out
    copy = shutil.copy(out / "results.json", tmp_path / "copy.json")
    assert f"torchgate rerun {out} " in torchgate("report", copy).stdout
    shutil.rmtree(out)
    assert str(out) not in torchgate("report", copy).stdout


def folders_in(said):
    return set(re.findall(r"torchgate (?:rerun|report) (\S+)", said))


@pytest.mark.parametrize(
    "more, option, cache",
    [("", "--force", {}), ("max_failed_tests = 0", "--ignore-test-failure", {"TORCHGATE_CACHE": "false"})],
)
def test_the_commands_of_an_installation_name_its_copy_of_the_results(site, more, option, cache):
    site.add(test_1="pass", test_2="self.fail()")
    said = passed(site.install(more, option, f"--dump-test-report={site.folder}/report.md", **cache))
    kept = site.installed / "easybuild/torchgate"
    (log,) = site.installed.glob("easybuild/*.log")
    for report in (said, *(path.read_text() for path in (log, site.folder / "report.md", kept / "summary.txt"))):
        assert folders_in(report) == {str(kept)}


def test_a_second_eb_command_says_what_it_has_reused(site):
    site.add(test_1="pass", test_2="self.fail()")
    said = failed(site.install("max_failed_tests = 0", f"--failed-install-logs-path={site.folder}/failed"))
    (folder,) = folders_in(said)
    assert "Reused: nothing\n" in said and torchgate("report", folder).returncode == 1
    (copy,) = (site.folder / "failed").rglob("summary.txt")
    assert folders_in(copy.read_text()) == {str(copy.parent)}
    passed(site.install("", f"--dump-test-report={site.folder}/report.md"))
    kept = site.installed / "easybuild/torchgate"
    for path in (site.folder / "report.md", kept / "summary.txt", kept / "results.json"):
        assert "the build and 2 test results of an earlier run; resumed 2" in path.read_text()
    assert json.loads((kept / "results.json").read_text())["reused"] == 2
