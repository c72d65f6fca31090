"""compare and suggest on the results of several machines."""

import re
from collections import Counter

import pytest
from torchgate import cli
from torchgate.config.host import Facts
from torchgate.config.rules import files
from torchgate.config.rules.model import Layer
from torchgate.formats.reports import compare, json_report, markdown, matrix
from torchgate.model.results import Origin, Outcome, Status, SuiteResult
from torchgate.tools.suggest import several

from tests.support.harness import torchgate
from tests.support.messages import NEAR, WRONG, results, traceback
from tests.support.results import changed

PASSED, FAILED = ("passed", ""), traceback("KeyError: 1")
CPU = {"pytorch": "2.6.0", "accelerator": "cpu", "cpu_arch": "x86_64", "gpus": 0, "gpu_arch": [], "gpu_model": []}
MACHINES = {
    "zen3": ("amd", "zen3", ["avx2"], "1.26.4"),
    "zen4": ("amd", "zen4", ["avx2", "avx512f"], "2.3.0"),
    "icelake": ("intel", "icelake", ["avx2", "avx512f"], "1.26.4"),
    "broadwell": ("intel", "broadwell", ["avx2"], "2.3.0"),
}
FAILING = {
    "everywhere": "zen3 zen4 icelake broadwell",
    "one": "icelake",
    "amd": "zen3 zen4",
    "avx512": "zen4 icelake",
    "numpy": "zen4 broadwell",
    "three": "zen3 zen4 icelake",
}


def machine(name, **tests):
    vendor, microarch, features, numpy = MACHINES[name]
    made = results(test_a={f"T.test_{test}": value for test, value in tests.items()})
    made.origin = Origin(facts={**CPU, "cpu_vendor": vendor, "cpu_microarch": microarch, "cpu_features": features})
    made.origin.facts["packages"] = {"numpy": numpy, "pytest": "8.3.5"}
    return made


@pytest.fixture
def runs():
    return {
        name: machine(name, **{test: FAILED if name in where.split() else PASSED for test, where in FAILING.items()})
        for name in MACHINES
    }


def tables(runs):
    found = re.findall(r"(?m)^(\S.*) \(\d+\):\n((?:  .*\n)*)", "".join(matrix.as_text(runs)))
    return {title: re.sub(" +", " ", body) for title, body in found}


def suggested(runs, folder):
    """For each test and action, the machines on which a rule holds."""
    (folder / "rules.toml").write_text(text := "".join(several.render(runs)))
    (found := files.Configuration()).read(folder / "rules.toml", Layer.SITE)
    reach = {}
    for name, run in runs.items():
        for rule in found.rules_for(Facts(**run.origin.facts)):
            for test in rule.tests or rule.suites:
                reach.setdefault((test.removeprefix("T.test_"), rule.action), []).append(name)
    return {key: " ".join(names) for key, names in reach.items()}, text


def test_the_matrix_says_where_each_test_fails_and_what_goes_with_that(runs):
    found = tables(runs)
    assert "test_a T.test_everywhere failed failed failed failed KeyError: 1" in found["Fails everywhere"]
    assert "Goes with: cpu_microarch = icelake\n" in found["Fails only on icelake"]
    assert "Goes with: cpu_vendor = amd\n" in found["Fails on zen3, zen4"]
    assert "Goes with: cpu_features: with avx512f\n" in found["Fails on zen4, icelake"]
    assert "Goes with: packages: numpy 2.3.0\n" in found["Fails on zen4, broadwell"]
    assert "No single recorded fact" in found["Fails on zen3, zen4, icelake"]
    assert "Packages: numpy 1.26.4 2.3.0 1.26.4 2.3.0" in found["What differs"]
    assert "pytest" not in found["What differs"]


def test_what_did_not_run_or_was_skipped_is_no_pass():
    skipped, waiting = ("skipped", ""), ("not-run", "")
    runs = {"zen3": machine("zen3", a=FAILED, b=FAILED, c=waiting), "zen4": machine("zen4", b=PASSED)}
    runs["icelake"] = machine("icelake", a=skipped, b=waiting)
    found = tables(runs)
    assert list(found) == ["Runs", "Passes nowhere", "Fails on zen3", "What differs"]
    assert "T.test_a failed did not run skipped" in found["Passes nowhere"]
    assert "T.test_b failed passed did not run" in found["Fails on zen3"]
    runs["zen4"].suites["test_a", None].unnamed = Counter([Outcome.PASSED])
    assert "T.test_a failed not named skipped" in tables(runs)["Passes nowhere"]


def test_suggested_rules_hold_just_where_each_test_fails(runs, tmp_path):
    reach, text = suggested(runs, tmp_path)
    assert reach == {(test, "skip"): where for test, where in FAILING.items()}
    for condition in ('cpu_vendor = "amd"', 'cpu_features = ["avx512f"]', 'packages = { "numpy" = "==2.3.0" }'):
        assert f'cpu_arch = "x86_64", {condition} }}' in text


def test_a_gpu_is_a_condition_and_a_broken_suite_gets_one_too(tmp_path):
    runs = {name: machine("zen3", a=PASSED if name == "V100" else FAILED) for name in ("A100", "H100", "V100")}
    for (name, run), arch in zip(runs.items(), ("sm_80", "sm_90", "sm_70")):
        run.origin.facts.update(accelerator="cuda", gpus=1, gpu_arch=[arch], gpu_model=[name])
        run.suites["test_b", None] = SuiteResult("test_b", None, Status.BROKEN if name == "V100" else Status.RAN, "No.")
    reach, text = suggested(runs, tmp_path)
    assert reach == {("a", "skip"): "A100 H100", ("test_b", "skip"): "V100"}
    assert 'gpu_arch = ["sm_80", "sm_90"]' in text
    assert "test_b <listing> ran ran broken No." in tables(runs)["Fails only on V100"]


def test_no_rule_is_given_where_nothing_tells_the_machines_apart(tmp_path):
    for other in (machine("zen3", a=PASSED), changed(machine("zen4", a=PASSED), facts={})):
        reach, text = suggested({"one": machine("zen3", a=FAILED), "two": other}, tmp_path)
        assert reach == {} and "# This rule would also apply on two" in text


def test_a_run_that_lacks_a_test_is_no_evidence_for_a_condition(tmp_path):
    _, text = suggested({"zen3": machine("zen3", a=FAILED), "icelake": machine("icelake", b=PASSED)}, tmp_path)
    assert "# Fails on zen3; has no result on icelake\n" in text and "cpu_vendor" not in text


def test_a_near_miss_on_one_machine_hides_no_wrong_result_on_another(tmp_path):
    reach, text = suggested({"zen3": machine("zen3", a=NEAR), "icelake": machine("icelake", a=WRONG)}, tmp_path)
    assert reach == {("a", "xfail"): "zen3"} and "# WARNING: a wrong result" in text


def test_a_sample_fixes_nothing_that_it_left_out():
    whole, sample = machine("zen3", a=FAILED, b=PASSED, c=PASSED), machine("zen3", c=PASSED)
    sample.suites["test_a", None].unchosen = 2
    sample.suites[compare.OTHERS, None] = SuiteResult(compare.OTHERS, status=Status.RAN)
    assert compare.changes(whole, sample) == {
        compare.VANISHED: [(1, "test_a T.test_a: failed -> did not run there: KeyError: 1")],
        compare.UNCHOSEN: [(2, "test_a: 2 did not run in the new run")],
    }
    assert compare.changes(sample, whole).keys() == {compare.NEW, compare.UNCHOSEN}


def test_a_suite_that_one_run_leaves_out_takes_one_line_beside_its_failures():
    whole, without = machine("zen3", a=FAILED, b=PASSED, c=PASSED), results()
    line = (2, "test_a: 2 tests; one run leaves this suite out")
    assert compare.changes(whole, without) == {
        compare.VANISHED: [(1, "test_a T.test_a: failed -> did not run there: KeyError: 1"), line]
    }
    assert compare.changes(without, whole)[compare.BEGAN] == [line]


def test_two_runs_differ_in_machines_and_packages(runs):
    text = "".join(compare.render(runs["zen3"], runs["zen4"], {}))
    assert "  cpu_microarch: zen3 -> zen4\n  cpu_features: nothing extra -> with avx512f\n" in text
    assert "Packages, from old to new:\n  numpy: 1.26.4 -> 2.3.0\n" in text
    assert "The old results do not record: rules" in text


def test_two_real_runs_differ_in_rules_and_selection_and_in_what_ran(tree):
    tree.add(test_1="pass", test_2="pass")
    tree.add(name="test_b", test_3="pass")
    rules = tree.rules('rule = [{ suite = "test_a", tests = ["T.test_2"], action = "skip", reason = "r" }]')
    old, new = tree.run("--suite", "test_a", "--jobs", 1), tree.run("--rules", rules, "--jobs", 1)
    tree.add(test_1="1", test_2="pass")
    edited = tree.run("--suite", "test_b", "--jobs", 1, PYTORCH_ANYTHING="1")
    text = torchgate("compare", new.out, edited.out).stdout
    assert "test files (1 differ: test_a.py)" in text and "(1 differ: PYTORCH_ANYTHING)" in text
    (tree.folder / "new.json").write_text((new.out / "results.json").read_text())
    done = torchgate("compare", old.out, tree.folder / "new.json")
    assert "Rules, from old to new:\n  skip test_a T.test_2: no -> yes\n" in done.stdout
    assert "  suites: nothing extra -> with test_b" in done.stdout
    assert "Began to run (1):\n  test_b T.test_3: did not run there -> passed\n" in done.stdout
    assert done.stdout.endswith("became skipped: 1, vanished: 0, began to run: 1\n") and done.returncode == 0


def test_the_commands_take_several_results_and_name_them_by_their_paths(runs, tmp_path, capsys):
    paths = [tmp_path / name / "kept.json" for name in runs]
    for path, run in zip(paths, runs.values()):
        path.parent.mkdir()
        path.write_text("".join(json_report.render(run)))
    paths = list(map(str, paths))
    assert cli.main(["compare", *paths, "--format", "markdown"]) == 1
    assert "| ` Test ` | ` zen3 ` | ` zen4 ` | ` icelake ` | ` broadwell ` | ` Reason ` |" in capsys.readouterr().out
    assert cli.main(["compare", *paths[:1] * 3]) == 0 and "kept.json #3" in capsys.readouterr().out
    assert cli.main(["suggest", *paths]) == 0 and "# Fails on zen3, zen4;" in capsys.readouterr().out
    assert cli.main(["suggest", *paths, "--patch"]) == 2


def test_the_markdown_fits_a_comment_and_keeps_its_counts():
    outcomes = [{f"{n}_{'x' * 150}": FAILED if n >> bit & 1 else PASSED for n in range(512)} for bit in range(9)]
    text = "".join(matrix.as_markdown({f"m{n}": machine("zen3", **each) for n, each in enumerate(outcomes)}))
    assert len(text.encode()) <= markdown.ROOM and "more tables" in text
    assert "fail everywhere: 1, pass nowhere: 0, fail only on one: 9, fail on some: 501" in text


def test_each_form_starts_with_the_totals_and_says_where_the_whole_reasons_are(runs):
    line = f"RuntimeError: {'word ' * 50}end"
    runs["zen3"] = machine("zen3", everywhere=traceback(line))
    for form in (matrix.as_text, matrix.as_markdown):
        text = "".join(form(runs))
        assert "fail everywhere: 1, pass nowhere: 0" in text.partition("\n")[0]
        assert line in text and "--format html has each run's whole message" in text
