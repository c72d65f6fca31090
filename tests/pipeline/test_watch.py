"""A run that is going on, was killed, or was ended early."""

import json
import os
import re
import shutil
import subprocess
import time
from dataclasses import replace

import jsonschema
import pytest
from torchgate import cli
from torchgate.model import events, unfinished
from torchgate.model.results import UNRUN, Outcome, Result, Results, State, Status, SuiteResult
from torchgate.pipeline import baseline
from torchgate.pipeline.watch import certain
from torchgate.runner import progress
from torchgate.runner.stopper import Stopper
from torchgate.store import journal, pulse
from torchgate.store.pulse import Pulse
from torchgate.worker.protocol import Ended

from benchmarks import estimate
from tests.support import clock
from tests.support.eb import INCLUDE
from tests.support.harness import ROOT, wait_for
from tests.support.results import changed
from tests.support.virtual import PASSES, Node, Script

WAITS = 'while not (STATE / "go").exists(): time.sleep(0.1)'
SCHEMA = json.loads((ROOT / "easyblocks/torchgate/formats/reports/results.schema.json").read_text())


@pytest.fixture
def ask(capsys):
    def ask(*args):
        code = cli.main(list(map(str, args)))
        return code, capsys.readouterr().out

    return ask


@pytest.fixture
def started():
    """Ends the runners that a failed test leaves."""
    runners = []
    yield lambda runner: runners.append(runner) or runner
    for runner in runners:
        runner.terminate()
        runner.communicate()


def with_a_queue(tree, waits=WAITS):
    """On one core, the longer file goes first."""
    tree.add("#" * 9000, test_1="pass", test_2="assert not first_time('')", test_3=waits, test_4="pass")
    tree.add(name="test_queued", test_1="pass")


def test_a_run_is_unfinished_while_it_goes_on_rejected_when_killed_and_never_accepted(tree, ask, started, tmp_path):
    with_a_queue(tree)
    runner = started(tree.start("--jobs", 1))
    wait_for(lambda: (tree.out / pulse.FILE).exists() and "T.test_3 for" in ask("status", tree.out)[1], step=0.3)
    code, said = ask("status", tree.out)
    assert code == 3 and said.startswith(f"ALIVE: process {runner.pid} on ")
    assert "Suites: 0 of 2 finished\nTests: 2 finished, 1 passed, 1 failing\n" in said
    assert "0/2 suites, 2 tests, 1 failing" in progress.line(pulse.read(tree.out))
    assert "test_a T.test_2: failed, retries not finished: AssertionError" in said

    code, said = ask("report", tree.out)
    assert code == 1 and said.startswith("UNFINISHED: ") and "torchgate: unfinished: 1 failed tests" in said
    assert not re.search("REJECTED|Broken|not run|no test ran", said + (tree.out / "summary.txt").read_text())
    jsonschema.validate(json.loads(ask("report", tree.out, "--format", "json")[1]), SCHEMA)
    assert all("tests: unfinished" in ask("report", tree.out, "--format", form)[1] for form in ("markdown", "html"))
    wait_for(lambda: "T.test_2" in (tree.out / "summary.txt").read_text(), step=0.5)
    (copies := tmp_path / "copies").mkdir()
    for form, name in (("text", "a.txt"), ("json", "a.json"), ("junit", "a.xml")):
        (copies / name).write_text(ask("report", tree.out, "--format", form)[1])
    for name in ("summary.txt", "results.json"):
        shutil.copy(tree.out / name, copies)
    shutil.copy(tree.out / "journal.jsonl", copies / "a.jsonl")

    runner.kill()
    wait_for(lambda: ask("status", tree.out)[0] == 1, 5)  # while it is a zombie
    assert re.match(r"DEAD: (?s:.*)last update:\n  test_a T.test_3 for", ask("status", tree.out)[1])
    assert ask("report", tree.out)[1].startswith("REJECTED: the run was interrupted: the runner was killed")
    for path in (*copies.iterdir(), tree.out, tree.out / "summary.txt", tree.out / "results.json"):
        code, said = ask("report", path, "--max-failed-tests", 99, "--allow-missing-failures", "true")
        assert code == 1 and "accepted" not in said.lower(), path

    (tree.state / "go").touch()
    assert tree.resume().code == 0
    code, said = ask("status", tree.out)
    assert (code, said.splitlines()[:2]) == (0, ["ENDED: accepted", "Suites: 2 of 2 finished"])


def test_suites_that_the_deadline_kept_from_starting_are_not_broken(tree, ask):
    with_a_queue(tree, clock.HANGS)
    tree.prefix = clock.MOVABLE_CLOCK
    run = tree.run("--jobs", 1, "--deadline", clock.LIMIT)
    assert run.json["reasons"] == [f"the run was interrupted: it reached its deadline of {clock.LIMIT} s"]
    assert (run.json["unlisted"], [suite["name"] for suite in run.json["suites"]]) == (["test_queued"], ["test_a"])
    assert "1 suite: the run ended before their tests were listed: test_queued" in run.stdout
    assert "0 broken" in run.stdout and "test_queued.log" not in run.stdout
    assert ask("report", run.out) == (1, run.stdout)
    assert "1 suite not reached" in ask("report", shutil.copy(run.out / "results.json", tree.folder))[1]


def accepted_folder(path):
    with journal.Journal(path) as opened:
        opened.add(events.Replaced("test_a", [suite("passed", name="test_a")]))
        opened.add(events.Ended(1))


@pytest.mark.parametrize("age, state", [(60, (3, "ALIVE")), (130, (1, "DEAD:"))])
def test_a_runner_on_another_node_is_known_by_its_last_sign_and_outdates_earlier_results(tmp_path, ask, age, state):
    accepted_folder(tmp_path)
    (tmp_path / "summary.txt").write_text(ask("report", tmp_path)[1])
    assert ask("report", tmp_path / "summary.txt")[0] == 0
    other = Pulse("preparing", time=time.time() - age, node="n2", pid=os.getpid(), birth="1", space="elsewhere")
    (tmp_path / pulse.FILE).write_text(json.dumps({"format": 1, **vars(other)}))
    code, said = ask("status", tmp_path)
    assert (code, said[:5]) == state and " on n2" in said
    assert [ask("report", tmp_path / name)[0] for name in ("", "summary.txt")] == [1, 1]


@pytest.mark.parametrize("text, code", [("", 1), ('{"format": 1}', 1), ('{"format": 2}', 2)])
def test_a_bad_sign_of_life_accepts_nothing(tmp_path, ask, text, code):
    accepted_folder(tmp_path)
    (tmp_path / pulse.FILE).write_text(text)
    assert ask("status", tmp_path)[0] == ask("report", tmp_path)[0] == code


def test_status_works_under_eb(site, ask, started):
    site.add(test_1=WAITS)
    command = site.command(site.easyconfig(), INCLUDE, "--stop=test")
    eb = started(subprocess.Popen(command, env=site.env, cwd=site.folder, stdout=subprocess.PIPE, text=True))
    out = next(line for line in eb.stdout if "torchgate status" in line).split()[-1]
    wait_for(lambda: "test_a T.test_1 for" in ask("status", out)[1], step=0.3)
    (site.state / "go").touch()
    assert "torchgate: accepted" in eb.stdout.read()


def test_under_slurm_status_shows_the_tasks_and_fail_fast_cancels_them(slurm, tree, ask, started):
    tree.add(test_1="pass", test_2=WAITS + "\nself.fail()")
    tree.add(name="test_b", test_1="pass", test_2="time.sleep(999)")
    options = ["--slurm-tasks", 2, "--fail-fast", "--max-failed-tests", 0]
    runner = started(slurm.attach(tree).start(*options, stderr=subprocess.PIPE))
    wait_for(lambda: tree.out.exists() and ask("status", tree.out)[1].count("T.test_2 for") == 2, 120, step=0.5)
    wait_for(lambda: pulse.read(tree.out).tests == 2)
    code, said = ask("status", tree.out)
    assert code == 3 and "Slurm tasks: 2 running" in said and "Tests: 2 finished, 2 passed, 0 failing" in said
    (tree.state / "go").touch()
    summary, lines = runner.communicate(timeout=120)
    assert "fail_fast ended it at 1 failed test" in summary and "test_a T.test_2: failed: AssertionError" in lines
    assert slurm.jobs() == []


def test_fail_fast_ends_the_run_at_a_failure_that_its_retries_confirm(tree):
    tree.add(test_1="count('try'); self.fail()")
    tree.add(name="test_b", test_1=WAITS)
    run = tree.run("--fail-fast", "--max-failed-tests", 0)
    assert run.json["reasons"][0].endswith("fail_fast ended it at 1 failed test, more than max_failed_tests = 0")
    assert (run.code, tree.calls(), tree.survivors()) == (1, ["try"] * 3, [])
    (tree.state / "go").touch()
    assert tree.resume("--fail-fast", "--max-failed-tests", 1).code == 0


def test_fail_fast_waits_for_the_retry_that_forgives(tree):
    tree.add(test_1="assert not first_time('')", test_2="time.sleep(2)")
    run = tree.run("--fail-fast", "--max-failed-tests", 0)
    assert (run.code, run.tally()) == (0, {"flaky": 1, "passed": 1})


@pytest.mark.parametrize("kind", ["pytorch", "pytest"])
def test_fail_fast_does_not_wait_for_a_test_that_hangs_in_the_same_suite(tree, kind):
    tree.add(test_1="count('try'); self.fail()", test_2=WAITS)
    run = tree.run("--kind", kind, "--fail-fast", "--max-failed-tests", 0, "--jobs", 1, "--suite", "*test_a")
    assert "fail_fast ended it at 1 failed test" in run.json["reasons"][0] and tree.calls() == ["try"] * 3


def suite(*outcomes, name="a", done=True, is_final=False, **fields):
    made = [Result(Outcome(each), attempts=1, is_final=is_final) if each else UNRUN for each in outcomes]
    tests = {f"T.{at}": result for at, result in enumerate(made)}
    return SuiteResult(name, **{"status": Status.RAN, "reason": "", "tests": tests, "done": done, **fields})


def results(*suites, **limits):
    keyed = {(each.name, None): each for each in suites}
    return changed(Results(), **{"max_failed_tests": 0, **limits}, suites=keyed, facts={"pytorch": "2.6"})


@pytest.mark.parametrize(
    "one, limits, says",
    [
        (suite("failed"), {}, "1 failed test"),
        (suite("failed", max_failed=1), {}, None),
        (suite("failed", done=False), {}, None),
        (suite("failed", None, done=False, is_final=True), {}, "1 failed test"),
        (suite("skipped", None, done=False), {}, None),
        (suite(status=Status.BROKEN), {}, "1 broken suite"),
        (suite(status=Status.BROKEN), {"allowed_broken": 1}, None),
        (suite("flaky"), {"max_flaky": 0}, "1 flaky test"),
        (suite("failed"), {"max_failed_tests": 1, "max_regressions": 0}, None),  # the reference may fail it too
    ],
)
def test_only_what_nothing_can_take_back_is_certain(one, limits, says):
    reasons = certain(results(one, SuiteResult("queued"), **limits))
    assert [reason[: len(says or "")] for reason in reasons] == [says] * bool(says)


def test_a_baseline_makes_losses_certain_but_not_those_of_suites_to_come():
    def reasons(first, size):
        old = results(suite("passed", "passed"), suite(*["passed"] * size, name="queued"), interrupted="")
        return certain(results(first, SuiteResult("queued"), max_failed_tests=9, max_regressions=0), old)

    assert reasons(suite("passed", "passed"), 5) == reasons(suite("passed", "skipped"), 100) == []
    assert "no longer ran" in reasons(suite("passed", "skipped"), 5)[0]
    assert "1 regression" in reasons(suite("passed", "failed"), 5)[0]


def test_tests_that_wait_are_not_lost_against_a_baseline():
    old, new = results(suite("passed", "passed"), interrupted=""), results(suite("passed", None, done=False))
    assert baseline.compare(old, unfinished.shown(new, State.GOING), "")["lost"] == []


def test_a_run_may_have_the_results_that_it_replaces_as_its_baseline(tree):
    tree.add(test_1="pass")
    out = tree.run().out
    tree.stay()
    assert tree.run("--overwrite", "--baseline", out).json["baseline"]["ran"] == 1


def test_a_run_with_nothing_left_is_not_cut_short():
    assert certain(results(suite("failed"))) == []


def test_progress_goes_on_while_the_supervisor_is_busy(tmp_path, monkeypatch, capsys):
    assert progress.LONGEST_SILENCE + 5 < 60
    monkeypatch.setattr(progress, "FIRST_LINE", 0.1)
    (stopper := Stopper()).deadline = 600
    lines = []
    with progress.Progress(tmp_path, stopper):
        wait_for(lambda: lines.extend(capsys.readouterr().err.splitlines()) or len(lines) > 1, 10)
    assert re.fullmatch(r"torchgate: preparing, 0m\d\ds elapsed, deadline in \d+m\d\ds", lines[1])
    assert not os.listdir(tmp_path)


def test_a_test_is_named_once_it_is_overdue_and_the_estimate_grows_with_it(tmp_path):
    seen = []
    node = Node({"test_a": Script({"T.1": PASSES, "T.slow\x1b": Ended("passed", seconds=100), "T.3": PASSES})})
    node.show = lambda now: seen.append(replace(now, gone=node.clock.now))
    node.run(tmp_path, test_timeout=1200)
    early, late = (next(each for each in seen if each.gone > time) for time in (20, 80))
    assert "slow" not in progress.line(early) and late.left > 60
    assert re.search(r"left; test_a T.slow\\x1b for 1m\d\ds, overdue \(its limit is 20m00s\)$", progress.line(late))


def test_the_estimate_holds_with_durations_that_it_does_not_expect():
    median, given, short, long = estimate.summary(
        [each for seed in (0, 1) for each in estimate.ratios(seed, 0, 2, True)]
    )
    assert median < 1.6 and given > 0.9 and short + long < 0.25
