"""How smoke checks are run and reported. What they find in a real PyTorch is tested in real/."""

import os
import shutil
import sys

import pytest
from torchgate.worker.pytorch.smoke import versions

from tests.support import clock
from tests.support.eb import INCLUDE, contents, failed, passed
from tests.support.harness import STANDIN, smoke, torchgate

WHAT_THE_STANDIN_LACKS = "blas,threads,floats,conv2d,linalg,autograd,extension,all-reduce,numpy"


def test_what_cannot_run_is_skipped_with_its_reason(tree):
    code, found = smoke(
        sys.executable, "--skip", f"{WHAT_THE_STANDIN_LACKS.upper()},import", "--neighbour", "absent", env=tree.env
    )
    assert code == 0
    assert [name for name, (state, _) in found.items() if state == "passed"] == ["import", "libraries", "versions"]
    assert found["linalg:cpu"] == ("skipped", "switched off")
    assert found["speed:cpu"][0] == "warning" and "could not be measured" in found["speed:cpu"][1]
    assert found["device-assert:gpu"] == ("skipped", "there is no GPU that this build can use")
    assert found["absent:after-torch"] == found["torchvision"] == ("skipped", "it is not installed")


@pytest.mark.parametrize(
    "text, says",
    [
        (f"import os; os.system({clock.SHELL_HANGS!r})", f"still running after {clock.LIMIT} s"),
        ("import os; os._exit(0)", "its process ended with exit code 0"),
        ("raise ValueError('\\x1b[2J')", "ValueError: \\x1b[2J"),
    ],
)
def test_a_check_that_hangs_exits_or_raises_fails_alone(tree, text, says):
    site = shutil.copytree(STANDIN / "site", tree.folder / "site")
    (site / "torchvision.py").write_text(text)
    options = ["--skip", WHAT_THE_STANDIN_LACKS, "--test-timeout", clock.LIMIT]
    one_at_a_time = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0))), *clock.MOVABLE_CLOCK]
    env = tree.env | {"PYTHONPATH": str(site)}
    done = torchgate("smoke", "--python", sys.executable, *options, env=env, prefix=one_at_a_time)
    failures = [line for line in done.stdout.splitlines() if line.lower().startswith("failed")]
    assert (done.returncode, [line.split()[1] for line in failures]) == (1, ["torchvision"]), done.stderr
    assert says in failures[0]
    assert not tree.survivors()


def test_a_build_for_other_gpus_is_a_warning(tree):
    env = tree.env | {"STANDIN_GPU": "cuda", "STANDIN_ARCHS": "sm_70 sm_90"}
    code, found = smoke(sys.executable, "--skip", "*:cpu,versions,blas,threads,floats,extension,numpy,speed", env=env)
    assert (code, found["gpu-code"]) == (0, ("warning", "this node has sm_80, but the build has code for sm_70 sm_90"))
    assert found["conv2d:gpu"][0] == "skipped"


@pytest.mark.parametrize(
    "built, runs, does_not",
    [
        ("sm_80", "sm_80 sm_86 sm_89", "sm_75 sm_90"),
        ("sm_86 compute_86", "sm_90 sm_120", "sm_80"),
        ("sm_90a compute_90a", "sm_90", "sm_100"),
        ("gfx90a:xnack- gfx942", "gfx90a gfx942", "gfx908"),
    ],
)
def test_which_gpus_a_build_has_code_for(monkeypatch, built, runs, does_not):
    monkeypatch.setattr(versions, "_built_for", built.split)
    assert all(map(versions.has_code, runs.split())) and not any(map(versions.has_code, does_not.split()))


def test_under_eb_a_failed_check_fails_the_installation_unless_failures_are_ignored(site):
    site.write("../../external/friend/1.lua", f'prepend_path("PYTHONPATH", "{site.root}/test/friend")')
    site.write("friend/friend.py", "raise OSError('libnccl.so.2: cannot open shared object file')")
    more = f"skip_smoke_checks = '{WHAT_THE_STANDIN_LACKS}'\nsmoke_neighbours = ['friend=friend/1']\n"
    output = passed(site.install(more, "--ignore-test-failure"))
    assert "ignoring the failed smoke check friend:before-torch" in " ".join(output.split())
    output = failed(site.eb(site.folder / "PyTorch-2.6.0.eb", INCLUDE, "--sanity-check-only"))
    assert "Sanity check failed" in output and "libnccl.so.2" in output
    assert "the nearest valid one is 'compile'" in " ".join(
        failed(site.install("skip_smoke_checks = ['compyle']", "-f")).split()
    )


def test_the_smoke_checks_are_in_every_record_of_the_run(site):
    site.write("../../external/friend/1.lua", f'prepend_path("PYTHONPATH", "{site.root}/test/friend")')
    site.write("friend/friend.py", "import os; raise OSError('no library for ' + os.environ['MY_TOKEN'])")
    more = f"skip_smoke_checks = '{WHAT_THE_STANDIN_LACKS}'\nsmoke_neighbours = ['friend=friend/1']\n"
    report = site.folder / "report.md"
    passed(site.install(more, "--ignore-test-failure", f"--dump-test-report={report}", MY_TOKEN="hush-hush"))
    kept = site.installed / "easybuild/torchgate"
    assert site.results()["reasons"] == ["2 failed smoke checks: friend:before-torch, friend:after-torch"]
    assert "tests: rejected" in report.read_text() and "no library for" in report.read_text()
    assert not [path for path in (report, *kept.rglob("*.*")) if b"hush-hush" in contents(path)]

    alone = site.folder / "alone"
    alone.mkdir()
    copies = [shutil.copy(path, alone) for path in (kept / "summary.txt", *kept.parent.glob("easybuild-*.log"))]
    for form in ("json", "junit"):
        copies.append(alone / f"results.{form}")
        copies[-1].write_text(torchgate("report", kept, "--format", form).stdout)
    assert "no library for" in torchgate("report", kept, "--format", "html").stdout
    shutil.rmtree(kept)
    for copy in copies:
        done = torchgate("report", copy)
        assert done.returncode == 1 and "REJECTED: 2 failed smoke checks" in done.stdout, (copy, done.stdout)


def test_without_a_test_step_the_test_report_has_the_smoke_checks_alone(site):
    report = site.folder / "report.md"
    more = f"skip_smoke_checks = '{WHAT_THE_STANDIN_LACKS}'"
    passed(site.install(more, "--skip-test-step", f"--dump-test-report={report}"))
    assert "**Smoke checks: accepted.** 3 passed" in report.read_text() and "no test ran" not in report.read_text()
