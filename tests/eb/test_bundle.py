"""PyTorch as a component of a Bundle, under the real eb."""

import json

from tests.support.eb import INCLUDE, failed, passed, skip_patch

RUNTEST = "cd test && GREETING='PyTorch says hello' %%(python)s run_test.py"  # the bundle resolves templates too


def bundle(site, **specs):
    site.easyconfig()
    specs = {"sources": ["pytorch.tar.gz"], "start_dir": "pytorch", "runtest": RUNTEST, **specs}
    specs |= {"shipped_skip_patches": False, "sanity_pip_check": False, "test_retries": 0, "max_failed_tests": 0}
    specs["skip_smoke_checks"] = [
        "libraries",
        "versions",
        "linalg",
        "a*",
        "compile",
        "t*",
        "blas",
        "floats",
        "extension",
    ]
    python = site.python_module().splitlines()[0]
    text = f"{python}\ndependencies += [('blas/1', EXTERNAL_MODULE)]\ncomponents = [('PyTorch', '2.6.0', {specs})]\n"
    return site.other("stack", "Bundle", text)


def test_a_component_gets_skip_patches_and_smoke_checks_and_keeps_its_results(site):
    site.add(name="test_c", test_3="assert os.environ['MAX_JOBS'] == '1'")
    site.add(name="test_d", test_4="self.fail()")
    hooks = site.write("../../hooks.py", "def post_ready_hook(self): self.cfg.parallel = 1")
    easyconfig = bundle(site, skip_patches=[skip_patch(site)])
    output = passed(site.eb(easyconfig, INCLUDE, f"--hooks={hooks}", "--ignore-test-failure"))
    assert "Test failure ignored" in output and "ignoring the failed smoke check" in output
    assert "passed  import" in output and "ERROR: " not in output and "FAILED: " not in output

    kept = site.folder / "prefix/software/stack/1/easybuild"
    results = json.loads((kept / "torchgate-PyTorch/results.json").read_text())
    outcomes = {test["id"]: test["outcome"] for suite in results["suites"] for test in suite["tests"]}
    assert outcomes == {"T.test_1": "passed", "B.test_b": "skipped", "T.test_3": "passed", "T.test_4": "failed"}
    assert (kept / "skip.patch").exists()
    assert "from torchgate.eb" in (kept / "reprod/easyblocks/pytorch.py").read_text()


def test_a_failed_smoke_check_fails_the_bundle_whose_log_keeps_the_results(site):
    options = [INCLUDE, f"--failed-install-logs-path={site.folder}/failed"]
    assert "Sanity check failed: smoke check" in failed(site.eb(bundle(site), *options))
    assert list(site.folder.glob("failed/stack-1/*.PyTorch.torchgate/results.json"))
