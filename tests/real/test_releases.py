"""torchgate against run_test.py and plain unittest, on each release that can be had."""

import json
import subprocess
from collections import Counter

import pytest
from torchgate.config.host import Facts
from torchgate.config.rules import patches
from torchgate.kinds.pytorch import QUICK
from torchgate.tools.upgrade import fit

from benchmarks.peers import MIXED, differences
from tests.support.eb import passed
from tests.support.harness import ROOT

VERSIONS = ["1.12.1", "1.13.1", "2.1.2", "2.6.0", "2.7.1", "2.8.0"]


@pytest.mark.parametrize("version", VERSIONS)
def test_the_suite_list_is_run_tests(release, version):
    plan = json.loads(subprocess.check_output(release(version).command("plan", "--json")))
    ours = {suite["name"] for suite in plan["suites"] if "run_test.py leaves it out" not in suite["reason"]}
    assert ours == {*release(version).selected_by_run_test(), "torchgate/kernels"}
    assert len(ours) > 200


@pytest.mark.parametrize("version", VERSIONS)
def test_a_few_suites_have_run_tests_outcomes(release, version):
    suites = ["test_complex", "test_type_info", "test_futures"]
    ours = release(version).torchgate(suites)
    assert {suite for suite, _ in ours.outcomes} == set(suites)
    assert differences(ours, release(version).run_test(suites)) == {}


def test_the_mixed_set_has_run_tests_outcomes(release):
    ours = release("2.6.0").torchgate(MIXED)
    assert ours.results["total"] == 4309
    assert differences(ours, release("2.6.0").run_test(MIXED)) == {}


def test_the_quick_profile_of_the_2_8_tree_is_forked_on_2_9_and_has_run_tests_outcomes(release):
    ours, theirs = release("2.9.1").torchgate(QUICK), release("2.9.1").run_test(QUICK)
    assert not [note for note in ours.results["notes"] if "fork server" in note or "new interpreter" in note]
    assert theirs.outcomes.items() <= ours.outcomes.items()
    # Without a pytest.ini, run_test.py does not find its place again after a failure, and ends the suite.
    for suite in {suite for suite, _ in differences(ours, theirs)}:
        theirs.outcomes.update(release("2.9.1").script(suite, "--use-pytest", "-p", "no:xdist").outcomes)
    assert differences(ours, theirs) == {}


@pytest.mark.parametrize("suite, total", [("test_fx", 1019), ("test_package", 132), ("test_public_bindings", 2)])
def test_suites_of_1_13_are_counted_as_plain_unittest_counts_them(release, suite, total):
    ours = release("1.13.1").torchgate([suite], "--retries", "0")
    assert ours.results["total"] == total
    assert differences(ours, release("1.13.1").script(suite)) == {}


@pytest.mark.parametrize("limit, verdict", [("72", "accepted"), ("71", "rejected")])
def test_three_rows_of_a_public_run_of_1_12_0(release, limit, verdict):
    rows = {
        "test_package": (131, 46, 23),
        "test_sort_and_select": (91, 1, 13),
        "test_tensor_creation_ops": (546, 25, 60),
    }
    results = release("1.12.0").torchgate(rows, "--max-failed-tests", limit).results
    tallies = {suite["name"]: Counter(test["outcome"] for test in suite["tests"]) for suite in results["suites"]}
    assert {name: (sum(tally.values()), tally["error"], tally["skipped"]) for name, tally in tallies.items()} == rows
    assert (results["failed"], results["verdict"]) == (72, verdict)


@pytest.mark.parametrize(
    "suite, variant",
    [
        ("distributed/algorithms/quantization/test_quantization", "gloo"),
        ("distributed/test_c10d_spawn_gloo", None),
        ("distributed/test_store", None),
        ("test_cpp_extensions_aot_ninja", None),
    ],
)
def test_suites_with_special_handlers_run_test_by_test(release, suite, variant):
    results = release("2.6.0").torchgate([suite]).results
    (entry,) = (each for each in results["suites"] if each["variant"] == variant)
    assert sum(test["outcome"] == "passed" for test in entry["tests"]) > 1
    assert "broken" not in [each["status"] for each in results["suites"]]


@pytest.mark.parametrize("version", ["1.12.0", *VERSIONS])
def test_catalogue_rules_name_what_exists(release, version):
    catalogue = sorted(ROOT.glob("easyblocks/torchgate/config/rules/catalogue/*.toml"))
    done = subprocess.run(release(version).command("check", *catalogue), capture_output=True, text=True)
    assert done.stdout.splitlines() == [f"0 findings in {len(catalogue)} files"]


def patched(release, patch):
    (path,) = ROOT.glob(f"patches/*{patch}*")
    subprocess.run(["patch", "-p1", "--fuzz=0", "-i", path], cwd=release.tree, check=True)
    return release


def test_each_patch_applies_to_the_trees_in_its_range(release):
    for patch in patches.shipped():
        covered = [each for each in VERSIONS if patch.when.unknowns(Facts(pytorch=each)) is not None]
        assert covered
        assert all(fit.of_file(patches.SHIPPED / patch.name, release(each).tree) == fit.APPLIES for each in covered)


@pytest.mark.parametrize("version", ["2.6.0", "2.7.1"])
def test_the_tensorboard_patch_mends_a_broken_suite(release, copy, version):
    sides = release(version), patched(copy(version), "tensorboard")
    assert [side.torchgate(["test_tensorboard"]).results["suites"][0]["status"] for side in sides] == ["broken", "ran"]


def test_the_numpy_patch_mends_its_tests(release, copy):
    sides = release("2.6.0"), patched(copy("2.6.0"), "numpy")
    ran = [side.torchgate(["test_linalg"], "--test", "*.test_norm_matrix_degenerate_shapes*") for side in sides]
    assert [set(each.outcomes.values()) for each in ran] == [{"failed"}, {"passed"}]


A100_CHECK = """
import sys, unittest, torch
import torch.testing._internal.common_cuda, torch.testing._internal.common_distributed
torch.cuda.is_available, torch.cuda.device_count = lambda: True, lambda: 4
torch.cuda.get_device_capability = lambda *_: (int(sys.argv[1]), 0)
import test_sharded_tensor as suite
print(getattr(suite.TestShardedTensorFromLocalShards.test_init_from_local_shards, "__unittest_skip_why__", ""))
"""


@pytest.mark.parametrize("major, skips", [("8", True), ("7", False)])
def test_the_a100_patch_skips_on_a_stand_in_for_that_gpu_only(release, copy, major, skips):
    folder = patched(copy("1.12.1"), "A100").tree / "test/distributed/_shard/sharded_tensor"
    said = subprocess.check_output([release("1.12.1").python, "-c", A100_CHECK, major], cwd=folder, text=True)
    assert ("A100" in said) == skips


def test_eb_hipifies_the_real_tree_before_a_rocm_build(release, site):
    subprocess.run(["tar", "cf", site.folder / "real.tar", "-C", release("2.6.0").tree.parent, "tree"], check=True)
    site.write("../../external/rocm/6.lua", 'setenv("ROCM_PATH", "/opt/rocm")')
    more = "sources = ['real.tar']\ndependencies += [('rocm/6', EXTERNAL_MODULE)]"
    passed(site.install(more, "--amdgcn-capabilities=gfx90a", "--stop=configure"))
    (tree,) = site.folder.glob("prefix/build/PyTorch/*/*/tree")
    assert "hipGetDeviceCount" in (tree / "c10/hip/HIPFunctions.cpp").read_text()
    assert len(list(tree.glob("aten/src/ATen/native/hip/*.hip"))) > 200
