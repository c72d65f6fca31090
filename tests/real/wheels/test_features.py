"""What the probe says of a wheel, against its configuration and its libraries."""

import json
import mmap
import re
import subprocess
from pathlib import Path

from torchgate.config import host
from torchgate.config.promises import VECTOR_LEVELS
from torchgate.worker.pytorch.facts import ALL_FEATURES

from tests.support.harness import ROOT

PROBE = """
import json, sys
sys.path.insert(0, sys.argv[1])
from torchgate.worker.pytorch import facts
print(json.dumps(facts.build()))
"""
CONFIGURATION = "import torch; print(torch.__path__[0]); print(torch.__config__.show())"
OPTIONS = ("mkl", "mkldnn", "openmp", "nnpack", "cuda", "rocm", "cudnn", "nccl", "mpi")
IN_THE_CONFIGURATION = {
    **{name: f"USE_{name.upper()}=(1|ON)" for name in OPTIONS},
    **dict.fromkeys(["lapack", "blas"], "LAPACK is enabled"),
    **{name: f"-DUSE_{name.upper()}" for name in ("kineto", "fbgemm")},
    "qnnpack": "-DUSE_PYTORCH_QNNPACK",
}
IN_THE_LIBRARIES = {
    "magma": ("libtorch_cuda_linalg.so", b"magma_init"),
    "xnnpack": ("libtorch_cpu.so", b"xnn_initialize"),
    "distributed": ("libtorch_python.so", b"_c10d_init"),
    "gloo": ("libtorch_cpu.so", b"_ZN4c10d16ProcessGroupGloo"),
    "ucc": ("libtorch_cuda.so", b"_ZN4c10d15ProcessGroupUCC"),
    "cpp_tests": ("libtorchbind_test.so", b"ELF"),
}


def holds(path, text):
    if not path.exists():
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return data.find(text) >= 0


def true_features(python):
    folder, _, configuration = subprocess.check_output([python, "-c", CONFIGURATION], text=True).partition("\n")
    cpu = set(host.cpu_facts()["cpu_features"])
    return {
        *(name for name, pattern in IN_THE_CONFIGURATION.items() if re.search(pattern, configuration)),
        *(name for name, (file, text) in IN_THE_LIBRARIES.items() if holds(Path(folder, "lib", file), text)),
        *(name for name, needs in VECTOR_LEVELS.items() if needs <= cpu),
    }


def check_features(release, driver, unknown=()):
    said = subprocess.check_output([release.python, "-c", PROBE, ROOT / "easyblocks"], env=release.env | driver.env)
    facts = json.loads(said)
    assert not driver.starters()
    assert facts["unknown_features"] == list(unknown)
    assert set(facts["features"]) & set(ALL_FEATURES) == true_features(release.python) - set(unknown)
    assert {"cuda", "cudnn", "nccl", "sm_80"} <= set(facts["features"])


def test_the_probe_tells_every_feature_and_leaves_the_driver_alone(release, version, driver):
    check_features(release(version), driver)
