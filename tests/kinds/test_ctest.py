import os
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from tests.support.eb import failed, passed
from tests.support.harness import ROOT, Run, clean_environment, torchgate

PATH = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
HEAD = """
cmake_minimum_required(VERSION 3.19)
project(toy NONE)
enable_testing()
install(FILES CMakeLists.txt DESTINATION share)
function(shell name command)
  add_test(NAME "${name}" COMMAND sh -c "${command}")
  if(ARGN)
    set_tests_properties("${name}" PROPERTIES ${ARGN})
  endif()
endfunction()
"""
EVERYTHING = """
shell(passes true)
shell("../odd (name)+[1].*" true)
shell(fails "echo it went wrong && false")
shell(crashes "kill -SEGV $$")
shell(will_fail false WILL_FAIL ON)
shell(will_not_fail true WILL_FAIL ON)
shell(says_the_wrong_thing true PASS_REGULAR_EXPRESSION right)
shell(environment "test $PORT = 21200 && test -e CMakeCache.txt" ENVIRONMENT PORT=21200)
shell(own_timeout "sleep 99" TIMEOUT 1)
shell(longer_timeout "sleep 5" TIMEOUT 99)
shell(our_timeout "sleep 99")
shell(skips "exit 77" SKIP_RETURN_CODE 77)
shell(disabled false DISABLED ON)
add_test(NAME missing COMMAND ${CMAKE_BINARY_DIR}/absent)
shell(uses "test -e up" FIXTURES_REQUIRED server)
shell(down "rm up" FIXTURES_CLEANUP server)
shell(up "touch up" FIXTURES_SETUP server)
shell(bad_setup false FIXTURES_SETUP other)
shell(blocked true FIXTURES_REQUIRED other)
shell(second "test -e first" DEPENDS first)
shell(first "touch first")
foreach(n 1 2 3)
  shell(locked_${n} "mkdir lock && sleep 0.5 && rmdir lock" RESOURCE_LOCK port)
endforeach()
"""
PADDLE = """
shell(test_op true)
shell(test_allreduce "echo $PADDLE_DIST_UT_PORT/$ROCBLAS_ATOMICS_MOD/$CUDA_VISIBLE_DEVICES > seen"
      LABELS RUN_TYPE=DIST ENVIRONMENT PADDLE_DIST_UT_PORT=21200 TIMEOUT 120)
"""
PADDLE_RULES = """
[[rule]]
labels = "RUN_TYPE=DIST"
when = { accelerator = "cpu" }
action = "skip"
reason = "They need NCCL or RCCL"
[[rule]]
labels = "RUN_TYPE=DIST"
action = "gpus"
gpus = 2
reason = "Two ranks"
[[rule]]
labels = "RUN_TYPE=*"
when = { accelerator = "rocm" }
action = "env"
env = { ROCBLAS_ATOMICS_MOD = 0 }
reason = "Results must not vary"
"""


def run(folder, tests, *args, define=(), **env):
    (folder / "CMakeLists.txt").write_text(HEAD + tests)
    env = {**clean_environment(folder), "PATH": f"{folder}:{PATH}", **env}
    subprocess.run(["cmake", "-S", folder, "-B", folder / "build", *define], env=env, check=True, capture_output=True)
    options = ["--kind", "ctest", "--source", folder / "build", "--out", folder / "out", "--jobs", 4]
    options += ["--overwrite"] * ("--resume" not in args)
    return Run(torchgate("run", *options, *args, env=env), folder / "out")


def outcomes(results):
    return {test["id"]: test["outcome"] for suite in results["suites"] for test in suite["tests"]}


def test_what_ctest_knows_of_its_tests_holds(tmp_path):
    done = run(tmp_path, EVERYTHING, "--test-timeout", 3, "--retries", 1)
    found = outcomes(done.json)
    assert {name: outcome for name, outcome in found.items() if outcome != "passed"} == {
        **dict.fromkeys(["fails", "will_not_fail", "says_the_wrong_thing", "bad_setup"], "failed"),
        **dict.fromkeys(["own_timeout", "our_timeout"], "timeout"),
        **dict.fromkeys(["skips", "disabled"], "skipped"),
        **dict.fromkeys(["missing", "blocked"], "error"),
        "crashes": "crashed",
    }
    assert (len(found), done.json["failed"], (tmp_path / "build/up").exists()) == (24, 9, False)
    assert "it went wrong" in done.stdout and sorted(os.listdir(done.out))[1] == "logs"


@pytest.mark.parametrize(
    "option, gpus, seen",
    [("WITH_ROCM", 2, "21200/0/"), ("WITH_GPU", 2, "21200//"), ("WITH_GPU", 1, None), ("WITH_MKL", 2, None)],
)
def test_distributed_tests_run_where_the_rules_say(tmp_path, option, gpus, seen):
    for program, line in {"nvidia-smi": "NVIDIA A100, 8.0\n", "rocm_agent_enumerator": "gfx90a\n"}.items():
        (tmp_path / program).write_text(f"#!/bin/sh\nprintf 'gfx000\n{line * gpus}'")
        (tmp_path / program).chmod(0o755)
    (tmp_path / "rules.toml").write_text(PADDLE_RULES)
    done = run(tmp_path, PADDLE, "--rules", tmp_path / "rules.toml", define=[f"-D{option}=ON"])
    assert outcomes(done.json) == dict.fromkeys(["test_op", *["test_allreduce"] * bool(seen)], "passed")
    assert seen is None or (tmp_path / "build/seen").read_text().strip() == seen
    assert seen or done.suite("test_allreduce")["status"] == "excluded"


def test_a_label_picks_tests_out_of_a_fixture_and_an_unknown_one_is_reported(tmp_path):
    tests = "shell(up true FIXTURES_SETUP a)\nshell(slow false FIXTURES_REQUIRED a LABELS slow)"
    rules = [f'[[rule]]\nlabels = "{label}"\naction = "skip"\nreason = "Slow"\n' for label in ("slow", "sloe")]
    (tmp_path / "rules.toml").write_text("".join(rules))
    done = run(tmp_path, tests, "--rules", tmp_path / "rules.toml")
    assert outcomes(done.json) == {"up": "passed", "slow": "skipped"}
    assert [note.partition(" (")[0] for note in done.json["notes"]] == ["the label sloe matched nothing"]


def test_no_retry_undoes_a_failed_cleanup_and_no_failed_hook_is_lost(tmp_path):
    tests = 'shell(leaks "touch leak" FIXTURES_REQUIRED a)\nshell(down "! rm leak" FIXTURES_CLEANUP a)'
    assert outcomes(run(tmp_path, tests).json) == {"leaks": "passed", "down": "failed"}
    hook = 'file(WRITE ${CMAKE_BINARY_DIR}/CTestCustom.cmake "set(CTEST_CUSTOM_POST_TEST false)")'
    assert outcomes(run(tmp_path, f"shell(a true)\n{hook}").json) == {"a": "error"}


def test_ctests_own_ways_to_choose_tests_hold(tmp_path):
    done = run(tmp_path, "shell(a false)\nshell(b true)\nshell(c true)", f"--args=--test-dir {tmp_path}/build -I 2,3")
    assert outcomes(done.json) == {"b": "passed", "c": "passed"}


def test_resume_sees_a_change_in_the_sources(tmp_path):
    for text, outcome in [("true", "passed"), ("false", "failed")]:
        (tmp_path / "check").write_text(text)
        done = run(tmp_path, 'shell(a "sh ../check")', "--resume", XDG_CACHE_HOME=f"{tmp_path}/.cache")
        assert outcomes(done.json) == {"a": outcome}


def test_the_easyblock_runs_ctest(site):
    site.prefix = [ROOT / "scripts/offline.sh"]  # CMakeMake tries to download config.guess
    (site.folder / "toy").mkdir()
    (site.folder / "toy/CMakeLists.txt").write_text(HEAD + 'shell(a "test $A = 1")\nshell(b false)\nshell(c false)')
    with tarfile.open(site.folder / "toy.tar", "w") as archive:
        archive.add(site.folder / "toy", "toy")
    more = "pretestopts = 'A=1'\nruntest = 'test ARGS=\"-E c\"'\nsanity_check_paths = {'files': [], 'dirs': ['share']}"
    path = site.other("toy", "torchgate.eb.generic.GatedCMakeMake", f"sources = ['toy.tar']\n{more}")
    assert "1 failed test, more than" in failed(site.eb(path, "--try-amend=max_failed_tests=0"))
    assert "accepted: 1 failed tests (out of 2)" in passed(site.eb(path))


def test_a_large_group_keeps_its_fixture_and_order_and_namesakes_count_apart(tmp_path):
    tests = """
        shell(up "rm -rf db && mkdir db" FIXTURES_SETUP db)
        shell(leaks "touch db/left" FIXTURES_REQUIRED db)
        shell(last "rm first" DEPENDS "first")
        foreach(n RANGE 1 150)
          shell(t${n} true FIXTURES_REQUIRED db)
          shell(u${n} true DEPENDS first)
        endforeach()
        shell(down "rmdir db" FIXTURES_CLEANUP db)
        shell(first "touch first")
        shell(twin false)
        add_subdirectory(sub)
    """
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/CMakeLists.txt").write_text("add_test(NAME twin COMMAND false)")
    found = outcomes(run(tmp_path, tests, "--retries", 1).json)
    assert len(found) == 307
    assert [name for name, outcome in found.items() if outcome != "passed"] == ["down", "twin", "twin#2"]
