"""The real run_test.py of 2.6.0: its selection, the starts that are intercepted, and eb on top of them."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

from torchgate.config.host import Facts
from torchgate.config.rules import files
from torchgate.tools import imports, readiness

from tests.support.eb import INCLUDE, STOCK, contents, passed
from tests.support.harness import ROOT, clean_environment, torchgate, with_all_plugins

BY_BACKEND = "distributed/algorithms/quantization/test_quantization"
EASYCONFIG = """
sources = ['{archive}']
dependencies += [('cuda/12', EXTERNAL_MODULE)]
runtest = 'cd test && %(python)s run_test.py --continue-through-error --verbose %(excluded_tests)s'
testopts = '--include test_complex test_type_info test_futures torchgate/kernels'
excluded_tests = {{'': ['test_futures']}}
expect_features = ['cudnn', 'nccl', 'magma', 'lapack', 'sm_80']
shipped_skip_patches = True
skipsteps = ['configure', 'build']
testinstall = False
"""


def test_the_suite_list_is_run_tests(release):
    plan = json.loads(subprocess.check_output(release("2.6.0").command("plan", "--json")))
    ours = {suite["name"] for suite in plan["suites"] if "run_test.py leaves it out" not in suite["reason"]}
    assert ours == {*release("2.6.0").selected_by_run_test(), "torchgate/kernels"}
    assert len(ours) > 600


def test_a_plain_suite_and_a_handlers_starts_are_intercepted(release):
    results = release("2.6.0").torchgate(["test_type_info", BY_BACKEND]).results
    suites = {(suite["name"], suite["variant"]): suite["tests"] for suite in results["suites"]}
    assert {test["outcome"] for test in suites["test_type_info", None]} == {"passed"}
    assert {test["outcome"] for test in suites[BY_BACKEND, "gloo"]} == {"skipped"}
    assert any("world size is 0" in test["message"] for test in suites[BY_BACKEND, "gloo"])
    assert not [note for note in results["notes"] if "new interpreter" in note and "test_type_info" in note]


def test_eb_tests_the_wheel_with_the_source_archive(release, site):
    fetch = [sys.executable, ROOT / "scripts/fetch.py", "archive", Path(os.environ["RELEASES"], "archives")]
    archive = Path(subprocess.check_output(fetch, text=True).strip())
    (site.folder / archive.name).symlink_to(archive)
    site.write("../../external/cuda/12.lua", "")
    site.env = with_all_plugins(site.env)
    more = site.python_module(release("2.6.0").python) + EASYCONFIG.format(archive=archive.name)
    passed(site.eb(site.easyconfig(more), INCLUDE, "--stop=test", "--disable-cleanup-builddir"))
    (path,) = site.folder.glob("prefix/build/PyTorch/*/*/easybuild/torchgate/results.json")
    results = json.loads(path.read_text())
    statuses = {suite["name"]: suite["status"] for suite in results["suites"]}
    assert [statuses[name] for name in ("test_complex", "test_type_info", "test_futures")] == ["ran", "ran", "excluded"]
    events = map(json.loads, contents(path.with_name("journal.jsonl.gz")).splitlines())
    spans = [(each["suite"][0], *each["span"][:2]) for each in events if each["record"] == "ProcessEnded"]
    first_end = min(start + seconds for _, start, seconds in spans)
    assert "torchgate/kernels" in {name for name, start, _ in spans if start < first_end}
    assert (results["verdict"], results["failed"], results["facts"]["toolkit"]) == ("accepted", 0, "12.4")
    assert results["total"] > 6000


def test_the_stock_easyconfig_is_told_all_that_its_tests_lack_before_a_build(release, tmp_path):
    real, stock = release("2.6.0"), STOCK / "PyTorch-2.6.0-foss-2024a.eb"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    options = ["check", stock, "--source", real.tree, "--python", tmp_path / "bare/bin/python"]
    said = torchgate(*options, env=clean_environment(tmp_path)).stdout
    assert {"expecttest", "hypothesis", "numpy", "parameterized", "pytest"} <= set(
        re.findall(r"(\S+) is missing", said)
    )
    tests = readiness.Tests(real.tree / "test", files.catalogue(), Facts(pytorch="2.6.0"), [])
    packages = readiness.ask(real.python, {}, []).packages
    assert tests.missing(real.python, {}, packages).keys() <= {imports.DEADLINE_CHECK}
