"""What differs between releases of run_test.py, and its options."""

import pytest
from torchgate.config.host import Facts
from torchgate.config.request import Request
from torchgate.config.rules import excludes, files, lapsed
from torchgate.config.rules.model import Layer, parse_rule
from torchgate.eb import runtest
from torchgate.kinds import run_test_options
from torchgate.pipeline import gate
from torchgate.util.errors import UsageError
from torchgate.worker import messages

SOURCE = """
def parse_args():
    parser.add_argument(
        "-v",
        "--verbose",
    )
    # parser.add_argument(
    #     "--determine-from",
    parser.add_argument("-c", "--coverage"), parser.add_argument("-core", "--core"), parser.add_argument('--dry-run')
    parser.add_argument("--continue-through-error", "--keep-going"), parser.add_argument("--shard", nargs=2)
    parser.add_argument("-k", "--pytest-k-expr"), parser.add_argument("--new-filter"), parser.add_argument("--new-loop")
    parser.add_argument("--enable-timeout"), parser.add_argument("--no-core")
def get_selected_tests(options):
    options.core, options.new_filter, options.pytest_k_expr, options.enable_timeout
def main():
    options.new_loop
"""


@pytest.fixture
def review(tmp_path):
    (tmp_path / "run_test.py").write_text(SOURCE)
    return lambda args, **environ: run_test_options.review(tmp_path, args.split(), environ)


def test_options_that_work_pass_in_silence(review):
    assert review("-vv --no-core --keep-going -core --new-filter=1 -kcuda --shard 2 2 --shard $N 4 -- --tb=short") == []


@pytest.mark.parametrize(
    "args", ["--new-loop", "--enable-time", "--determine-from", "--keep-gong", "--reruns=3", "-- --reruns=3"]
)
def test_an_option_that_does_nothing_is_warned_about(review, args):
    (warning,) = review(args)
    assert args.split()[-1] in warning


@pytest.mark.parametrize("args", ["--dry", "-vc", "--coverage", "-h", "--shard 0 2", "--shard 3 2", "--shard 1"])
def test_an_option_that_would_leave_tests_uncounted_is_refused(review, args):
    with pytest.raises(UsageError, match=args):
        review(args)


def test_coverage_is_refused_as_a_variable_too(review):
    with pytest.raises(UsageError, match="PYTORCH_COLLECT_COVERAGE"):
        review("", PYTORCH_COLLECT_COVERAGE="1")


def test_the_arguments_are_found_in_runtest():
    command = "cd test && A=-1 %(python)s -u ./run_test.py -k 'a b' \\\n %(excluded_tests)s 2>&1 | tee -a log"
    assert runtest.arguments(command) == ["-k", "a b", "%(excluded_tests)s"]


def test_under_eb_options_are_refused_or_warned_about_before_the_build(site):
    done = site.install("testopts = '--dry-run'")
    assert done.returncode and "--dry-run cannot be used" in done.stdout and not site.built
    done = site.install("testopts = '--enable-td'\nprebuildopts = preinstallopts = 'false && '")
    assert "--enable-td has no effect" in done.stdout and not site.built


def test_shards_share_the_suites_out_and_say_so(tree):
    for name in "abc":
        tree.add(name=f"test_{name}", test_1="pass")
    plans = [tree.plan(f"--args=--shard {shard} 2") for shard in (1, 2)]
    chosen = [[suite["name"] for suite in plan["suites"] if suite["status"] == "selected"] for plan in plans]
    assert chosen == [["test_a", "test_c"], ["test_b"]]
    assert "--shard 2 2: the verdict leaves out 2 suites of other shards" in plans[1]["notes"]


def test_suites_run_side_by_side_where_run_test_has_one_process(tree):
    tree.write("handlers.py", "NUM_PROCS = 1")
    meet = "count('here')\nwhile len((STATE / 'calls').read_text().split()) < 2: time.sleep(0.05)"
    for name in ("test_a", "test_b"):
        tree.add(name=name, test_1=meet)
    run = tree.run("--test-timeout", 60, "--retries", 0)
    assert (run.code, run.notes) == (0, [])


def test_a_backend_runs_once_although_its_reports_have_two_names(tree):
    env = "{**os.environ, 'BACKEND': 'gloo', 'TEST_REPORT_SOURCE_OVERRIDE': init}"
    starts = f"sum(run_test(*args, env={env}) for init in ('dist-gloo-init-env', 'dist-gloo-init-file'))"
    tree.write("handlers.py", f"CUSTOM_HANDLERS['test_a'] = lambda *args: {starts}")
    tree.add(test_1="self.fail()")
    run = tree.run("--retries", 0)
    assert ([suite["variant"] for suite in run.json["suites"]], run.json["failed"]) == (["gloo"], 1)


@pytest.mark.parametrize("is_exact, selected", [(False, []), (True, ["test_ab"])])
def test_excluded_tests_matches_as_the_trees_own_option_does(tree, is_exact, selected):
    exact = "def get_selected_tests(options): return [name for name in TESTS if name not in options.exclude]"
    tree.write("handlers.py", exact * is_exact)
    tree.add(test_1="pass")
    tree.add(name="test_ab", test_1="pass")
    configuration = files.Configuration(excludes.from_excluded_tests({"": ["test_a"]}))
    plan = gate.plan(Request(tree.root, tree.python, tree.env, configuration))
    assert ([suite.name for suite in plan.suites], bool(plan.policy.remarks())) == (selected, not is_exact)


def test_the_sanity_check_of_pytorchs_ci_is_skipped_in_later_releases_too():
    rules = files.catalogue().rules_for(Facts(pytorch="2.14.1"))
    assert [rule.action for rule in rules if "test_ci_sanity_check_fail" in rule.suites] == ["skip"]


@pytest.mark.parametrize(
    "when, expected",
    [
        *[({"pytorch": each}, True) for each in ("<2.6", "==2.1.2", ">2.1,<2.6", "2.5", ["1.13", ">=2.9"])],
        *[({"pytorch": each}, False) for each in ("<=2.6.0", ">2.6.0", "==2.7.1")],
        ({"pytorch": "<2.6", "accelerator": "cuda"}, False),
        ({"accelerator": "cuda"}, False),
    ],
)
def test_a_rule_has_lapsed_if_only_a_newer_release_keeps_it_from_holding(when, expected):
    rule = parse_rule({"suite": "*", "action": "skip", "reason": "Old", "when": when}, Layer.SITE, "")
    assert lapsed.has_lapsed(rule, Facts(pytorch="2.6.0+cpu", accelerator="cpu")) == expected


def test_a_failure_that_a_lapsed_rule_names_gets_a_note(tree):
    tree.add(test_1="self.fail()", test_2="pass")
    rule = '[[rule]]\nsuite = "test_a"\ntests = "T.test_{}"\nwhen.pytorch = "<2.6"\naction = "skip"\nreason = "Old"\n'
    run = tree.run("--retries", 0, "--rules", tree.rules(rule.format(1) + rule.format(2)))
    (note,) = run.notes
    assert run.json["failed"] == 1 and note.startswith("test_a T.test_1 failed; a rule covers that only")


def test_the_tests_own_line_is_kept_under_full_trace(tree):
    long_frame = "    pass\n" * 500
    tree.write("helper.py", f"def wrap(test):\n  def wrapper(self):\n{long_frame}    test(self)\n  return wrapper")
    test = "@helper.wrap\n  def test_1(self):\n    json.loads('[the own line')"
    tree.add(f"import helper, json\nclass T(TestCase):\n  {test}")
    run = tree.run("--retries", 0, STANDIN_FRAMEWORK="pytest", PYTEST_ADDOPTS="--full-trace")
    message = run.tests()["T.test_1"]["message"]
    assert "[...]" in message and "test_a.py:" in message and "json.loads('[the own line')" in message


@pytest.mark.parametrize("before", [0, 3000, 3990, 9000, 17000, 20000])
@pytest.mark.parametrize("frame", ["> own()\n\njit/test_x.py:12: ", 'File "/a/suite.py", line 12, in test_1\n  own()'])
def test_a_long_message_keeps_its_ends_and_the_first_frame_of_a_file_of_tests(before, frame):
    filler = "runner.py:1: \n" * 2000
    short = messages.shorten(f"start\n{filler[:before]}\n{frame}\n{filler[before:20000]}\nend")
    assert short.startswith("start") and short.endswith("end") and all(line in short for line in frame.splitlines())
    assert len(short) < messages.LIMIT + 20
