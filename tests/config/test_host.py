"""Facts about the machine. GPUs and cgroups are stand-ins here."""

import asyncio
import os
import sys

import pytest
from torchgate.config import host
from torchgate.kinds import environment
from torchgate.kinds.registry import KINDS
from torchgate.pipeline import probe
from torchgate.runner.schedule import Grant, Need
from torchgate.runner.workers import Workers
from torchgate.worker.protocol import Command


def lay_out(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


@pytest.fixture
def with_gpu(tree):
    path = tree.write("bin/nvidia-smi", "#!/bin/sh\necho GPU 0: A100")
    path.chmod(0o755)
    tree.add(test_1="pass")
    tree.env["PATH"] = f"{path.parent}:{os.environ['PATH']}"
    return tree


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/job/step",
            "sys/fs/cgroup/job/memory.max": "4096",
            "sys/fs/cgroup/job/step/memory.max": "max",
            "sys/fs/cgroup/job/cpu.max": "100000 100000",
        },
        {
            "proc/self/cgroup": "4:memory:/job\n2:cpu,cpuacct:/job",
            "sys/fs/cgroup/memory/job/memory.limit_in_bytes": "4096",
            "sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_quota_us": "50000",
            "sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_period_us": "100000",
        },
    ],
)
def test_cgroups_limit_cores_and_memory(tmp_path, files):
    lay_out(tmp_path, files)
    assert (host.cores(tmp_path), host.memory(tmp_path)) == (1, 4096)


def test_facts_keep_what_a_build_is_for_apart_from_what_is_here(tree):
    tree.add(test_1="pass")
    keys = ("accelerator", "toolkit", "gpus", "gpu_arch")
    seen = {
        gpu: tree.plan(STANDIN_GPU=gpu, CUDA_VISIBLE_DEVICES="")["facts"] for gpu in ("", "unusable", "cuda", "rocm")
    }
    assert {gpu: [facts[key] for key in keys] for gpu, facts in seen.items()} == {
        "": ["cpu", None, 0, []],
        "unusable": ["cuda", "11.8", 0, []],
        "cuda": ["cuda", "11.8", 1, ["sm_80"]],
        "rocm": ["rocm", "6.2.41134", 1, ["gfx90a"]],
    }
    assert seen[""]["features"] == ["mkl", "lapack", "blas", "fbgemm"]
    assert "pytest" in seen[""]["packages"]


def test_a_visible_gpu_that_torch_cannot_use_rejects_the_run(with_gpu):
    run = with_gpu.run(STANDIN_GPU="unusable")
    assert run.code == 1
    assert "cannot initialise a GPU that is visible here: RuntimeError: CUDA driver" in run.json["reasons"][0]
    assert with_gpu.run(STANDIN_GPU="unusable", CUDA_VISIBLE_DEVICES="").code == 0
    assert with_gpu.run().code == 0


def test_a_hanging_driver_does_not_hang_the_probe(tree, monkeypatch):
    async def ask():
        async with Workers(sys.executable) as workers:
            command = Command(env=tree.env | {"STANDIN_GPU": "hanging"}, cwd=str(tree.root / "test"))
            asked = probe.Probe(workers, KINDS["pytorch"], command, None)
            await asked.build()
            return await asked.devices("cuda")

    monkeypatch.setattr(host, "DRIVER_PATIENCE", 1)
    assert asyncio.run(ask()).error == "the driver did not answer within 1 s"
    assert not tree.survivors()


def test_rocm_devices_are_found_by_their_files(tmp_path):
    lay_out(tmp_path, {"dev/kfd": "", "dev/dri/renderD128": ""})
    assert host.gpu_is_visible("rocm", {}, tmp_path)
    assert not host.gpu_is_visible("rocm", {"ROCR_VISIBLE_DEVICES": ""}, tmp_path)
    assert not host.gpu_is_visible("cuda", {"PATH": ""}, tmp_path)


def test_a_workers_own_gpu_comes_first_among_those_of_the_job():
    shared, whole = Grant(Need(gpu_shares=1), (1,)), Grant(Need(gpu_shares=3), (1,))
    assert environment.for_gpus(host.Facts(accelerator="cuda", gpus=3), {"CUDA_VISIBLE_DEVICES": "4,6,7"}, shared) == {
        "CUDA_VISIBLE_DEVICES": "6,7,4",
        "NUM_PARALLEL_PROCS": "3",
    }
    assert environment.for_gpus(host.Facts(accelerator="rocm", gpus=2), {"ROCR_VISIBLE_DEVICES": "4,6"}, whole) == {
        "HIP_VISIBLE_DEVICES": "1"
    }


def test_on_rocm_the_trees_blocklist_and_environment_apply(tree):
    tree.add(test_1="assert os.environ['PYTORCH_TEST_WITH_ROCM'] == '1' and os.environ['HIP_VISIBLE_DEVICES'] == '0'")
    tree.add(name="test_not_on_rocm", test_1="pass")
    run = tree.run(STANDIN_GPU="rocm")
    assert (run.tally(), run.suite("test_not_on_rocm")["status"]) == ({"passed": 1}, "excluded")
    for args, status in [([], "selected"), (["--assume", "accelerator=ROCm"], "excluded")]:
        assert tree.plan(*args)["suites"][1]["status"] == status
