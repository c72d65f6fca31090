"""What release f66ba86 stored still opens, and its runs can be resumed. See released/README.rst."""

import hashlib
import json
import re
import sys
import tarfile
from pathlib import Path

import pytest
from easybuild.tools import systemtools

from tests.support.eb import INCLUDE, passed
from tests.support.harness import essence
from tests.support.released import Place, check_every_format, like

OUTCOMES = {"passed", "skipped", "xfailed", "flaky", "failed", "error", "crashed", "timeout", "not-run"}
MACHINE = (
    "python=3.12.3 accelerator=cuda toolkit=12.6.0 features=mkl packages=numpy=2.1 cpu_arch=aarch64 cpu_vendor=arm "
    "cpu_microarch=neoverse_v1 cpu_features=sve gpus=2 gpu_arch=sm_80 gpu_model=A100-SXM4"
)
each_run = pytest.mark.parametrize("name", ["finished", "interrupted", "slurm"])


@pytest.fixture(scope="module")
def today(tmp_path_factory):
    return Place(tmp_path_factory.mktemp("today").resolve())


@pytest.fixture(scope="module")
def fresh(today):
    return today.run()


@pytest.fixture
def place(tmp_path, today):
    return Place(tmp_path.resolve(), today.facts)


def test_the_kept_run_has_every_outcome_and_status(today):
    suites = json.loads(today.read("finished/results.json"))["suites"]
    assert {test["outcome"] for suite in suites for test in suite["tests"]} == OUTCOMES
    assert {suite["status"] for suite in suites} == {"ran", "declined", "broken", "excluded"}
    assert not today.read("interrupted/journal.jsonl").endswith("\n")


@each_run
def test_a_folder_opens_whole_in_every_format(today, name):
    assert check_every_format(today, name, today.root / name) == "rejected"


@each_run
def test_a_folder_is_compared_with_a_run_of_today(today, fresh, name):
    old = today.restore(name, today.root / f"compared-{name}")
    done = today.command("compare", old, today.out)
    counts = {kind: int(count) for kind, count in re.findall(r"[:,] ([a-z ]+): (\d+)", done.stdout.splitlines()[-1])}
    then, now = (essence(results)[3] for results in (json.loads(today.read(f"printed/{name}.json")), fresh))
    bad = OUTCOMES - {"passed", "skipped", "xfailed", "flaky"}
    before, after = ({(key, id) for key in run for id, end in run[key][1].items() if end in bad} for run in (then, now))
    expected = {"new failures": after - before, "fixed": before - after, "persistent failures": before & after}
    assert {kind: counts[kind] for kind in expected} == {kind: len(tests) for kind, tests in expected.items()}
    assert (done.returncode, counts["vanished"]) == (int(name != "finished"), 0)


@pytest.mark.parametrize("name", ["finished", "interrupted"])
def test_a_resumed_run_ends_like_a_fresh_one(place, fresh, name):
    place.restore(name, place.out)
    resumed = place.run("--resume")
    assert essence(resumed) == essence(fresh)
    assert "every suite ran again, after a change to torchgate's version" in resumed["notes"]


def test_a_run_with_lost_slurm_tasks_ends_like_a_fresh_one(place, fresh, slurm):
    place.restore("slurm", place.out)
    place.env.update(slurm.env)
    assert essence(place.run("--resume", "--backend", "slurm", prefix=slurm.inside)) == essence(fresh)
    assert not (place.out / "tasks").exists()


def test_rule_and_site_files_mean_what_they_did(place):
    def own(rules):
        return [rule for rule in rules if not rule["origin"].startswith("catalogue")]

    place.env["TORCHGATE_RULES"] = str(place.root / "site.toml")
    assumed = [f"--assume={fact}" for fact in MACHINE.split()]
    now = place.plan("--suite", "*", "--rules", place.root / "rules.toml", *assumed)
    then = json.loads(place.read("printed/plan.json"))
    then = {"settings": then["settings"], "suites": then["suites"], "rules": own(then["rules"])}
    assert like(then, {**now, "rules": own(now["rules"])}) == then


def test_timings_order_the_work_and_are_kept(place):
    path = place.restore("timings", place.root / ".cache/torchgate") / "timings-cpu.json"
    then = json.loads(path.read_bytes())["suites"]
    place.run("--suite", "test_failures", "--suite", "test_plain", "--retries", 0)
    assert place.calls()[0] == "test_failures"  # without timings, the other one starts first
    now = json.loads(path.read_bytes())["suites"]
    assert now.keys() == then.keys() and now["test_crash"] == then["test_crash"]


def prepare_eb(site, place):
    """Returns the arguments of eb. The key covers variables, so none is inherited."""
    site.env = {name: site.env[name] for name in ("PATH", "MODULEPATH", "LMOD_CMD")}
    site.env.update(HOME=str(place.root), TORCHGATE_CACHE=str(place.root / "kept"), TORCHGATE_PROFILE="core")
    with tarfile.open(site.folder / "pytorch.tar.gz", "w:gz") as archive:
        archive.add(place.root / "tree", "pytorch")
    place.values.update(SITE=site.folder, OS_NAME=systemtools.get_os_name(), OS_VERSION=systemtools.get_os_version())
    place.values["EB_PYTHON"] = Path(sys.executable).with_name("python")
    return [place.root / "PyTorch-2.6.0.eb", INCLUDE]


def test_a_kept_build_is_installed_without_compiling(site, today):
    place = Place(site.folder.resolve() / "released", today.facts)
    arguments = prepare_eb(site, place)
    place.values["LOG_DIGEST"] = hashlib.sha256(place.read("cache/build.log").encode()).hexdigest()
    key = json.dumps(json.loads(place.read("cache/manifest.json"))["key"], sort_keys=True)
    name = f"PyTorch-2.6.0-{hashlib.sha256(key.encode()).hexdigest()[:16]}"
    place.restore("cache", place.root / "kept" / name / "build")
    assert "nothing to compile" in passed(site.eb(*arguments))
    assert site.outcomes() == {"T.test_the_tool_is_there": "passed"}
