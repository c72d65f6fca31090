"""How far the fork server gets on real CUDA builds before the driver is started, by a stand-in for its libraries."""

import os
import subprocess

import pytest

from tests.support.harness import ROOT, STANDIN

# As in worker/pytorch/suite.py, with the count that the probe would have found.
IMPORTS = """
import os, sys
sys.path.insert(0, sys.argv[1])
from torchgate.worker import forking
from torchgate.worker.pytorch import driver
import torch, torch._dynamo
with driver.spared(2):
    from torch.testing._internal import common_utils
assert common_utils.TEST_CUDA and not forking.obstacle() and not os.path.exists(os.environ["DRIVER_LOG"])

assert not torch.cuda.is_available()  # the driver is asked again, and this one has no GPU
limits = []
torch.cuda.mem_get_info, torch.cuda.set_per_process_memory_fraction = lambda: (0, 80 << 30), limits.append
limit = driver.memory_limit(common_utils)
limit()
os.environ["NUM_PARALLEL_PROCS"] = "3"
limit()
assert limits == [0.32], limits
"""


@pytest.mark.parametrize("version", ["2.6.0", "2.13.0"])
def test_the_helpers_see_gpus_although_the_driver_is_not_started(release, tmp_path, version):
    for library in ("libcuda.so.1", "libnvidia-ml.so.1"):
        subprocess.run(["cc", "-shared", "-fPIC", "-o", tmp_path / library, STANDIN / "driver.c"], check=True)
    env = {**os.environ, "LD_LIBRARY_PATH": str(tmp_path), "DRIVER_LOG": str(tmp_path / "log"), "SANDCASTLE": "1"}
    subprocess.run([release(version).python, "-c", IMPORTS, ROOT / "easyblocks"], env=env, check=True)
    assert "cuInit" in (tmp_path / "log").read_text()  # so the stand-in would have seen an earlier start
