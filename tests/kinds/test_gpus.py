"""How GPUs are found and shared out, with recorded facts in place of hardware."""

import math

import pytest
from torchgate.config.host import Facts
from torchgate.kinds import distributed, environment
from torchgate.kinds.kind import Project
from torchgate.kinds.registry import KINDS
from torchgate.model.results import Cause
from torchgate.runner.batch import SIGNS
from torchgate.runner.schedule import Machine, Need, choose
from torchgate.worker import gpus
from torchgate.worker.protocol import Command


def need(folder, facts, kind="pytorch", name="test_a", env=None):
    found = {"name": name, "launch": None, "serial": False, "needs_memory": False, "indivisible": False}
    site = Project(Command(cwd=str(folder), env=env or {}), folder, facts)
    return KINDS[kind].suites([{**found, "size": 1, "path": name}], site, {})[0].need


@pytest.mark.parametrize("kind", ["pytorch", "pytest"])
@pytest.mark.parametrize(
    "archs, workers", [("sm_70", 2), ("sm_75 sm_90", 2), ("sm_80", 3), ("sm_100", 3), ("sm_120", 3), ("gfx90a", 1)]
)
def test_as_many_workers_share_a_gpu_as_its_kind_bears(tmp_path, kind, archs, workers):
    facts = Facts(accelerator="rocm" if "gfx" in archs else "cuda", gpus=1, gpu_arch=archs.split())
    grants = [grant for _, grant in choose(Machine(8, 1 << 40, 1), [], [need(tmp_path, facts, kind)] * 8)]
    told = environment.for_gpus(facts, {}, grants[0]).get("NUM_PARALLEL_PROCS", "1")
    assert len(grants) == int(told) == workers


def test_the_leak_check_has_a_gpu_to_itself(tmp_path):
    checking = need(tmp_path, Facts(accelerator="cuda", gpus=1), env={"PYTORCH_TEST_CUDA_MEM_LEAK_CHECK": "1"})
    assert len(list(choose(Machine(8, 1 << 40, 1), [], [checking] * 2))) == 1


def ranks(base, size=None, more=""):
    return (
        f"class T({base}):\n" + f"    @property\n    def world_size(self):\n        return {size}\n" * bool(size) + more
    )


@pytest.mark.parametrize(
    "source, count",
    [
        (ranks("TestCase"), 1),
        (ranks("MultiProcessTestCase"), 4),
        (ranks("MultiProcessTestCase", 2), 2),
        (ranks("MultiProcessTestCase", 2, "    @skip_if_lt_x_gpu(8)\n"), 8),
        (ranks("FSDPTest"), math.inf),
        (ranks("FSDPTest", "min(4, torch.cuda.device_count())") + ranks("FSDPTest", 2), 4),
        (ranks("FSDPTest", 2) + ranks("DTensorTestBase", "torch.cuda.device_count()"), math.inf),
    ],
)
def test_a_distributed_suite_holds_the_gpus_that_its_tests_ask_for(source, count):
    assert distributed.gpus(source) == count


def test_suites_on_other_gpus_run_side_by_side_and_see_them_all():
    facts, pair = Facts(accelerator="cuda", gpus=4), Need(gpu_shares=3, gpus=2)
    told = [environment.for_gpus(facts, {}, grant) for _, grant in choose(Machine(8, 1, 4), [], [pair] * 3)]
    assert told == [{"CUDA_VISIBLE_DEVICES": "0,1,2,3"}, {"CUDA_VISIBLE_DEVICES": "2,3,0,1"}]


@pytest.mark.parametrize(
    "source, lock",
    [
        ('os.environ["MASTER_PORT"] = "29500"', "port 29500"),
        ('env = {"MASTER_PORT": str(29500)}', "port 29500"),
        ('def meet(port="25364"):', "port 25364"),
        ('rendezvous("tcp://127.0.0.1:23456?rank=0")', "port 23456"),
        ("with _dynamo_dist_per_rank_init(rank, 2):", "port 6789"),
        ('os.environ["MASTER_PORT"] = str(find_free_port())', None),
    ],
)
def test_only_suites_that_name_the_same_port_take_turns(source, lock):
    assert distributed.port_lock(source) == lock


def test_suites_that_build_in_the_tree_take_turns(tmp_path):
    (tmp_path / "test_builds.py").write_text('shell([sys.executable, "setup.py", "install"])')
    names = ["cpp_extensions/python_agnostic_extension/test/test_python_agnostic", "test_builds", "test_a"]
    assert [need(tmp_path, Facts(), name=name).lock for name in names] == ["tree", "tree", None]


@pytest.mark.parametrize(
    "variables, archs",
    [
        ({}, ["gfx908", "gfx90a", "gfx942"]),
        ({"ROCR_VISIBLE_DEVICES": "2"}, ["gfx942"]),
        ({"ROCR_VISIBLE_DEVICES": ""}, []),
        ({"ROCR_VISIBLE_DEVICES": "1, 2", "HIP_VISIBLE_DEVICES": "1,2"}, ["gfx942"]),
        ({"CUDA_VISIBLE_DEVICES": "1,-1,0"}, ["gfx90a"]),
        ({"HIP_VISIBLE_DEVICES": "NoDevFiles"}, []),
        ({"ROCR_VISIBLE_DEVICES": "GPU-5d3c"}, ["gfx908"]),
    ],
)
def test_without_torch_only_the_visible_gpus_are_listed(monkeypatch, variables, archs):
    monkeypatch.setitem(gpus.LISTERS, "rocm", ["printf", r"gfx000\ngfx908\ngfx90a\ngfx942\n"])
    monkeypatch.setattr(gpus.os, "environ", {"PATH": gpus.os.environ["PATH"], **variables})
    assert [gpu["arch"] for gpu in gpus.listed_by_vendor("rocm").gpus] == archs


def test_the_libraries_words_for_a_crowded_gpu_are_known():
    crowded = [
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "cuDNN error: CUDNN_STATUS_ALLOC_FAILED",
        "CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
        "cuFFT error: CUFFT_ALLOC_FAILED",
        *("CUDA_ERROR_OUT_OF_MEMORY", "hipErrorOutOfMemory", "miopenStatusAllocFailed", "rocblas_status_memory_error"),
    ]
    others = ["CUBLAS_STATUS_EXECUTION_FAILED", "an illegal memory access", "in test_alloc_failed_twice"]
    assert [text for text in crowded + others if SIGNS[Cause.MEMORY].search(text)] == crowded
