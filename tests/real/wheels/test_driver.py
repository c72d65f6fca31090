"""Real CUDA builds on a stand-in for a GPU, which can be counted and has memory, and computes nothing."""

import json

import pytest
from torchgate.kinds.pytorch import NO_GPU_VARIANTS

from tests.real.wheels import WAS_FORKED
from tests.support.devices import check_parted_run
from tests.support.harness import clean_environment, torchgate, with_all_plugins

SHARES_A_GPU = """
import psutil
from torch.testing._internal.common_distributed import MultiProcessTestCase
from torch.testing._internal.common_utils import TEST_CUDA

def check():
    assert TEST_CUDA
    assert 0.25 < torch.cuda.get_per_process_memory_fraction() <= 1 / 3
    count(str(os.getpid()))
    starters = Path(os.environ["DRIVER_LOG"]).read_text().split()
    assert str(os.getpid()) in starters
    forkers = [each for each in psutil.Process().parents() if each.cmdline() == psutil.Process().cmdline()]
    assert forkers and not [each for each in forkers if str(each.pid) in starters]

class Ranks(MultiProcessTestCase):
    world_size = 1
    def setUp(self):
        super().setUp()
        self._spawn_processes()
    def test_rank(self):
        assert "--rank-server" in Path("/proc/self/cmdline").read_text()
        check()
"""


def test_workers_and_ranks_are_forked_before_the_driver_starts_and_keep_to_their_share_of_memory(tree, driver):
    tree.add(SHARES_A_GPU, before=WAS_FORKED, test_worker="assert WAS_FORKED\ncheck()")
    run = tree.run("--retries", 1, **driver.env)
    assert run.outcomes() == {"Ranks.test_rank": "passed", "T.test_worker": "passed"}, run.tests()
    assert len(set(tree.calls())) == 2
    assert (run.json["facts"]["gpus"], run.json["facts"]["gpu_arch"]) == (1, ["sm_80"])


def test_tests_for_the_cpu_hold_no_share_of_a_gpu_and_keep_their_outcomes(tree, driver):
    check_parted_run(tree, **driver.env)


CPU, GPU = "TestCommonCPU.test_errors_neg_cpu", "TestCommonCUDA.test_errors_neg_cuda"


@pytest.mark.parametrize("env, tests", [({}, [CPU, GPU]), ({"SANDCASTLE": "1"}, [CPU])], ids=["default", "sandcastle"])
def test_the_operator_tests_have_gpu_variants_unless_sandcastle_is_set(release, driver, tmp_path, env, tests):
    real = release("2.6.0")
    options = ["--source", real.tree, "--python", real.python, "--out", tmp_path / "out", "--suite", "test_ops"]
    usual = with_all_plugins(clean_environment(tmp_path))
    done = torchgate("run", *options, "--test", "TestCommon*.test_errors_neg_*", env=usual | driver.env | env)
    assert done.returncode == 0, done.stdout + done.stderr
    results = json.loads((tmp_path / "out/results.json").read_text())
    (suite,) = results["suites"]
    assert {test["id"]: test["outcome"] for test in suite["tests"]} == dict.fromkeys(tests, "passed")
    assert (NO_GPU_VARIANTS in results["notes"]) == bool(env)
