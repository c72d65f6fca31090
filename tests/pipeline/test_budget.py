"""A budget, through the real command on the stand-in."""

import json
import textwrap

import pytest

from tests.support import clock
from tests.support.harness import Tree, torchgate

OPERATORS = """
def ops(_): return lambda function: function
class TestUnaryCPU(TestCase):

    @ops("all")
    def test_reference_numerics(self, op, dtype):
        count(f"{op}.{dtype}")
        assert op != os.environ.get("BAD") and not (op == os.environ.get("FLAKY") and first_time("flaky"))
template = TestUnaryCPU.test_reference_numerics
del TestUnaryCPU.test_reference_numerics
for op in [f"op{n}" for n in range(10)]:
    for dtype in "float32 float64 int8 int16 int32 int64 uint8 bool".split():
        test = lambda self, op=op, dtype=dtype: template(self, op, dtype)
        setattr(TestUnaryCPU, f"test_reference_numerics_{op}_cpu_{dtype}", test)
"""


def timed(tree, **suites):
    """Tests that are said to take so long, and take no time. So the clock has no say."""
    path = tree.folder / "cache/torchgate/timings-cpu.json"
    path.parent.mkdir(parents=True)
    seconds = {name: [tests * pace, 0] for name, (tests, pace) in suites.items()}
    details = {name: [tests, 0, pace, {}] for name, (tests, pace) in suites.items()}
    path.write_text(json.dumps({"format": 1, "suites": seconds, "tests": details}))


@pytest.fixture
def operators(tmp_path):
    tree = Tree(tmp_path)
    tree.add(OPERATORS)
    timed(tree, test_a=(80, 10))
    return tree


def of_operator(run, op):
    return [outcome for test, outcome in run.outcomes().items() if f"_{op}_" in test]


def test_a_sample_has_every_operator_before_any_twice_and_follows_from_its_seed(operators):
    first, again, other = (operators.run("--budget=100", f"--seed={seed}") for seed in (0, 0, 1))
    assert first.code == 0 and first.tally() == {"passed": 15}
    assert sorted(len(of_operator(first, f"op{n}")) for n in range(10)) == [1] * 5 + [2] * 5
    assert list(first.tests()) == list(again.tests()) and set(first.tests()) != set(other.tests())
    assert first.json["total"] == 15
    assert first.json["sample"].items() >= {"tests": 15, "of": 80, "budget": 100, "seed": 0}.items()
    assert "0 test failures, 0 test errors (out of 15); a sample of about 80 tests" in first.stdout


def test_plan_shows_what_a_budget_covers_and_how_long_all_would_take(operators):
    plan = operators.plan("--budget=100", "--jobs=2")
    assert plan["seconds"] == 400
    assert [(each["name"], each["tests"], each["of"]) for each in plan["sample"]] == [("test_a", 15, 80)]
    assert operators.plan()["sample"] is None


def test_every_report_says_that_it_is_a_sample_also_when_read_back(operators):
    run = operators.run("--budget=100")
    for form in ("text", "markdown", "html", "json", "junit"):
        (saved := operators.folder / f"report.{form}").write_text(torchgate("report", run.out, "--format", form).stdout)
        assert "sample" in saved.read_text()
        if form in ("text", "json", "junit"):
            assert "(out of 15); a sample of about 80 tests" in torchgate("report", saved).stdout


def test_a_sample_that_was_killed_says_what_it_has_so_far(operators):
    journal = operators.run("--budget=100").out / "journal.jsonl"
    lines = journal.read_text().splitlines(keepends=True)
    last = max(at for at, line in enumerate(lines) if json.loads(line).get("record") == "Attempted")
    journal.write_text("".join(lines[: last + 1]))
    assert "(out of 15); a sample of about 80 tests" in torchgate("report", journal).stdout


def test_resuming_adds_to_a_sample_and_repeats_only_a_group_that_did_not_run_together(operators):
    operators.add("class U(TestCase):\n    setUpClass = classmethod(lambda cls: None)\n" + "".join(
        f"    def test_{n}(self): count('u{n}')\n" for n in range(30)), name="test_b")  # fmt: skip
    (operators.folder / "cache").rename(operators.folder / "unused")
    timed(operators, test_a=(80, 10), test_b=(30, 10))
    totals = [operators.run("--budget=100").json["total"], operators.resume("--budget=200").json["total"]]
    whole = operators.resume()
    assert totals[0] < totals[1] < whole.json["total"] == 110 and "sample" not in whole.stdout.replace(
        str(whole.out), ""
    )
    calls = operators.calls()
    assert len(set(calls)) == 110 and {call[0] for call in calls if calls.count(call) > 1} == {"u"}


def test_a_failure_pulls_in_its_operator_and_a_flaky_test_does_not(operators):
    bad = operators.run("--budget=100", "--max-failed-tests=2", BAD="op3", FLAKY="op5", XDG_CONFIG_HOME="none")
    assert bad.code == 1 and of_operator(bad, "op3") == ["failed"] * 8
    assert "flaky" in of_operator(bad, "op5") and len(of_operator(bad, "op5")) < 8


def test_what_failed_at_the_site_or_in_the_baseline_is_in_the_sample(operators):
    whole = operators.run("--test=*op7_cpu_uint8", "--test=*op1_cpu_float32", BAD="op7")
    assert "op7_cpu_uint8" not in " ".join(operators.run("--budget=100").tests())
    assert "op7_cpu_uint8" in " ".join(operators.run("--budget=100", "--baseline", whole.out).tests())
    operators.run("--budget=100", BAD="op4")
    assert of_operator(operators.run("--budget=100", "--seed=5"), "op4") == ["passed"] * 8
    assert len(of_operator(operators.run("--budget=100", "--seed=5"), "op4")) < 8


def test_a_baseline_loses_only_tests_of_the_sample(operators):
    whole = operators.run(XDG_CACHE_HOME=str(operators.folder / "elsewhere"))
    sample = operators.run("--budget=100", "--baseline", whole.out)
    assert sample.code == 0 and (sample.json["baseline"]["ran"], sample.json["baseline"]["lost"]) == (15, [])
    assert "the baseline is a sample of 15 tests" in operators.run("--baseline", sample.out).stdout


def test_a_suite_that_was_broken_at_the_site_is_in_the_sample_until_it_is_listed(tree):
    tree.add(OPERATORS)
    tree.add("assert 'MENDED' in os.environ", name="test_b", test_1="pass")
    timed(tree, test_a=(80, 10), test_b=(1, 1e4))
    runs = [tree.run(), tree.run("--budget=100"), tree.run("--budget=100", MENDED="1")]
    assert [run.suite("test_b")["status"] for run in runs] == ["broken", "broken", "ran"]
    assert not json.loads((tree.folder / "cache/torchgate/timings-cpu.json").read_text())["failed"]


def test_a_budget_cannot_drop_a_broken_suite_of_an_earlier_run(operators):
    operators.add("raise ImportError('gone')", name="test_b")
    assert operators.run(XDG_CACHE_HOME=str(operators.folder / "elsewhere")).code == 1
    (operators.folder / "cache").rename(operators.folder / "unused")
    timed(operators, test_b=(1, 1e6))
    assert operators.resume("--budget=100").suite("test_b")["status"] == "broken"


def test_without_timings_the_clock_ends_the_run(tree):
    tree.add(**{f"test_{number:02}": clock.takes(20) for number in range(40)})
    tree.prefix = clock.MOVABLE_CLOCK
    run = tree.run("--budget", clock.LIMIT, "--jobs", 1)
    assert 0 < run.tally()["passed"] == len(run.tests()) <= 1.1 * clock.LIMIT / 20  # it may take a tenth more


def test_a_test_that_runs_until_the_budget_ends_is_named_and_does_not_count(tree):
    tree.add(test_1="pass", test_2=clock.HANGS)
    tree.prefix = clock.MOVABLE_CLOCK
    run = tree.run("--budget", clock.LIMIT, "--max-failed-tests", 0, "--kind=pytest", "--suite=*test_a")
    assert (run.code, run.outcomes("test/test_a")) == (0, {"T.test_1": "passed"})
    assert "WARNING: test/test_a T.test_2 may hang" in run.stdout


def test_a_failure_counts_though_the_budget_ends_in_its_teardown(each_tree):
    passes_the_end = textwrap.indent(clock.takes(2 * clock.LIMIT), " " * 4)
    each_tree.add(f"def tearDownModule():\n{passes_the_end}", test_1="self.fail()")
    each_tree.prefix = clock.MOVABLE_CLOCK
    assert each_tree.run("--budget", clock.LIMIT, "--retries", 0).outcomes() == {"T.test_1": "failed"}


def test_a_suite_that_breaks_after_its_tests_stays_broken_when_failures_bring_relatives(operators):
    operators.add(OPERATORS, main="unittest.main(exit=False); unittest.main()")
    assert operators.run("--budget=100", BAD="op3").suite()["status"] == "broken"


def test_a_sample_of_a_pytest_project_keeps_the_order_of_each_file(tmp_path):
    tree, test = Tree(tmp_path), "def test_{0}(): seen.append({0}); assert len(seen) == {0} + 1\n"
    (tmp_path / "project").mkdir()
    (tmp_path / "project/test_a.py").write_text("seen = []\n" + "".join(map(test.format, range(30))))
    run = tree.run("--kind=pytest", "--source", tmp_path / "project", "--budget=5m", "--retries=0")
    assert (run.json["total"], run.json["failed"]) == (30, 0)


def test_a_budget_with_room_for_all_runs_all_of_a_pytest_project(tmp_path):
    tree = Tree(tmp_path)
    for name in "abc":
        (tmp_path / f"project/test_{name}.py").parent.mkdir(exist_ok=True)
        (tmp_path / f"project/test_{name}.py").write_text("".join(f"def test_{n}(): pass\n" for n in range(50)))
    run = tree.run("--kind=pytest", "--source", tmp_path / "project", "--budget=5m")
    assert run.code == 0 and run.json["sample"]["tests"] == run.json["sample"]["of"] == 150
    assert not run.json["warnings"]
