import json
import re
import shutil
import signal
import subprocess
import sys

import pytest

from tests.support import clock
from tests.support.eb import CLASS, INCLUDE, PATCH, STOCK, failed, passed, skip_patch
from tests.support.harness import ROOT, torchgate, wait_for


@pytest.mark.parametrize("route", ["include", "option", "line"])
def test_each_route_loads_the_plugin_and_honours_its_parameters(site, route):
    site.add(name="test_b", test_2=clock.HANGS)
    site.prefix = clock.MOVABLE_CLOCK
    site.env["TORCHGATE_JOBS"] = "1"
    line = f"easyblock = '{CLASS}'\n" * (route == "line")
    args = {"include": [INCLUDE], "option": [f"--easyblock={CLASS}"], "line": []}[route]
    output = passed(site.eb(site.easyconfig(f"{line}test_timeout = '5m'\ntest_retries = 0\n"), *args))
    assert "PyTorch is tested by torchgate" in output
    assert "torchgate: accepted: 1 failed tests (out of 2)" in output
    assert site.outcomes() == {"T.test_1": "passed", "T.test_2": "timeout"}
    assert (site.installed / "easybuild/torchgate/logs.tar.gz").exists()

    reprod = site.folder / "reprod"
    (site.installed / "easybuild/reprod").rename(reprod)
    (site.folder / "pytorch.tar.gz").rename(reprod / "pytorch.tar.gz")
    replay = site.eb(reprod / "PyTorch-2.6.0.eb", f"--include-easyblocks={reprod}/easyblocks/*.py", "--rebuild")
    assert "torchgate: accepted: 1 failed tests (out of 2)" in passed(replay)


def test_a_rejected_build_keeps_its_results_and_the_copy_of_its_log_has_them_too(site):
    site.add(name="test_b", test_2="self.fail('100%s wrong')")
    output = failed(site.install("max_failed_tests = 0\n", f"--failed-install-logs-path={site.folder}/failed"))
    (log,) = site.folder.glob("tmp/*/easybuild-PyTorch*.log")
    assert "1 failed test, more than max_failed_tests = 0" in output
    assert "100%s wrong" in "".join(log.read_text().splitlines()[-500:])
    assert json.loads(next(site.folder.glob("prefix/software/.torchgate/*/*/results.json")).read_text())["failed"] == 1
    assert not (site.folder / "prefix/modules/all/PyTorch/2.6.0.lua").exists()

    shutil.rmtree(site.folder / "tmp")
    shutil.rmtree(site.folder / "prefix")
    (copy,) = site.folder.glob("failed/PyTorch-2.6.0/*/*.log")
    assert list(site.folder.glob("failed/PyTorch-2.6.0/*.torchgate/logs/test_b.log"))
    results = json.loads(torchgate("report", copy, "--format=json").stdout)
    assert {test["id"] for suite in results["suites"] for test in suite["tests"]} == {"T.test_1", "T.test_2"}


def test_a_budget_is_named_in_the_verdict_and_its_failures_reject(site):
    site.add(name="test_b", test_2="self.fail()")
    output = failed(site.install("max_failed_tests = 0\ntest_budget = '5m'\n"))
    assert "1 failed test, more than max_failed_tests = 0" in output and "a sample of" in output


def test_stock_parameters_and_amended_strings_work(site):
    site.add(name="test_b", test_2="self.fail()")
    site.add("1 / 0", "test_broken")
    site.add("1 / 0", "test_left")
    site.add("1 / 0", "test_left_too")
    more = "excluded_tests = {'': ['test_left '], 'cuda': ['test_b'], 'POWER': []}\ncustom_opts = ['USE_TOY=7']\n"
    more += "max_failed_tests = 0\nallow_extra_failures = False\n"
    amended = ["max_failed_tests=1", "allow_missing_failures=True", "test_timeout=5M"]
    output = passed(site.install(more, *(f"--try-amend={each}" for each in amended)))
    assert [suite["status"] for suite in site.results()["suites"]] == ["excluded"] * 2 + ["ran", "ran", "broken"]
    assert "test_left is a prefix, and also excludes test_left_too" in output
    assert (site.state / "built").read_text() == "7"


@pytest.mark.parametrize(
    "more, says",
    [
        ("max_failed_tests = 'many'", "max_failed_tests: 'many' is not a whole number"),
        ("suite_timeout = '4 days'", "suite_timeout: '4 days' is not a time"),
        ("test_budget = 'a while'", "test_budget: 'a while' is not a time"),
        ("test_profile = 'fast'", "unknown profile 'fast'"),
        ("allow_extra_failures = 'perhaps'", "allow_extra_failures"),
        ("excluded_tests = {'cdua': ['test_a']}", "nearest valid one is 'cuda'"),
        ("excluded_tests = {'': ['test_typo']}", "unknown suite 'test_typo'"),
        ("test_rules = [{'suite': 'x', 'action': 'skip', 'reasn': 'y'}]", "test_rules, entry 1: unknown key 'reasn'"),
        ("skip_patches = [{'name': 'x.patch', 'when': {'gpu_arch': 'sm_80'}}]", "unknown condition 'gpu_arch'"),
        ("runtest = False", "use --skip-test-step"),
    ],
)
def test_a_mistake_shows_before_the_build(site, more, says):
    assert says in failed(site.install(more))
    assert not site.built


def test_an_easybuild_that_is_too_old_is_refused_before_the_build(site):
    hooks = site.folder / "hooks.py"
    hooks.write_text("from easybuild import easyblocks\ndef start_hook(): easyblocks.VERSION = '5.2.1'")
    assert "EasyBuild 5.2.1 is too old; upgrade to 5.3" in failed(site.install("", f"--hooks={hooks}"))
    assert not site.built


def test_a_mistake_in_a_site_file_shows_before_the_build(site):
    rules = site.rules('[[rule]]\nsuite = "x"\naction = "skip"\nreason = "y"\nwhen = { acelerator = "cuda" }')
    output = failed(site.install(TORCHGATE_RULES=str(rules)))
    assert f"{rules}, rule 1: unknown condition 'acelerator'; the nearest valid one is 'accelerator'" in output
    assert not site.built


def test_under_the_easyblock_option_a_misspelt_parameter_and_other_software_are_refused(site):
    assert "'test_timeout'" in failed(site.eb(site.easyconfig("test_timout = 5"), f"--easyblock={CLASS}"))
    other = site.write(
        "../../toy-1.eb",
        "easyblock = 'ConfigureMake'\nname = 'toy'\nversion = '1'\nhomepage = description = '-'\ntoolchain = SYSTEM\n",
    )
    assert "toy-1.eb is not written for the PyTorch easyblock" in failed(site.eb(other, f"--easyblock={CLASS}"))


def test_eb_options_that_leave_steps_out_work(site):
    """They need neither a test command, nor names of suites that are right."""
    more = "runtest = False\nexcluded_tests = {'': ['test_typo']}"
    for option in ("--fetch", "--stop=patch", "--skip-test-step", "--skip", "--module-only", "--sanity-check-only"):
        assert "tested by torchgate" in passed(site.install(more, option, "--rebuild"))


@pytest.mark.parametrize("trouble", ["failure", "broken run_test.py", "failing command"])
def test_ignore_test_failure_covers_whatever_goes_wrong(site, trouble):
    site.add(test_1="self.fail()")
    if trouble == "broken run_test.py":
        site.write("handlers.py", "1 / 0")
    more = "max_failed_tests = 0\n" + "pretestopts = 'false && '" * (trouble == "failing command")
    assert "Test failure ignored" in passed(site.install(more, "--ignore-test-failure"))


def test_a_signal_ends_eb_even_under_ignore_test_failure(site):
    site.add(test_1="first_time('hangs')\ntime.sleep(999)")
    eb = subprocess.Popen(site.command(site.easyconfig(), INCLUDE, "--ignore-test-failure"), env=site.env)
    wait_for((site.state / "test_a.hangs").exists, 200)
    eb.send_signal(signal.SIGTERM)
    assert eb.wait(60) != 0
    assert not site.survivors()
    assert not list(site.folder.glob("prefix/software/.locks/*"))


@pytest.mark.parametrize(
    "command, says",
    [
        ("cd test && GREETING='PyTorch says hello' %(python)s test_a.py", "torchgate: accepted"),
        ("%(python)s test/run_test.py && exit 3", "ended with exit code 3"),
        (clock.SHELL_HANGS, f"still running at the suite's time limit of {clock.LIMIT} s"),
    ],
)
def test_another_runtest_runs_as_written_under_the_suite_timeout(site, command, says):
    site.prefix = clock.MOVABLE_CLOCK
    done = site.install(f"runtest = {command!r}\nsuite_timeout = {clock.LIMIT}\n")
    assert says in done.stdout
    assert (done.returncode == 0) == ("accepted" in says)


@pytest.mark.parametrize("limit, after", [(2, ""), (1, ""), (2, "; exit 139"), (2, " && echo more")])
def test_another_runtest_is_counted_from_its_output(site, limit, after):
    site.add(test_1="pass", test_2="self.fail()", test_3="1 / 0")
    done = site.install(f"runtest = '%(python)s test/test_a.py{after}'\nmax_failed_tests = {limit}\n")
    assert "at least 1 test failure, 1 test error (out of 3)" in done.stdout
    assert (done.returncode == 0) == (limit == 2 and not after)


def test_a_wheel_is_installed_and_tested_with_the_sources_tests(site):
    build = [sys.executable, "-m", "pip", "wheel", "-q", "--no-build-isolation", "-w", site.folder, site.root]
    subprocess.run(build, env=site.env, check=True)
    site.write("../setup.py", "raise SystemExit('must not be built')")
    site.add(name="test_b", test_2="Path(torch.__file__).with_name('litter').touch()")
    passed(site.install("dependencies = []\nsources = ['torch-2.6.0-py3-none-any.whl', 'pytorch.tar.gz']"))
    assert site.outcomes() == {"T.test_1": "passed", "T.test_2": "passed"}
    (torch,) = site.installed.glob("lib/python*/site-packages/torch")
    assert (torch / "__init__.py").exists() and not (torch / "litter").exists()
    assert site.installed.stat().st_mode & 0o055 == 0o055


def test_a_catalogue_rule_a_patch_and_a_site_file_each_take_effect(site):
    site.add("1 / 0", "test_ci_sanity_check_fail")
    site.add(name="test_c", test_3="self.fail()")
    site.write("../../config/torchgate/site.toml", '[[setting]]\nwhen = { pytorch = "2.6" }\nmax_failed_tests = 1')
    patches = [skip_patch(site, when={"pytorch": ">=2.5"}), {"name": "absent.patch", "when": {"accelerator": "cuda"}}]
    passed(site.install(f"skip_patches = {patches}\nmax_failed_tests = 0"))
    assert site.outcomes() == {"T.test_1": "passed", "B.test_b": "skipped", "T.test_3": "failed"}
    assert "(catalogue: " in site.results()["suites"][0]["reason"]
    assert (site.installed / "easybuild/skip.patch").exists()


@pytest.mark.parametrize("name", ["skip.patch", "same.patch"])
def test_a_patch_that_the_easyconfig_applies_is_not_applied_twice(site, name):
    patch, _ = skip_patch(site), skip_patch(site, name)
    passed(site.install(f"skip_patches = {[patch]}\npatches = ['{name}']", "--stop=patch"))
    (patched,) = site.folder.glob("prefix/build/**/test/test_b.py")
    assert patched.read_text().count("patched") == 1


def test_a_bad_skip_patch_stops_the_run_before_the_build(site):
    wrong_sum = {**skip_patch(site), "checksum": "0" * 64}
    assert "Checksum verification" in failed(site.install(f"skip_patches = {[wrong_sum]}"))
    misfit = skip_patch(site, "misfit.patch", text=PATCH.replace("test_b.py", "test_gone.py"))
    assert "misfit.patch" in failed(site.install(f"skip_patches = {[misfit]}"))
    assert not site.built


def dry_run(site, easyconfigs, *args):
    options = ["--ignore-osdeps", "--cuda-compute-capabilities=8.0", "--accept-eula-for=.*"]
    return passed(site.eb(*easyconfigs, INCLUDE, "-x", *options, *args))


def test_all_stock_source_easyconfigs_reach_their_test_command_in_a_dry_run(site):
    easyconfigs = [path for path in sorted(STOCK.glob("*.eb")) if "whl" not in path.name]
    commands = [line for line in dry_run(site, easyconfigs).splitlines() if "torchgate runs and judges" in line]
    assert len(commands) == len(easyconfigs) >= 20
    assert [line for line in commands if "run_test.py " not in line or "%(" in line] == []


def test_our_easyconfigs_pass_check_contrib_and_a_dry_run(site):
    easyconfigs = sorted(ROOT.glob("easyconfigs/PyTorch-*.eb"))
    assert "All SHA256 checksums checks PASSed" in passed(site.eb("--check-contrib", *easyconfigs))
    output = dry_run(site, easyconfigs, "--amdgcn-capabilities=gfx90a,gfx942")
    assert output.count("torchgate runs and judges") == len(easyconfigs)


def test_dry_runs_give_the_build_commands_for_cuda_rocm_and_scikit_build(site):
    (cuda,), (rocm,) = STOCK.glob("*2.7.1*CUDA*.eb"), ROOT.glob("easyconfigs/*ROCm*.eb")
    site.env["ROCM_PATH"] = "/opt/rocm"
    output = dry_run(site, [cuda])
    assert "USE_CUDA=1" in output and "TORCH_CUDA_ARCH_LIST=" in output and "build_amd.py" not in output

    output = dry_run(site, [rocm], "--amdgcn-capabilities=gfx90a,gfx942")
    assert "export PYTORCH_ROCM_ARCH='gfx90a;gfx942'" in output and "export ROCM_PATH='/opt/rocm'" in output
    hipify, build = output.index("tools/amd_build/build_amd.py"), re.search(r".*setup\.py build", output)
    assert hipify < build.start() and "USE_ROCM=1" in build[0] and "USE_ROCM=0" not in build[0]

    later = site.folder / "PyTorch-2.14.0.eb"
    later.write_text(f"{cuda.read_text()}\nversion = '2.14.0'\npatches = checksums = []\n")
    output = dry_run(site, [later])
    assert re.search(r"USE_CUDA=1 .* -m pip wheel .*--no-build-isolation", output) and "setup.py build" not in output


@pytest.mark.parametrize(
    "modules, args, says",
    [
        (["rocm/6"], [], "a ROCm build needs its GPUs"),
        (["rocm/6", "cuda/12"], ["--amdgcn-capabilities=gfx90a"], "both CUDA and ROCm"),
    ],
)
def test_a_mistake_in_a_rocm_build_shows_before_it(site, modules, args, says):
    site.write("../../external/rocm/6.lua", 'setenv("ROCM_PATH", "/opt/rocm")')
    site.write("../../external/cuda/12.lua", "")
    more = "".join(f"dependencies += [('{module}', EXTERNAL_MODULE)]\n" for module in modules)
    assert says in " ".join(failed(site.install(more, *args)).split())
    assert not site.built


def test_a_build_without_a_feature_that_a_dependency_promised_is_rejected_untested(site):
    site.write("../../external/cuda/12.lua", "")
    site.add(test_1="count('1')")
    output = failed(site.install("dependencies = [('cuda/12', EXTERNAL_MODULE)]\nskipsteps = ['configure']"))
    assert "torch lacks cuda (asked for by the dependency CUDA)" in " ".join(output.split())
    assert not site.calls()
