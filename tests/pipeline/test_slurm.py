import contextlib
import json
import shutil
import signal
import subprocess

import psutil
import pytest

from tests.support.eb import failed, passed
from tests.support.harness import STANDIN, essence, wait_for

WAITS = """
count(Path(__file__).stem)
while not (STATE / "go").exists():
    (STATE / f"{Path(__file__).stem}.waits").touch()
    time.sleep(0.1)
Path(__file__).with_suffix(".written").touch()
"""
MEETS = """
first_time("here")
while len(list(STATE.glob("*.here"))) < 2:
    time.sleep(0.1)
assert "SLURM_JOB_ID" not in os.environ
"""
LINKS = """
source, library = Path(tempfile.mkdtemp(), "a.c"), STATE / "a.so"
source.write_text("int a;")
subprocess.run(["gcc", "-shared", source, f"-L{STATE}", "-o", library], check=True)
assert b"$ORIGIN/../lib" in library.read_bytes()
"""


@pytest.fixture
def cluster(slurm, tmp_path):
    yield slurm
    try:
        wait_for(lambda: slurm.jobs() == [], step=0.2)
    finally:  # or one failure would hold the nodes for all later tests
        for child in psutil.Process().children():
            with contextlib.suppress(psutil.NoSuchProcess):
                if str(tmp_path) in " ".join(child.cmdline()):
                    child.kill()
        slurm.call("scancel", "--me")


def waiting(cluster, tree, *args):
    """A run whose two tasks are each in the middle of a suite."""
    for name in ("test_a", "test_b"):
        tree.add(name=name, test_1="count('first')", test_2=WAITS, test_3="self.fail()")
    run = cluster.attach(tree).start("--slurm-tasks", 2, *args, stderr=subprocess.DEVNULL)
    wait_for(lambda: len(list(tree.state.glob("*.waits"))) == 2, 120)
    return run


def finish(run, tree):
    (tree.state / "go").touch()
    run.communicate(timeout=300)
    results = json.loads((tree.out / "results.json").read_text())
    whole = ("ran", {"T.test_1": "passed", "T.test_2": "passed", "T.test_3": "failed"})
    assert essence(results) == ("accepted", 6, 2, {("test_a", None): whole, ("test_b", None): whole})
    assert sorted(path.name for path in tree.out.iterdir()) == ["journal.jsonl", "logs", "results.json", "summary.txt"]
    return results


def nodes(results):
    return {test["node"] for suite in results["suites"] for test in suite["tests"]}


@pytest.mark.parametrize("allocation", [[], ["salloc", "--quiet", "--nodes=2", "--exclusive"]], ids=["array", "inside"])
def test_two_nodes_give_the_results_of_a_local_run(cluster, tree, allocation):
    tree.add(test_1=MEETS, test_2="os.abort()", test_3="self.fail()")
    tree.add(name="test_b", test_1=MEETS)
    tree.add("1 / 0", "test_broken")
    tree.add("1 / 0", "test_left_out")
    rules = tree.rules('[[rule]]\nsuite = "test_left_out"\nwhen = { python = ">=3" }\naction = "skip"\nreason = "No"')
    cluster.attach(tree).prefix = [*cluster.inside, *allocation]
    spread = tree.run("--rules", rules, "--slurm-tasks", 2, SQUEUE_PARTITION="none", API_TOKEN="hush-hush")
    local = tree.run("--rules", rules, "--backend=local")  # after it, since timings would change the shares
    assert (spread.code, essence(spread.json), nodes(spread.json)) == (1, essence(local.json), {"n1", "n2"})
    assert "os.abort" in spread.stdout or (spread.out / "logs/test_a.log").read_text()
    assert not any(b"hush-hush" in path.read_bytes() for path in spread.out.rglob("*") if path.is_file())


def test_a_long_suite_is_split_over_the_nodes_and_each_test_runs_once(cluster, tree, tmp_path):
    tree.add(**{f"test_{number}": f"count('{number:02}'); assert {number}" for number in range(20)})
    (timings := tmp_path / "cache/torchgate/timings-cpu.json").parent.mkdir(parents=True)
    timings.write_text(known := json.dumps({"format": 1, "suites": {"test_a": [1000, 0]}}))
    done = cluster.attach(tree).run("--slurm-tasks", 2, "--retries", 0)
    assert (done.code, done.tally(), done.notes) == (0, {"passed": 19, "failed": 1}, [])
    assert tree.calls() == [f"{number:02}" for number in range(20)]
    assert sorted(path.name for path in done.out.glob("logs/test_a*")) == ["test_a.part1.log", "test_a.part2.log"]
    assert json.loads(timings.read_text())["suites"] == json.loads(known)["suites"]
    first = done.json  # before the resume replaces the file
    again = tree.resume("--slurm-tasks", 2, "--retries", 0).json
    assert essence(again) == essence(first) and not tree.calls()
    assert (first["reused"], again["reused"]) == (0, 20)


def test_a_cancelled_task_and_a_restart_of_the_controller_lose_nothing(cluster, tree):
    run = waiting(cluster, tree)
    cluster.call("scancel", cluster.jobs("--format=%i")[0])
    wait_for(lambda: len((tree.state / "calls").read_text().split()) == 6)
    cluster.stop("controller")
    wait_for(lambda: subprocess.run([*cluster.inside, "squeue"], env=tree.env, capture_output=True).returncode)
    cluster.revive()
    results = finish(run, tree)
    assert tree.calls() in (["first"] * 3 + ["test_a", name, "test_b"] for name in ("test_a", "test_b"))
    assert "1 unfinished suites were submitted again: their Slurm task ended as CANCELLED" in results["notes"]


def test_the_tests_of_a_lost_node_run_on_the_other(cluster, tree):
    run = waiting(cluster, tree)
    cluster.stop("n1", signal.SIGKILL)
    cluster.call("scontrol", "update", "node=n1", "state=down", "reason=lost")  # as it would after SlurmdTimeout
    wait_for(lambda: cluster.jobs("--states=NODE_FAIL") and cluster.jobs("--states=PENDING"), 180, step=1)
    results = finish(run, tree)
    cluster.call("scontrol", "update", "node=n1", "state=resume")
    cluster.revive()
    assert {test["node"] for suite in results["suites"] for test in suite["tests"][1:]} == {"n2"}


def test_inside_an_allocation_a_bad_nodes_share_waits_for_the_good_one(cluster, tree):
    """n2 has lost a GPU, so its rules would differ."""
    shutil.copytree(STANDIN / "site", tree.folder / "site")
    init = tree.folder / "site/torch/__init__.py"
    count = "__import__('psutil').Process().parents()"
    lost = f"if any(each.environ().get('SLURMD_NODENAME') == 'n2' for each in {count}[:3]): "
    init.write_text(f"import os\n{lost}os.environ['STANDIN_GPUS'] = '1'\n{init.read_text()}")
    for name in ("test_a", "test_b"):
        tree.add(name=name, test_1="time.sleep(2)")
    cluster.attach(tree).prefix = [*cluster.inside, "salloc", "--quiet", "--nodes=2", "--exclusive"]
    env = {"PYTHONPATH": str(tree.folder / "site"), "STANDIN_GPU": "cuda", "STANDIN_GPUS": "2"}
    run = tree.run("--slurm-resubmits", 1, **env)
    assert (run.code, run.json["total"], nodes(run.json)) == (0, 2, {"n1"})
    assert "gpus was 2 and is 1" in run.stdout


def test_tests_that_no_task_gets_through_are_not_run(cluster, tree):
    cancel = (
        "subprocess.run(['scancel', '--me', '--state=RUNNING'], env={**os.environ, 'SLURM_CONF': os.environ['CONF']})"
    )
    tree.add(test_1="pass", test_2=f"count('2'); {cancel}; time.sleep(999)", test_3="pass")
    run = cluster.attach(tree).run("--slurm-resubmits", 1, "--jobs", 1, CONF=cluster.env["SLURM_CONF"])
    assert (run.code, run.tally(), tree.calls()) == (1, {"passed": 1, "not-run": 2}, ["2", "2"])
    assert "still unfinished after 2 tasks" in "\n".join(run.notes)


def test_ctrl_c_cancels_our_jobs_only_and_resume_doubles_none(cluster, tree):
    cluster.call("sbatch", "--hold", "--job-name=other", "--wrap=true", "--output=/dev/null")
    run = waiting(cluster, tree)
    run.send_signal(signal.SIGINT)
    assert "2 passed" in run.communicate()[0]
    assert cluster.jobs() == ["other"]
    cluster.call("scancel", "--name=other")

    def resume():
        tree.stay()
        return tree.start("--slurm-tasks", 2, "--resume", stderr=subprocess.PIPE)

    run = resume()
    wait_for(lambda: len((tree.state / "calls").read_text().split()) == 8)
    run.kill()
    run.communicate()
    run = resume()
    assert "2 running" in run.stderr.readline()
    finish(run, tree)
    assert tree.calls() == ["first"] * 4 + ["test_a"] * 2 + ["test_b"] * 2


def test_a_file_that_appears_after_a_killed_runners_tasks_is_a_change(cluster, tree):
    tree.add(test_1=WAITS)
    run = cluster.attach(tree).start(stderr=subprocess.DEVNULL)
    wait_for((tree.state / "test_a.waits").exists, 120)
    run.kill()
    run.communicate()
    (tree.state / "go").touch()
    wait_for(lambda: not cluster.jobs(), step=0.2)
    tree.write("data.txt", "")
    assert "every suite ran again, after a change to data.txt" in tree.resume().json["notes"]


def test_a_mistake_is_named_and_leaves_no_job(cluster, tree):
    def says(*args, **env):
        run = cluster.attach(tree).run(*args, **env)
        assert (run.code, run.out.exists()) == (2, False)
        return run.stderr

    tree.add(test_1="pass")
    said = says("--slurm-options=--hold", "--slurm-wait=1")
    assert "tasks: 1 pending (JobHeldUser)" in said and "the limit of slurm_wait: 1 pending (JobHeldUser)" in said
    assert "must be on a shared file system" in says("--out", cluster.local / "out")
    hidden, other = shutil.copytree(tree.root, cluster.local / "tree"), cluster.local / "include"
    other.mkdir()
    assert f"cannot see {hidden}" in says("--source", hidden)
    assert f"cannot see {hidden}" in says(EBROOTGCC=str(hidden))
    run = tree.run(
        "--source", hidden, "--stage", hidden, LIBRARY_PATH=str(cluster.local / "tree/test"), CPATH=str(other)
    )
    assert run.tally() == {"passed": 1}
    (note,) = (note for note in run.json["notes"] if "cannot see" in note)
    assert f"cannot see {other}, which is on a search path" in note


def test_eb_builds_in_a_job_on_one_node_and_tests_on_another(cluster, site):
    settings = f'[[setting]]\nwhen = {{ pytorch = "2.6" }}\nslurm_folder = "{site.folder}/shared"\nslurm_partition = '
    cluster.attach(site).write("../../config/torchgate/site.toml", settings + '"gpu"')
    del site.env["TORCHGATE_BACKEND"]
    assert "invalid partition" in failed(site.install("test_backend = 'slurm'")) and not site.built

    site.write("../../config/torchgate/site.toml", settings + '"second"')
    site.add(test_1=LINKS)
    local = [f"--buildpath={cluster.local}/build", f"--tmpdir={cluster.local}/tmp", "--rpath"]
    site.env["SBATCH_PARTITION"] = "first"  # on n2 the build would wait for ever for tests that need all of that node
    passed(site.install("test_backend = 'slurm'", "--job", "--job-cores=1", "--job-max-walltime=1", *local))
    wait_for(lambda: not cluster.jobs(), 900, step=1)
    assert (site.folder / "prefix/modules/all/PyTorch/2.6.0.lua").exists(), next(site.folder.glob("*.out")).read_text()
    assert (site.outcomes(), nodes(site.results())) == ({"T.test_1": "passed"}, {"n2"})
