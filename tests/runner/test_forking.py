"""Forking, splitting and batching: that they happen, and that they change no outcome."""

import gc
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from torchgate.model.results import Outcome, Result, Span, SuiteResult
from torchgate.store import folder, timings

from tests.support.harness import Tree

IS_FORKED = "torch.IMPORTED_BY != os.getpid()"
NOTE_PID = "(STATE / f'{type(self).__name__}.{os.getpid()}').touch()\n    time.sleep(0.25)"


def many(count, body, cls="T", extra=""):
    return f"class {cls}(TestCase):\n    {extra or 'pass'}\ndef body(self):\n    {body}\n" + (
        f"for n in range({count}): setattr({cls}, f'test_{{n:03}}', body)\ndel body\n"
    )


def test_torch_is_imported_once_for_the_probe_and_once_for_all_suites(each_tree):
    for number in range(6):
        each_tree.add(name=f"test_{number}", test_1="pass")
    assert each_tree.run().json["total"] == 6
    assert each_tree.imports() == 2


def test_the_switch_turns_forking_off(tree):
    tree.add(test_1=f"self.assertFalse({IS_FORKED})")
    assert tree.run("--no-fork").tally() == tree.run(TORCHGATE_FORK="off").tally() == {"passed": 1}
    assert tree.run("--retries", 0).tally() == {"passed": 1}


def test_no_failure_rests_on_forked_processes_alone(each_tree):
    each_tree.add(test_1=f"self.assertFalse({IS_FORKED})")
    each_tree.add(name="test_b", test_1=f"atexit.register(lambda: {IS_FORKED} and os.abort())")
    each_tree.add(f"assert not {IS_FORKED}", "test_c", test_1="pass")
    for retries in (1, 2):
        run = each_tree.run("--retries", retries)
        assert run.tally() == {"flaky": 1}
        assert run.outcomes("test_b") == {"T.test_1": "passed", "<exit>": "flaky"}
        assert run.tally("test_c") == {"passed": 1}


def test_a_forked_worker_has_the_random_numbers_that_its_suite_has_seeded_or_else_its_own(each_tree):
    each_tree.add("import random\nrandom.seed(42)", test_1=f"assert {IS_FORKED} and random.randrange(100) == 81")
    each_tree.add("import random", "test_b", test_1="count(str(random.random())); os.abort()")
    assert each_tree.run("--retries", 3).tally() == {"passed": 1}
    assert len(set(each_tree.calls())) == 4


def test_tests_run_with_the_garbage_collector_as_python_or_their_suite_set_it(each_tree):
    each_tree.add("import gc", test_1=f"assert gc.isenabled() and gc.get_threshold() == {gc.get_threshold()}")
    each_tree.add("import gc\ngc.set_threshold(55)", "test_b", test_1="assert gc.get_threshold()[0] == 55")
    for switch in ([], ["--no-fork"]):
        run = each_tree.run(*switch)
        assert run.tally() == run.tally("test_b") == {"passed": 1}


def test_a_long_suite_is_split_without_another_import_but_not_through_a_fixture(each_tree):
    fixture = "setUpClass = classmethod(lambda cls: None)"
    imported = "with open(STATE / 'imports', 'a') as file: file.write('.')\n"
    each_tree.add(imported + many(20, NOTE_PID, "A") + many(24, NOTE_PID, "B", fixture))
    assert each_tree.run().tally() == {"passed": 44}
    assert len({path.suffix for path in each_tree.state.glob("[AB].*")}) > 1
    assert len(list(each_tree.state.glob("B.*"))) == 1
    assert (each_tree.state / "imports").read_text() == "."


def test_a_suite_that_the_tree_says_must_not_be_split_is_not(tree):
    tree.add(many(16, NOTE_PID), "test_indivisible")
    assert tree.run().tally("test_indivisible") == {"passed": 16}
    assert len(list(tree.state.iterdir())) == 1


def test_such_a_suite_may_have_no_tests(each_tree):
    each_tree.add(test_1="pass")
    each_tree.add("", "test_indivisible")
    run = each_tree.run()
    assert (run.code, run.suite("test_indivisible")["status"]) == (0, "declined")


def test_mass_failure_costs_few_imports(tree):
    """On one core: an idle one may take an import to share the last retries."""
    tree.add(many(400, "self.fail()"))
    assert tree.run("--jobs", 1).tally() == {"failed": 400}
    assert tree.imports() == 3
    assert tree.run("--jobs", 1, "--no-fork").tally() == {"failed": 400}
    assert tree.imports() - 3 <= 12


def test_victims_of_two_spoilers_are_told_apart_without_forks(each_tree):
    spoil, victim = "T.spoilt = True\nself.fail()", "assert not hasattr(T, 'spoilt')"
    each_tree.add(test_1=spoil, test_2=victim, test_3=spoil, test_4=victim)
    assert each_tree.run("--no-fork", "--retries", 1).tally() == {"failed": 2, "flaky": 2}


def test_durations_are_learned_and_the_longest_suite_starts_first(tree):
    note = "with open(STATE / 'order', 'a') as file: file.write(Path(__file__).stem[-1])\n"
    tree.add("#" * 9000, test_1=note)
    tree.add(name="test_b", test_1=note + "time.sleep(2)")
    tree.run("--jobs", 1)
    tree.run("--jobs", 1)
    assert (tree.state / "order").read_text() == "abba"


@pytest.mark.parametrize("args", [[], ["--no-fork"]])
def test_the_time_of_the_tests_is_learned_once_and_not_as_the_listing(tree, args):
    burn = "began = time.process_time()\nwhile time.process_time() < began + 3: pass"
    tree.add(test_1=burn, test_2="assert not first_time('fails')")
    tree.run("--jobs", 1, *args)
    timing = timings.load(tree.folder / "cache/torchgate/timings-cpu.json")["test_a"]
    (suite,) = folder.load(tree.out).by_name()["test_a"]
    assert timing.listing < 3 <= sum(span.cpu for span in suite.spans) < 6


def test_the_starts_for_retries_are_not_learned_as_the_listing():
    spans = [Span(0, 102, 100, 0), *(Span(102 + 2 * retry, 2, 2, 0) for retry in range(10))]
    suite = SuiteResult("test_a", tests={"T.test_1": Result(Outcome.PASSED, seconds=100)}, spans=spans)
    assert timings.measure([suite]).listing == 2


def test_a_timings_file_of_a_later_format_is_left_alone(tree):
    tree.add(test_1="pass")
    path = tree.folder / "cache/torchgate/timings-cpu.json"
    path.parent.mkdir(parents=True)
    path.write_text('{"format": 2}')
    assert (tree.run().code, json.loads(path.read_text())) == (0, {"format": 2})


KINDS = {
    "passed": "time.sleep(0.2)",
    "skipped": "self.skipTest('no')",
    "failed": "self.fail()",
    "error": "1 / 0",
    "crashed": "os._exit(0)",
    "timeout": "time.sleep(999)",
    "flaky": "first_time(self.id()) and os.abort()",
}


@settings(max_examples=5)
@given(
    suites=st.lists(
        st.lists(st.sampled_from([*KINDS, *["passed"] * 12]), min_size=4, max_size=25), min_size=1, max_size=2
    ),
    framework=st.sampled_from(["unittest", "pytest"]),
    retries=st.integers(0, 2),
    fork=st.booleans(),
)
def test_any_mix_of_faults_gives_each_test_its_one_outcome(tmp_path_factory, suites, framework, retries, fork):
    tree = Tree(tmp_path_factory.mktemp("mix"), framework)
    for number, kinds in enumerate(suites):
        tree.add(name=f"test_{number}", **{f"test_{at:02}": KINDS[kind] for at, kind in enumerate(kinds)})
    hangs = [f'"T.test_{at:02}"' for kinds in suites for at, kind in enumerate(kinds) if kind == "timeout"]
    rule = f'[[rule]]\nsuite="*"\ntests=[{",".join(hangs)}]\naction="timeout"\ntimeout=1.5\nreason="hangs"'
    run = tree.run(
        "--jobs", 4, "--retries", retries, "--rules", tree.rules(rule * bool(hangs)), TORCHGATE_FORK=str(fork)
    )
    for number, kinds in enumerate(suites):
        expected = [kind if retries or kind != "flaky" else "crashed" for kind in kinds]
        assert [test["outcome"] for test in run.suite(f"test_{number}")["tests"]] == expected
    assert not tree.survivors()
