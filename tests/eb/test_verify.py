import gzip
import json
import shlex
import subprocess
import sys
import tarfile

import pytest

from tests.support.eb import PATCHED, Site, contents, passed, skip_patch
from tests.support.harness import STANDIN, Run, torchgate
from tests.support.permissions import UNPRIVILEGED

EASYCONFIG = """
pretestopts = 'export HUB_TOKEN=$MY_TOKEN DATA=%%(start_dir)s/test/data && '
pretestopts += 'mkdir %%(builddir)s/own && touch %%(builddir)s/own/made_for_tests.py && '
pretestopts += 'export PYTHONPATH=$PYTHONPATH:%%(builddir)s/own && '
builddependencies = [('helper/1', EXTERNAL_MODULE)]
max_failed_tests = 1
test_retries = 0
excluded_tests = {'': ['test_excluded']}
test_rules = [
    {'suite': 'test_a', 'tests': 'T.test_ruled', 'action': 'skip', 'reason': 'Known'},
    {'suite': 'test_a', 'tests': 'T.test_elsewhere', 'action': 'skip', 'reason': 'No', 'when': {'cpu_arch': 'riscv64'}},
]
skip_patches = [%r]
"""


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("site"))
    site.write("data/file", "kept")
    site.write("../../helper/easybuild/helper-1.eb", "")
    packages = site.write("../../helper/lib/python3/site-packages/only_for_tests.py", "").parent.resolve()
    site.write(f"{packages}/only_for_tests-1.5.dist-info/METADATA", "Name: only-for-tests\nVersion: 1.5\n")
    site.write("../../external/helper/1.lua", f'prepend_path("PYTHONPATH", "{packages}")')
    site.add(
        before="import only_for_tests, made_for_tests",
        test_1="assert os.environ['GREETING'] == 'PyTorch says hello' and os.environ['PYTORCH_TEST_WITH_SLOW']\n"
        "assert Path(os.environ['DATA'], 'file').read_text() == 'kept' and not os.path.exists('written')\n"
        "assert os.environ['GLIBC_TUNABLES'] == 'glibc.rtld.optional_static_tls=9'\n"
        "Path('written').touch(); count(torch.__file__)",
        test_known="self.fail()",
        test_ruled="self.fail()",
        test_elsewhere="pass",
        test_driver="assert not os.environ.get('NEW_DRIVER')",
        test_library="os.environ.get('NO_LIBRARY') and self.skipTest('no library')",
    )
    site.add(name="test_excluded", test_1="self.fail()")
    more = EASYCONFIG % skip_patch(site)
    env = {"MY_TOKEN": "hunter2", "PYTORCH_TEST_WITH_SLOW": "1", "GLIBC_TUNABLES": "glibc.rtld.optional_static_tls=9"}
    site.said = passed(site.install(more, "--disable-cleanup-tmpdir", **env))
    site.kept = site.installed / "easybuild/torchgate"
    site.calls()
    subprocess.run(["chmod", "-R", "a-w", site.installed], check=True)
    assert subprocess.run([*UNPRIVILEGED, "touch", site.kept / "written"], capture_output=True).returncode
    yield site
    subprocess.run(["chmod", "-R", "u+w", site.installed], check=True)


def with_module(site, *args, **env):
    load = f'eval "$("$LMOD_CMD" sh use {site.folder}/prefix/modules/all)" && eval "$("$LMOD_CMD" sh load PyTorch)"'
    command = f"{load} && exec {shlex.join([sys.executable, '-m', 'torchgate', *map(str, args)])}"
    env = site.env | {"TMPDIR": str(site.state)} | env
    return subprocess.run([*UNPRIVILEGED, "sh", "-c", command], env=env, input="", capture_output=True, text=True)


def verify(site, out, *args, **env):
    return Run(with_module(site, "verify", "--out", out, *args, **env), out)


def test_the_installation_keeps_its_patched_tests_and_no_secret(installed):
    with tarfile.open(installed.kept / "tests.tar.gz") as archive:
        assert archive.extractfile("test/test_b.py").read().decode() != PATCHED
        assert "test/written" not in archive.getnames() and "version.txt" in archive.getnames()
    assert "for torchgate verify" in installed.said
    assert not any(b"hunter2" in contents(path) for path in installed.kept.rglob("*.*"))


def test_verify_repeats_the_installations_run_on_the_module_and_changes_nothing(installed, tmp_path):
    before = {path: path.stat().st_mtime_ns for path in installed.kept.rglob("*")}
    run = verify(installed, tmp_path / "out")
    assert (run.code, run.json["max_failed_tests"], run.json["baseline"]["ran"]) == (0, 1, 5), run.stdout
    assert {**run.outcomes(), **run.outcomes("test_b")} == installed.outcomes()
    assert run.suite("test_excluded")["status"] == "excluded"
    (tested,) = installed.calls()
    assert tested.startswith(str(installed.installed))
    assert before == {path: path.stat().st_mtime_ns for path in installed.kept.rglob("*")}
    assert not list(installed.state.glob("tg-*"))
    again = verify(installed, tmp_path / "out", "--resume", "--max-failed-tests", 0)
    assert (again.code, installed.calls()) == (1, [])


def test_a_regression_and_a_lost_test_reject_and_can_be_debugged(installed, tmp_path):
    run = verify(installed, tmp_path / "out", "--suite", "test_a", NEW_DRIVER="1", NO_LIBRARY="1")
    assert run.json["baseline"]["regressions"] == {"test_a": ["T.test_driver"]}
    assert "max_failed_tests = 1" in run.json["reasons"][0] and "no longer ran" in run.json["reasons"][1]
    assert with_module(installed, "rerun", run.out, "test_driver", NEW_DRIVER="1").returncode == 1


def test_verify_repeats_the_smoke_checks_that_the_installation_had(installed, tmp_path):
    assert {check["detail"] for check in verify(installed, tmp_path / "a").json["smoke"]} == {"switched off"}
    run = verify(installed, tmp_path / "b", "--skip", "blas,threads,floats,l*,a*,extension,numpy,speed")
    assert (run.code, run.json["reasons"]) == (1, ["1 failed smoke check: conv2d:cpu"])
    assert "failed smoke check" not in verify(installed, tmp_path / "c", "--suite", "test_a", "--skip", "blas").stdout
    done = torchgate("compare", installed.kept, run.out)
    assert done.returncode == 1 and "smoke check conv2d:cpu: did not run there -> failed" in done.stdout
    installed.calls()


def test_rerun_takes_the_kept_tests_once_the_build_folder_is_gone(installed):
    assert f"torchgate rerun {installed.kept} test_a::T.test_known" in (installed.kept / "summary.txt").read_text()
    installed.calls()
    assert with_module(installed, "rerun", installed.kept, "test_a::T.test_1").returncode == 0
    assert installed.calls()[0].startswith(str(installed.installed))


def test_verify_gives_the_command_that_brings_back_packages_that_are_gone(installed, tmp_path):
    (helper := installed.folder / "helper").rename(tmp_path / "away")
    done = with_module(installed, "verify", "--out", tmp_path / "out")
    (tmp_path / "away").rename(helper)
    assert done.returncode == 2 and "the tests need only-for-tests, which are now missing" in done.stderr
    assert (
        "-m pip install --no-deps --target" in done.stderr
        and "only-for-tests==1.5 && export PYTHONPATH=" in done.stderr
    )


def test_report_finds_the_compressed_results_by_the_installations_prefix(installed):
    assert torchgate("report", installed.installed).stdout == (installed.kept / "summary.txt").read_text()
    names = {path.name for path in installed.kept.iterdir()}
    assert names == {"summary.txt", "results.json", "journal.jsonl.gz", "logs.tar.gz", "tests.tar.gz"}
    with tarfile.open(installed.kept / "logs.tar.gz") as archive:
        assert "logs/test_a.log" in archive.getnames()


def test_the_rules_of_other_machines_are_kept_too(installed):
    start = json.loads(gzip.decompress((installed.kept / "journal.jsonl.gz").read_bytes()).splitlines()[1])
    assert {"cpu_arch": "riscv64"} in [rule["when"] for rule in start["origin"]["invocation"]["rules"]]


def test_no_other_torch_is_verified_in_the_modules_name(installed):
    other = {"PYTHONPATH": str(STANDIN / "site")}
    for env, error in (
        ({}, "finds no torch"),
        (other, "has no saved tests"),
        (other | {"EBROOTPYTORCH": str(installed.installed)}, "but the loaded module is in"),
    ):
        done = torchgate("verify", env=installed.env | env)
        assert done.returncode == 2 and error in done.stderr


def test_the_tests_are_not_kept_if_that_is_switched_off(site):
    passed(site.install("keep_tests = False"))
    assert site.results()["total"] == 1 and not list(site.installed.rglob("tests.tar.gz"))
