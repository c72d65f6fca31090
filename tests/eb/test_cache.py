"""Source builds under the real eb, with a stand-in that has a compiled library and an RPATH."""

import hashlib
import re
import signal
import subprocess

import pytest

from tests.support.eb import INCLUDE, failed, passed
from tests.support.harness import torchgate, wait_for
from tests.support.permissions import UNPRIVILEGED

SETUP = """
import os, subprocess, setuptools
if not os.path.exists("build/lib/libtest.so"):
    open(os.environ["STATE"] + "/calls", "a").write("compile\\n")
    os.makedirs("build/lib")
    subprocess.check_call("gcc -shared -fPIC answer.c -o build/lib/libtest.so", shell=True)
    subprocess.check_call("gcc -shared -fPIC answer.c -o torch/libanswer.so", shell=True)
packages = setuptools.find_packages(include=["torch*"])
setuptools.setup(name="torch", version="2.6.0", packages=packages, package_data={"torch": ["*.so"]})
"""
USES_LIBRARIES = """
count('a')
assert ctypes.CDLL(torch.__path__[0] + '/libanswer.so').answer() == ctypes.CDLL('../build/lib/libtest.so').answer()
"""


@pytest.fixture
def compiled(site):
    site.write("../setup.py", SETUP)
    site.write("../answer.c", "int answer(void) { return 42; }\n")
    site.add(test_1=USES_LIBRARIES)
    site.env["TORCHGATE_CACHE"] = str(site.folder / "kept")
    return site


def patch(site, path, old, new):
    text = f"Why.\n--- a/{path}\n+++ b/{path}\n@@ -1 +1 @@\n-{old}\n+{new}\n"
    (site.folder / "fix.patch").write_text(text)
    return f"skip_patches = [{{'name': 'fix.patch', 'checksum': '{hashlib.sha256(text.encode()).hexdigest()}'}}]\n"


def test_a_rejected_build_is_installed_without_compiling_or_testing_again(compiled):
    compiled.add(name="test_b", test_2="count('b'); self.fail()")
    more = "test_retries = 0\ntoolchainopts = {'rpath': True}\n"
    assert "run the same eb command again" in " ".join(
        failed(compiled.install(f"{more}max_failed_tests = 0", "--rpath")).split()
    )
    assert compiled.calls() == ["a", "b", "compile"]
    elsewhere = [f"--buildpath={compiled.folder}/job2", "--parallel=1", "--rpath"]
    assert "nothing to compile" in passed(compiled.install(f"{more}max_failed_tests = 1", *elsewhere))
    assert (compiled.calls(), compiled.outcomes()) == ([], {"T.test_1": "passed", "T.test_2": "failed"})
    (library,) = compiled.installed.glob("lib/*/site-packages/torch/libanswer.so")
    assert f"{compiled.installed}/lib" in subprocess.check_output(["readelf", "-d", library], text=True)


def test_a_lost_job_goes_on_and_patches_to_tests_compile_nothing(compiled):
    compiled.write("limits.py", "LIMIT = 0\n")
    compiled.write("../torch/testing/_internal/tolerance.py", "LIMIT = 0\n")
    wait = "count('b'); time.sleep(999 * first_time('wait')); ctypes.CDLL('../build/lib/libtest.so')"
    check = "from torch.testing._internal import tolerance; assert limits.LIMIT + tolerance.LIMIT"
    compiled.add("import limits", "test_b", test_2=wait, test_3=check)
    more = "max_failed_tests = 0\n"
    run = subprocess.Popen(compiled.command(compiled.easyconfig(more), INCLUDE), env=compiled.env, cwd=compiled.folder)
    journals = compiled.folder / "kept"
    wait_for(lambda: any(b'"Finished"' in each.read_bytes() for each in journals.glob("*/*/*.jsonl")), 300)
    wait_for((compiled.state / "test_b.wait").exists)
    run.send_signal(signal.SIGKILL)
    run.wait()
    assert compiled.calls() == ["a", "b", "compile"]

    passed(compiled.install(more + patch(compiled, "test/limits.py", "LIMIT = 0", "LIMIT = 1"), "--ignore-locks"))
    assert compiled.calls() == ["a", "b"]
    more += patch(compiled, "torch/testing/_internal/tolerance.py", "LIMIT = 0", "LIMIT = 2")
    passed(compiled.install(more, "--rebuild", "--ignore-locks"))
    assert compiled.calls() == ["a", "b"]
    assert next(compiled.installed.glob("lib/**/tolerance.py")).read_text() == "LIMIT = 2\n"
    (compiled.root / "torch/testing/_internal/tolerance.py").unlink()
    assert "cannot import name 'tolerance'" in failed(compiled.install("max_failed_tests = 0", "-f", "--ignore-locks"))


def test_a_damaged_entry_or_another_build_is_compiled(compiled):
    def compiles(more="", **env):
        output = passed(compiled.install(more, "--stop=build", "--rebuild", **env))
        return compiled.calls() == ["compile"], output

    assert compiles()[0]
    (wheel,) = compiled.folder.glob("kept/*/build/*.whl")
    wheel.write_bytes(wheel.read_bytes()[:-1] + b"!")
    again, output = compiles()
    assert again and "is damaged" in " ".join(output.split())
    assert not compiles()[0]
    assert compiles(_GLIBCXX_USE_CXX11_ABI="0")[0]
    assert compiles("custom_opts = ['USE_TOY=1']")[0]
    assert compiles(patch(compiled, "answer.c", "int answer(void) { return 42; }", "int answer(void) { return 1; }"))[0]


def test_a_release_without_setup_py_is_built_once_as_a_wheel(site):
    for name in ("setup.py", "tools/setup_helpers/cmake.py"):
        (site.root / name).unlink()
    project = '[project]\nname = "torch"\nversion = "2.14.0"\n[tool.scikit-build]\nwheel.packages = ["torch"]\n'
    site.write(
        "../pyproject.toml", f'[build-system]\nrequires = []\nbuild-backend = "scikit_build_core.build"\n{project}'
    )
    record = 'file(APPEND $ENV{STATE}/calls "$ENV{USE_TOY}$ENV{MAX_JOBS} ")'
    site.write("../CMakeLists.txt", f"cmake_minimum_required(VERSION 3.15)\nproject(torch NONE)\n{record}\n")
    site.write("../version.txt", "2.14.0")
    init = site.root / "torch/__init__.py"
    init.write_text(init.read_text().replace("2.6.0", "2.14.0"))
    more = "version = '2.14.0'\nbuildcmd = '%(python)s setup.py build'\ncustom_opts = ['USE_TOY=7']\n"
    assert "accepted: 0 failed tests (out of 1)" in passed(site.install(more, "--parallel=1"))
    assert site.calls() == ["71"]


def test_results_that_cannot_be_resumed_are_put_aside(compiled):
    passed(compiled.install())
    (journal,) = compiled.folder.glob("kept/*/*/journal.jsonl")
    kept = journal.read_bytes()
    assert "test command cannot be resumed" in passed(compiled.install("runtest = 'true'", "--rebuild"))
    assert kept in [path.read_bytes() for path in compiled.folder.glob("kept/*/*-2*/journal.jsonl")]
    assert list(compiled.folder.glob("kept/*/*-2*/logs/test_a.log"))
    journal.write_bytes(b"\0" * 50 + kept)
    assert "is damaged" in passed(compiled.install("", "--rebuild"))


def test_by_default_the_build_is_kept_until_it_is_installed(compiled):
    del compiled.env["TORCHGATE_CACHE"]
    default = compiled.folder / "prefix/software/.torchgate"
    compiled.add(name="test_b", test_2="count('b'); self.fail()")
    failed(compiled.install("test_retries = max_failed_tests = 0\ncustom_opts = ['USE_TOY=1']"))
    output = failed(compiled.install("test_retries = max_failed_tests = 0"))
    assert re.search(rf"kept in {default}/PyTorch-2.6.0-\w+ \([0-9.]+ MB\), until it is installed", output)
    assert compiled.calls() == ["a", "a", "b", "b", "compile", "compile"] and not list(
        compiled.folder.glob("tmp/**/*.whl")
    )
    listed = torchgate(
        "prune", "--days=0", "--dry-run", env=compiled.env | {"EASYBUILD_PREFIX": str(default.parents[1])}
    )
    assert "2 of 2 would be removed" in listed.stdout
    report = compiled.folder / "report.md"
    assert "nothing to compile" in passed(compiled.install("test_retries = 0", f"--dump-test-report={report}"))
    assert compiled.calls() == [] and not default.exists() and ".torchgate" not in report.read_text()


def test_a_cache_that_is_off_or_cannot_be_written_keeps_nothing(compiled):
    compiled.add(name="test_b", test_2="self.fail()")
    more = "test_retries = max_failed_tests = 0"
    assert "The build is not kept" in " ".join(failed(compiled.install(more, TORCHGATE_CACHE="False")).split())
    assert not (default := compiled.folder / "prefix/software/.torchgate").exists()
    default.mkdir(0o555)
    compiled.prefix = UNPRIVILEGED
    output = passed(compiled.install("", TORCHGATE_CACHE=""))
    assert "the build cannot be kept" in output and compiled.outcomes()["T.test_2"] == "failed"


def test_the_key_has_what_changes_the_build_and_nothing_of_a_ci_system(compiled):
    def compiles(*options, **env):
        passed(compiled.install("", "--stop=build", "--rebuild", *options, **env))
        return compiled.calls() == ["compile"]

    compiled.write("../CMakeLists.txt", 'option(BUILD_TOY "" ON)')
    log = compiled.write("../../blas/easybuild/easybuild-OpenBLAS-1-20260101.120000.log", "")
    compiled.write("../../external/blas/1.lua", f'setenv("EBROOTOPENBLAS", "{log.resolve().parents[1]}")')
    assert compiles(BUILD_NUMBER="1", BUILD_SOURCEVERSION="abc", MAKEFLAGS="-j2")
    assert not compiles(BUILD_NUMBER="2", BUILD_SOURCEVERSION="def", MAKEFLAGS="-j4")
    log.rename(log.with_name("easybuild-OpenBLAS-1-20260202.120000.log"))
    assert compiles()
    assert compiles(BUILD_TOY="0")
    assert compiles("--rpath", "--rpath-override-dirs=/opt/old") and compiles(
        "--rpath", "--rpath-override-dirs=/opt/new"
    )


def test_what_a_hook_a_script_or_the_trees_own_variables_change_is_compiled(compiled):
    def compiles(*options, **env):
        passed(compiled.install(f"prebuildopts = '. {script} && '", "--stop=build", "--rebuild", *options, **env))
        return compiled.calls() == ["compile"]

    script = compiled.write("../../site.sh", "export USE_TOY=0").resolve()
    hooks = compiled.write(
        "../../hooks.py", "def pre_build_hook(self): open(self.start_dir + '/answer.c', 'a').write(' ')"
    )
    compiled.write("../CMakeLists.txt", "set(HINT $ENV{OpenBLAS_HOME})")
    assert compiles(f"--hooks={hooks}", TORCH_EXTENSIONS_DIR="/job1") and compiles(TORCH_EXTENSIONS_DIR="/job1")
    assert not compiles(TORCH_EXTENSIONS_DIR="/job2")
    script.write_text("export USE_TOY=1")
    assert compiles() and compiles(OpenBLAS_HOME="/opt")
