"""eb takes the test settings of a stock 2.9.1 easyconfig through its test step, on the nearest release with tests."""

import json
import re
import shutil
import subprocess
import tarfile

import pytest

from tests.support.eb import INCLUDE, STOCK, Site, failed, passed, stock_values, write_other_sources
from tests.support.harness import with_all_plugins

EASYCONFIG = STOCK / "PyTorch-2.9.1-foss-2024a.eb"
SUITES = ["test_complex", "test_type_info", "test_futures", "test_wrong", "test_public_bindings"]
# In place of the toolchain and the build. Of the patches, those stay that change how the tests are started.
INSTEAD = """
toolchain = SYSTEM
builddependencies = osdependencies = checksums = []
patches = {patches}
skipsteps = ['configure', 'build']
testinstall = False
pretestopts = 'export PYTHONPATH=%(start_dir)s/installed && '
testopts = '--include {suites}'
"""
RAW_LIST = {
    "test_iinfo (__main__.TestDTypeInfo)": ["1", "https://example.org/1", ["linux", "rocm"]],
    "test_finfo (__main__.TestDTypeInfo)": ["2", "https://example.org/2", ["mac", "dynamo"]],
    "test_to_real (__main__.TestDTypeInfo)": ["3", "https://example.org/3", ["cuda"]],
    "test_to_list (__main__.TestComplexTensor)": ["4", "https://example.org/4", []],
    "test_eq_cpu_complex64 (__main__.TestComplexTensorCPU)": ["5", "https://example.org/5", ["<fill in", "linux"]],
    "test_dtype_inference_cpu (__main__.TestComplexTensor)": ["6", "https://example.org/6", []],
}
WRONG = """
import torch
from torch.testing._internal.common_utils import TestCase, run_tests
class T(TestCase):
    def test_wrong(self): self.assertEqual(torch.ones(2), torch.zeros(2))
    def test_slow(self): pass
run_tests()
"""


def add_torch(tree, installed):
    """Links to the installed torch, but for the file that a stock patch changes."""
    (tree / "torch").mkdir()
    for path in installed.iterdir():
        if path.name != "testing":
            (tree / "torch" / path.name).symlink_to(path.resolve())
    shutil.copytree(installed / "testing", tree / "torch/testing")
    (tree / "installed").mkdir()
    (tree / "installed/torch").symlink_to("../torch")


def write_sources(release, values, folder):
    test = release.tree / "test"
    add_torch(release.tree, next(release.tree.with_name("env").glob("lib/python*/site-packages/torch")))
    for name in values["excluded_tests"][""]:
        if name != "doctests":
            (test / f"{name.strip()}.py").touch()  # some are new in 2.9
    (test / "test_wrong.py").write_text(WRONG)
    (test / "slow_tests.json").write_text(json.dumps({"test_slow (__main__.T)": 100}))
    with tarfile.open(folder / "pytorch-v2.9.1.tar.gz", "w:gz", compresslevel=1) as archive:
        archive.add(release.tree, "pytorch-v2.9.1")
    write_other_sources(values, folder, RAW_LIST)


def disabled_by_pytorch(release, tree, suite):
    command = [release.python, f"{suite}.py", "-v", "--import-disabled-tests"]
    env = {**release.env, "PYTHONPATH": str(tree / "installed")}
    said = subprocess.run(command, cwd=tree / "test", env=env, capture_output=True, text=True).stderr
    return set(re.findall(r"\(__main__\.(\S+)\)(?:(?!__main__).)*skipped .Test is disabled", said, re.DOTALL))


@pytest.mark.skipif(not EASYCONFIG.exists(), reason="this release of EasyBuild has no such easyconfig")
def test_eb_takes_the_test_settings_of_stock_2_9_1_through_a_real_test_step(copy, tmp_path_factory):
    release, values, site = copy("2.8.0"), stock_values(EASYCONFIG), Site(tmp_path_factory.mktemp("site"))
    write_sources(release, values, site.folder)
    patches = [name for name in values["patches"] if "b/test/run_test.py" in (STOCK / name).read_text()]
    more = INSTEAD.format(patches=patches, suites=" ".join(SUITES)) + site.python_module(release.python)
    (path := site.folder / EASYCONFIG.name).write_text(EASYCONFIG.read_text() + more)
    site.env = with_all_plugins(site.env)
    output = passed(site.eb(path, INCLUDE, "--stop=test", "--disable-cleanup-builddir"))

    (tree,) = site.folder.glob("prefix/build/PyTorch/*/*/pytorch-v2.9.1")
    results = json.loads((tree.parent / "easybuild/torchgate/results.json").read_text())
    statuses = {suite["name"]: suite["status"] for suite in results["suites"]}
    assert [statuses[name] for name in SUITES] == ["ran"] * 4 + ["excluded"]
    assert (results["verdict"], results["failed"]) == ("accepted", 1) and results["total"] > 30

    tests = {test["id"]: test for suite in results["suites"] for test in suite["tests"]}
    assert [tests[f"TestDTypeInfo.test_{name}"]["outcome"] for name in ("iinfo", "finfo")] == ["skipped", "passed"]
    ours = {name for name, test in tests.items() if "Disabled by PyTorch" in test.get("message", "")}
    assert ours == {name for suite in SUITES[:2] for name in disabled_by_pytorch(release, tree, suite)}
    assert "test is slow" in tests["T.test_slow"]["message"]
    assert "wrong is wrong: 1 test; at worst off by 1," in output  # though --full-trace buries the figures

    path.write_text(path.read_text() + "\ncustom_opts = ['USE_MPI=1', 'USE_OPENMP=1']\n")
    output = " ".join(failed(site.eb(path, INCLUDE, "--stop=test", "--rebuild")).split())
    assert "rejected: torch lacks mpi (asked for by USE_MPI=1)." in output
