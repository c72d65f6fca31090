import asyncio
import json
import shlex
import shutil
import signal
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from torchgate.config import variables
from torchgate.formats.reports import commands, html, json_report, junit, markdown, text
from torchgate.kinds import runner_options
from torchgate.model.results import Outcome, Result, Status, SuiteResult
from torchgate.store import folder
from torchgate.tools.rerun import order, target
from torchgate.util import secrets
from torchgate.util.errors import UsageError

from tests.kinds import test_ctest, test_pytest
from tests.kinds.test_handlers import BACKENDS
from tests.support.harness import Tree, clean_environment, torchgate, wait_for
from tests.support.results import ended
from tests.test_released import Place

SECRETS = {"HF_TOKEN": "hunter2-a", "TORCH_HUB_URL": "https://me:hunter2-b@hub", "NCCL_NOTE": "is hunter2-a"}
TESTS = {
    "test_0_calm": "pass",
    "test_1_pollutes": "T.is_polluted = True",
    "test_2_calm": "pass",
    "test_3_victim": "assert not hasattr(T, 'is_polluted')",
    "test_fails": "count('fails'); answer = 6 * 7; print('its own' + ' output')\n"
    "assert os.environ.get('ATEN_MODE') != 'odd' or os.environ.get('RULED') != 'a b'",
    "test_fails_not": "count('other')",
    "test_now_and_then": "count('x'); assert (STATE / 'calls').read_text().count('x') % 2",
    "test_skips": "self.skipTest('no GPU')",
    "test_stops": "answer = 6 * 8\nif os.environ.get('STOP'): breakpoint()",
}
RULES = '[[rule]]\nsuite = "test_a"\naction = "env"\nenv.RULED = "a b"\nreason = "Needed"\n'


def first_run(path, framework):
    tree = Tree(path, framework)
    tree.add(**TESTS)
    tree.add(name="test_broken", before="import absent")
    tree.add(name="test_exit", test_1="atexit.register(os._exit, 3)", test_2="pass")
    tree.add(name="test_hangs", test_1="if os.environ.get('HANG'): print('waiting', flush=True); time.sleep(999)")
    tree.env.update(SECRETS)
    tree.first = tree.run("--retries", 0, "--jobs", 1, "--rules", tree.rules(RULES), ATEN_MODE="odd")
    return tree


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    return first_run(tmp_path_factory.mktemp("ran"), "unittest")


@pytest.fixture(scope="module", params=["unittest", "pytest"])
def each_ran(request, tmp_path_factory, ran):
    return ran if request.param == "unittest" else first_run(tmp_path_factory.mktemp("ran"), "pytest")


def rerun(tree, *args, input="", out=None, **env):
    tree.calls()
    done = torchgate("rerun", out or tree.out, *args, env=tree.env | env, input=input)
    assert "torchgate/cli" not in done.stderr, done.stderr
    return done


def shell(command, env):
    return subprocess.run(["sh", "-c", command], env=env, cwd="/", capture_output=True, text=True)


def test_one_test_runs_with_the_runs_variables_and_shows_its_output_and_traceback(each_ran):
    done = rerun(each_ran, "test_a::T.test_fails")
    assert (done.returncode, each_ran.calls(), done.stderr) == (1, ["fails"], "")
    assert "its own output" in done.stdout and "AssertionError" in done.stdout
    assert done.stdout.endswith("torchgate: test_a::T.test_fails: failed\n")


def test_a_variable_of_the_shell_wins_and_is_named(ran):
    done = rerun(ran, "test_fails", ATEN_MODE="even")
    assert (done.returncode, done.stderr) == (0, "torchgate: changed since the run: ATEN_MODE\n")


def test_the_plain_command_runs_that_test_alone_and_holds_no_secret(each_ran):
    command = rerun(each_ran, "test_fails", "--print").stdout
    assert each_ran.calls() == [] and "-m torchgate" not in command and "boot.py" not in command
    done = shell(command, {name: each_ran.env[name] for name in ("PATH", "STATE")} | {"TMPDIR": str(each_ran.folder)})
    assert (done.returncode, each_ran.calls()) == (1, ["fails"]) and "its own output" in done.stdout
    assert "hunter2" not in command + "".join(path.read_text() for path in each_ran.out.rglob("*.*"))


def test_pdb_stops_at_the_failure_and_breakpoint_works_without_it(each_ran):
    done = rerun(each_ran, "test_fails", "--pdb", input="p answer\nc\n")
    assert done.returncode == 1 and "(Pdb) 42" in done.stdout
    done = rerun(each_ran, "test_stops", input="p answer\nc\n", STOP="1")
    assert done.returncode == 0 and "(Pdb) 48" in done.stdout


def test_repeat_gives_the_rate(ran):
    done = rerun(ran, "test_now_and_then", "--repeat", 4)
    assert done.returncode == 1 and "it failed 2 of 4 times (50%)" in done.stdout
    assert done.stdout.count("AssertionError") == 1


def test_bisect_names_the_polluter_and_blames_no_test_for_chance(ran):
    alone = rerun(ran, "test_3_victim")
    assert alone.returncode == 0 and "--bisect" in alone.stdout
    done = rerun(ran, "test_3_victim", "--bisect")
    assert done.returncode == 1
    assert "the failure depends on order: it passes alone, and fails after T.test_1_pollutes\n" in done.stdout
    assert "it fails alone" in rerun(ran, "test_fails", "--bisect").stdout
    assert "only sometimes" in rerun(ran, "test_now_and_then", "--bisect").stdout


@pytest.mark.parametrize("needed", [{"0"}, {"999"}, {"500"}, {"3", "700"}, {"990", "991", "17"}])
def test_the_search_finds_all_the_tests_that_it_takes(needed):
    tried = []

    async def fails(tests):
        tried.append(tests)
        return needed <= set(tests)

    assert asyncio.run(order.culprits(list(map(str, range(1000))), fails)) == sorted(needed, key=int)
    assert len(tried) < 25 * len(needed) and all(tests == sorted(tests, key=int) for tests in tried)


def test_what_was_not_tested_is_not_good(ran, tmp_path):
    skipped, absent = rerun(ran, "test_skips"), rerun(ran, "test_a::T.test_absent")
    assert (skipped.returncode, absent.returncode) == (125, 125)
    assert "skipped: no GPU" in skipped.stdout and "lists no such test" in absent.stdout
    assert rerun(ran, "test_broken::T.test_1").returncode == 125
    no_torch = rerun(ran, "test_fails", PYTHONPATH=str(tmp_path))
    assert no_torch.returncode == 125 and "cannot import torch" in no_torch.stdout
    assert [rerun(ran, *args).returncode for args in (["test_typo"], ["test_fails", "--repeat", 0])] == [2, 2]


def test_a_hang_shows_its_output_meanwhile_and_a_signal_stops_git_bisect(ran):
    command, env = [sys.executable, "-m", "torchgate", "rerun", ran.out, "test_hangs"], ran.env | {"HANG": "1"}
    with subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process:
        assert any(b"waiting" in line for line in process.stdout)
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
    wait_for(lambda: not ran.survivors())


def test_the_commands_for_a_broken_suite_and_a_bad_exit_fail(ran):
    for name, sign in (("test_broken::<listing>", "absent"), ("test_exit::<exit>", "exit code 3")):
        assert shlex.join(["torchgate", "rerun", str(ran.out), name]) in ran.first.stdout
        done = rerun(ran, name)
        assert done.returncode == 1 and sign in done.stdout


def test_every_report_gives_the_command_for_each_failure_where_the_folder_now_is(ran, tmp_path):
    results = folder.load(shutil.copytree(ran.out, tmp_path / "moved"))
    wanted = [f"torchgate rerun {tmp_path}/moved test_a::T.{name}" for name in ("test_3_victim", "test_fails")]
    for render in (text.full, markdown.render, json_report.render, junit.render):
        assert all(command in "".join(render(results)) for command in wanted), render
    for form in (text, html):  # which give one for each cause
        assert wanted[0] in "".join(form.render(results)), form
    tests = {test["id"]: test for suite in ran.first.json["suites"] for test in suite["tests"]}
    assert "rerun" in tests["T.test_fails"] and "rerun" not in tests["T.test_skips"]
    cases = ElementTree.fromstring("".join(junit.render(results))).iter("testcase")
    assert {"<broken>", "<exit>", "T.test_fails"} <= {case.get("name") for case in cases if case.findtext("system-err")}


def test_a_tree_that_has_moved_is_named_with_source(tree):
    tree.add(test_1="assert os.environ['DATA'] != os.path.dirname(os.getcwd()) + '/data'")
    tree.run("--retries", 0, "--rules", tree.rules(RULES.replace('RULED = "a b"', f'DATA = "{tree.root}/data"')))
    moved = tree.root.rename(tree.folder / "moved")
    gone = rerun(tree, "test_1")
    assert gone.returncode == 2 and "--source" in gone.stderr
    assert rerun(tree, "test_1", "--source", moved).returncode == 1


def test_only_the_variant_that_is_asked_for_runs(tree):
    tree.write("handlers.py", BACKENDS)
    body = "count(os.environ['BACKEND'])\nos.listdir(os.environ['TEMP_DIR'])\nassert os.environ['BACKEND'] != 'nccl'"
    tree.add(test_1=body)
    assert "'test_a[nccl]::T.test_1'" in tree.run("--retries", 0).stdout
    assert (rerun(tree, "test_1").returncode, tree.calls()) == (1, ["nccl"])
    assert (rerun(tree, "test_a [gloo] T.test_1").returncode, tree.calls()) == (0, ["gloo"])
    done = shell(rerun(tree, "test_a[gloo]::T.test_1", "--print").stdout, tree.env | {"TMPDIR": str(tree.folder)})
    assert (done.returncode, tree.calls()) == (0, ["gloo"])


def test_a_folder_of_the_first_release_gets_another_way_to_repeat_a_test(tmp_path):
    place = Place(tmp_path)
    out = place.restore("finished", place.out)
    assert "torchgate rerun" not in place.command("report", out).stdout
    done = place.command("rerun", out, "test_backends[mpi]::T.test_backend")
    assert done.returncode == 2 and "torchgate run with --suite and --test" in done.stderr


def test_a_pytest_project_and_a_ctest_build(tmp_path):
    cases = "import pytest\nclass TestA:\n @pytest.mark.parametrize('n', [0.5, 1])\n def test_n(self, n): assert n == 1"
    root = test_pytest.write(tmp_path / "project", {"tests/test_a.py": cases, "tests/test_b.py": "def test(): 1 / 0"})
    project = test_pytest.run(root, "--args=-x tests", "--retries", 0)
    assert project.notes == [f"-x {runner_options.GOES_ON}"]
    (tmp_path / "cmake").mkdir()
    build = test_ctest.run(tmp_path / "cmake", 'shell("a+b" false)\nshell(aab true)', "--retries", 0)
    env = clean_environment(tmp_path) | {"PATH": test_ctest.PATH, "TMPDIR": str(tmp_path)}
    for out, test, count in (
        (project.out, "test_n[0.5]", "1 failed in"),
        (build.out, "a+b", "1 tests failed out of 1"),
    ):
        assert torchgate("rerun", out, test, env=env, input="").returncode == 1
        assert count in shell(torchgate("rerun", out, test, "--print", env=env).stdout, env).stdout


def made(*suites):
    records = [SuiteResult(name, variant, Status.RAN) for name, variant, _ in suites]
    for record, (_, _, tests) in zip(records, suites):
        record.tests = {test: Result(Outcome(outcome), attempts=1) for test, outcome in tests.items()}
    return ended(suites={(each.name, each.variant): each for each in records}, folder="/a b")


ODD = ["T.test[a::b *]", "T.test[\n]", f"T.test[{'x' * 900}]", "T.test"]
MANY = made(
    ("nn/test_a", None, dict.fromkeys(ODD, "failed")),
    ("nn/test_a", "MODE=b", {"T.test": "failed", "T.test_2": "passed"}),
    ("test_b", None, {"T.test_2": "failed", "U.test_3": "passed"}),
)


def test_each_command_in_a_report_finds_its_own_test():
    lines = [commands.rerun(MANY, suite, test) for suite in MANY.suites.values() for test in suite.failures()]
    found = [target.find(MANY, shlex.split(line)[3]) for line in lines]
    assert found == [(suite, test) for suite in MANY.suites.values() for test in suite.failures()]
    assert json.loads("".join(json_report.render(MANY)))["suites"][2]["tests"][0]["rerun"].startswith(
        "torchgate rerun '"
    )


@pytest.mark.parametrize("name", ["test_2", "T::test_2", "test/test_b.py::T::test_2", "test_b T.test_2", "test_b"])
def test_a_test_is_known_by_any_of_its_names(name):
    assert str(target.find(MANY, name)) == "test_b::T.test_2"


def test_a_name_that_fits_several_failures_is_refused():
    with pytest.raises(UsageError, match=r"matches 2 tests.*nn/test_a\[MODE=b\]::T.test"):
        target.find(MANY, "T.test")


def test_what_looks_like_a_secret_is_left_out():
    plain = {"TOKENIZERS_PARALLELISM": "0", "PYTEST_ADDOPTS": "-k 'a or b'", "CUDA_HOME": f"/store/{'a' * 32}"}
    more = {"NVIDIA_API_KEY": "k", "TORCH_ID": "ghp_" + "a1" * 18, "PYTEST_MORE": "--password=a", "db_pass": "a"}
    everything = {**plain, **more, **SECRETS}
    assert variables.without_secrets(everything, secrets.find(everything)) == plain


@pytest.mark.parametrize("arg", ["-x", "-vx", "--maxfail=2", "-n", "-n4", "--lf", "--capture=fd", "--junitxml=a"])
def test_an_option_of_pytests_that_has_no_effect_is_warned_about(arg):
    (warning,) = runner_options.review(["-rx", "-k", "x", arg, "--noconftest"], runner_options.PYTEST)
    assert warning.startswith(f"{arg} ")


def test_a_debugger_is_refused_in_a_run(tree):
    tree.add(test_1="pass")
    run = tree.run("--args=--pdb")
    assert run.code == 2 and "rerun --pdb" in run.stderr
