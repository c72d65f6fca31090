"""What a batch job sets, and does to its processes."""

import os
import resource
import signal
import time

from torchgate.config import host

from tests.support.harness import Run, torchgate, wait_for


def test_bindings_core_files_and_a_long_tmpdir_do_no_harm(tree, tmp_path):
    (long := tmp_path / ("long" * 25)).mkdir()
    tree.add(
        test_binding="assert 'OMP_PROC_BIND' not in os.environ and 'KMP_AFFINITY' not in os.environ",
        test_core="import resource\nassert resource.getrlimit(resource.RLIMIT_CORE)[0] == 0",
        test_caches=f"""
            for name in ('HOME', 'TMPDIR', 'TORCHINDUCTOR_CACHE_DIR'):
                assert Path(os.environ[name]).resolve().is_relative_to({str(long.resolve())!r})
            (STATE / 'home').write_text(os.environ['HOME'])
        """,
    )
    env = {**tree.env, "TMPDIR": str(long), "OMP_PROC_BIND": "close", "KMP_AFFINITY": "compact"}
    most = resource.getrlimit(resource.RLIMIT_CORE)[1]
    done = torchgate(
        *tree.arguments(), env=env, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_CORE, (most,) * 2)
    )
    run = Run(done, tree.out)
    assert run.tally() == {"passed": 3}
    assert "without OMP_PROC_BIND, KMP_AFFINITY" in run.stdout and ("no core files" in run.stdout) == bool(most)
    assert not os.listdir(long) and not os.path.lexists(os.path.dirname((tree.state / "home").read_text()))
    assert run.json["facts"]["kernel"] == os.uname().release


def test_a_suspension_is_charged_to_no_test(tree):
    tree.add(test_1="first_time('here')\nwhile not (STATE / 'go').exists(): time.sleep(0.01)\ntime.sleep(0.3)")
    rule = '[[rule]]\nsuite = "test_a"\ntests = "T.test_1"\naction = "timeout"\ntimeout = 6\nreason = "Short"'
    runner = tree.start("--retries", 0, "--rules", tree.rules(rule))
    wait_for((tree.state / "test_a.here").exists)
    time.sleep(0.5)
    processes = tree.survivors()
    for process in processes:
        process.send_signal(signal.SIGSTOP)
    time.sleep(7)
    (tree.state / "go").touch()
    for process in processes:
        process.send_signal(signal.SIGCONT)
    assert "0 failed tests (out of 1)" in runner.communicate()[0]


def test_the_system_and_its_gpu_driver_are_read(tmp_path):
    (tmp_path / "sys/module/nvidia").mkdir(parents=True)
    (tmp_path / "sys/module/nvidia/version").write_text("560.35.03\n")
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc/os-release").write_text('NAME="Rocky"\nPRETTY_NAME="Rocky Linux 9.4 (Blue Onyx)"\nID=rocky\n')
    facts = host.system_facts(tmp_path)
    assert (facts["os"], facts["gpu_driver"]) == ("Rocky Linux 9.4 (Blue Onyx)", "nvidia 560.35.03")
    assert host.system_facts(tmp_path / "etc")["gpu_driver"] is None
