"""What a run prints while it goes on: in a log, on a terminal, and under eb."""

import contextlib
import os
import pty
import re
import subprocess

import pytest
from torchgate import cli
from torchgate.model import events
from torchgate.model.results import UNRUN, Fingerprint, Outcome, Result, Results, Status, SuiteResult
from torchgate.runner import progress
from torchgate.runner.stopper import Stopper
from torchgate.store import journal, pulse
from torchgate.store.pulse import Pulse
from torchgate.util.errors import OtherRun

from tests.support.eb import INCLUDE
from tests.support.harness import wait_for

WAITS = 'while not (STATE / "go").exists(): time.sleep(0.1)'
ODD = r"self.fail('[/x] [red] :smile: {0} \x1b[2J')"
ODD_AS_TEXT = r"AssertionError: [/x] [red] :smile: {0}"
COLOUR = re.compile(r"\x1b\[(\d+;)*(3\d|9\d)[;m]")
FAILED = Result(Outcome.FAILED, message="AssertionError: no", attempts=1)


def on_terminal(tree, command, until, **env):
    """All that the command shows. Its waiting test goes on once this text has appeared."""
    ours, theirs = pty.openpty()
    env = {name: text for name, text in tree.env.items() if "COLOR" not in name} | {"TERM": "xterm", **env}
    streams = {"stdin": subprocess.DEVNULL, "stdout": theirs, "stderr": theirs}
    shown = b""
    with subprocess.Popen(command, env=env | {"COLUMNS": "200"}, cwd=tree.folder, **streams):
        os.close(theirs)
        with contextlib.suppress(OSError):  # Linux gives an error at the end of a terminal's output
            while piece := os.read(ours, 1 << 16):
                shown += piece
                if until.encode() in shown:
                    (tree.state / "go").touch()
    os.close(ours)
    return shown.decode()


def test_a_log_names_a_failure_before_the_run_ends_and_again_after_its_retries(tree):
    tree.add(test_1="self.fail('ERROR: no')", test_2="assert not first_time('')", test_3=WAITS)
    tree.write("test_b.py", "import absent")
    tree.env["FORCE_COLOR"] = "1"
    with tree.start("--jobs", 1, "--test-timeout", 60, stderr=subprocess.PIPE) as runner:
        early = next(line for line in runner.stderr if "T.test_2" in line)
        assert "test_a T.test_2: failed, retries not finished: AssertionError" in early
        (tree.state / "go").touch()
        rest = runner.stderr.read()
    assert "torchgate: test_a T.test_1: failed: AssertionError: ERROR : no\n" in rest  # EESSI's bot looks for "ERROR: "
    assert rest.count("T.test_2") == 1 and "torchgate: test_a T.test_2: flaky: it passed on a retry\n" in rest
    assert "\x1b" not in early + rest and "T.test_3" not in rest.replace("T.test_3 for", "")


@pytest.mark.parametrize("env", [{}, {"NO_COLOR": "1"}, {"TERM": "dumb"}], ids=["plain", "NO_COLOR", "dumb"])
def test_a_terminal_has_a_bar_and_colour_unless_it_is_told_not_to(tree, env):
    tree.add(test_1=ODD, test_2=WAITS)
    command = [tree.python, "-m", "torchgate", *map(str, tree.arguments("--jobs", 1, "--test-timeout", 60))]
    shown = on_terminal(tree, command, "retries not finished", **env)
    assert f"test_a T.test_1: failed: {ODD_AS_TEXT}" in shown and "\x1b[2J" not in shown
    assert (
        ("\x1b[33mtest_a T.test_1: failed, retries" in shown)
        == ("\x1b[31mtest_a T.test_1: failed:" in shown)
        == (not env)
    )
    assert bool(COLOUR.search(shown)) == (not env)
    assert "\x1b" not in shown if "TERM" in env else "\x1b[2Ktorchgate" in shown and "0/1 suites" in shown


@pytest.mark.parametrize("style", ["rich", "no_color"])
def test_under_eb_a_terminal_has_only_one_set_of_bars_and_follows_the_output_style(site, style):
    site.add(test_1=ODD, test_2=WAITS)
    options = [INCLUDE, "--stop=test", "--parallel=1", f"--output-style={style}"]
    shown = on_terminal(site, site.command(site.easyconfig("test_timeout = 60"), *options), "retries not finished")
    assert f"test_a T.test_1: failed: {ODD_AS_TEXT}" in shown and "\x1b[2J" not in shown
    assert ("\x1b[31mtest_a T.test_1: failed:" in shown) == bool(COLOUR.search(shown)) == (style == "rich")
    assert shown.count("\x1b[?25l") == 1  # each set of bars hides the cursor when it starts


def printed(tmp_path, capsys, *steps):
    with progress.Progress(tmp_path, Stopper()) as shown:
        for suites in steps:
            shown.show(Pulse(), Results(suites={each.key: each for each in suites}, fingerprint=Fingerprint(retries=2)))
    return capsys.readouterr().err.splitlines()


def suite(name, tests):
    return SuiteResult(name, status=Status.RAN, tests=tests)


@pytest.mark.parametrize("suites, lines, says", [(1, 21, "s0 has more than 20"), (5000, 201, "are more than 200")])
def test_ten_thousand_failures_do_not_flood_a_log(tmp_path, capsys, suites, lines, says):
    tests = {f"T.test_{number}": FAILED for number in range(10_000 // suites)}
    said = printed(tmp_path, capsys, [suite(f"s{number}", tests) for number in range(suites)])
    assert len(said) == lines and says in said[-1]


def test_a_broken_suite_and_odd_names_take_one_line_each(tmp_path, capsys):
    broken = SuiteResult("test_b", status=Status.BROKEN, reason="It ended with exit code 1.")
    tests = {"T.a\n\x1b]0;x\x07\udc80": FAILED._replace(is_final=True), "T.waits": UNRUN}
    assert printed(tmp_path, capsys, [broken, suite("test_a", tests)]) == [
        "torchgate: test_b: broken: It ended with exit code 1.",
        r"torchgate: test_a T.a\n\x1b]0;x\x07\udc80: failed: AssertionError: no",
    ]


def test_under_a_budget_the_time_left_is_the_budgets_and_status_counts_as_progress_does(tree, capsys):
    tree.add(test_1=WAITS)
    tree.add(name="test_excluded", test_1="pass")
    rules = tree.rules('[[rule]]\nsuite = "test_excluded"\naction = "skip"\nreason = "Not here"')
    with tree.start("--budget", "50m", "--rules", rules):
        try:
            wait_for(lambda: (now := pulse.read(tree.out)) and any(each.test for each in now.running))
            now = pulse.read(tree.out)
            cli.main(["status", str(tree.out)])
        finally:
            (tree.state / "go").touch()
    assert re.match(r"0/1 suites, 0 tests, 0 failing, \w+ elapsed, \d\dm\d\ds of the budget left", progress.line(now))
    assert re.search(
        r"Time: \d\dm\d\ds of the budget left\nSuites: 0 of 1 finished\nTests: 0 f", capsys.readouterr().out
    )
    assert now.gone + now.left == pytest.approx(now.at(100).left + 100)
    assert now.at(4000).time_left == "the budget is used up"


def test_the_time_left_is_the_budgets_while_the_run_prepares(tree):
    tree.add(test_1="pass")
    waits = f"import os, time\nwhile not os.path.exists({str(tree.state / 'go')!r}): time.sleep(0.1)\n"
    tree.write("run_test.py", waits + (tree.root / "test/run_test.py").read_text())
    with tree.start("--budget", "50m"):
        try:
            wait_for(lambda: (now := pulse.read(tree.out)) and now.is_budget)
            said = progress.line(pulse.read(tree.out))
        finally:
            (tree.state / "go").touch()
    assert re.fullmatch(r"preparing, \w+ elapsed, \w+ of the budget left", said)


def test_a_journal_that_grows_is_followed_to_the_same_results(tmp_path):
    with journal.Journal(tmp_path) as opened:
        opened.add(events.Replaced("test_a", [suite("test_a", {})]))
        for outcome in (Outcome.FAILED, Outcome.FAILED, Outcome.PASSED):
            opened.add(events.Attempted(("test_a", None), "T.test_1", outcome))
    whole, path, follower = (tmp_path / journal.FILE).read_bytes(), tmp_path / "growing", journal.Follower()
    for length in [*range(0, len(whole), 37), len(whole)]:
        path.write_bytes(whole[:length])
        assert follower.read(path) == journal.read(path)
    last = whole.splitlines(keepends=True)[-1]
    path.write_bytes(whole + last + b"\0\0\n")  # as NFS may show it for a moment
    with pytest.raises(OtherRun):
        follower.read(path)
    path.write_bytes(whole + last)
    assert follower.read(path) == journal.read(path)
