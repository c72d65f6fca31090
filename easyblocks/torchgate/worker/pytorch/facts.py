"""What the tested PyTorch says about itself and about the GPUs that it sees."""

from __future__ import annotations

import os
import re
from typing import Any

from ..probe import of_python
from ..protocol import Devices, Table

FEATURES = {
    "mkl": "_C.has_mkl",
    "mkldnn": "backends.mkldnn.is_available",
    "openmp": "_C.has_openmp",
    "lapack": "_C.has_lapack",
    "nnpack": "_nnpack_available",
    "xnnpack": "backends.xnnpack.enabled",
    "kineto": "autograd.kineto_available",
    "distributed": "distributed.is_available",
    "gloo": "distributed.is_gloo_available",
    "mpi": "distributed.is_mpi_available",
    "nccl": "distributed.is_nccl_available",
    "ucc": "distributed.is_ucc_available",
    "cudnn": "backends.cudnn.is_available",
    "magma": "cuda.has_magma",
    "blas": "_C.has_lapack",  # PyTorch looks for LAPACK in its BLAS, and reports only that
    "cuda": "version.cuda",
    "rocm": "version.hip",
}
QUANTIZED_ENGINES = ("fbgemm", "qnnpack")
CPP_TESTS = "cpp_tests"
VECTOR_LEVELS = ("avx2", "avx512", "vsx", "sve")  # of the kernels that torch uses on this CPU
ALL_FEATURES = (*FEATURES, *QUANTIZED_ENGINES, CPP_TESTS, *VECTOR_LEVELS)
GPU_ARCH = r"sm_[0-9]{2,3}|gfx[0-9]{1,2}[0-9a-f]{2}"  # those that the build has code for are features too


def build() -> Table:
    """Facts that need no driver."""
    import torch

    features = [name for name, path in FEATURES.items() if _value(torch, path)]
    features += [name for name in QUANTIZED_ENGINES if name in torch.backends.quantized.supported_engines]
    if os.path.exists(os.path.join(os.path.dirname(torch.__file__), "lib", "libtorchbind_test.so")):
        features.append(CPP_TESTS)
    # Before 2.1 only the text of the configuration tells, for which torch asks the driver too.
    said = _value(torch, "_C._get_cpu_capability") or _value(torch, "__config__.show") or ""
    level = said.rpartition("CPU capability usage:")[2].partition("\n")[0].lower().replace("avx512", "avx2 avx512")
    features += [name for name in VECTOR_LEVELS if name in level]
    features += dict.fromkeys(re.findall(GPU_ARCH, _value(torch, "_C._cuda_getArchFlags") or ""))
    return {
        **of_python(),
        "pytorch": str(torch.__version__),
        "accelerator": "rocm" if torch.version.hip else "cuda" if torch.version.cuda else "cpu",
        "toolkit": torch.version.hip or torch.version.cuda,
        "features": features,
    }


def devices(compute: bool = False) -> Devices:
    """Initialise the GPUs, which can fail or hang. To compute on one, the build needs code for it."""
    import torch

    try:
        if not (torch.version.hip or torch.version.cuda):
            return Devices([])
        torch.cuda.init()
        return Devices([_gpu(torch, index, compute) for index in range(torch.cuda.device_count())])
    except Exception as error:
        return Devices([], f"{type(error).__name__}: {error}")


def _gpu(torch: Any, index: int, compute: bool) -> Table:
    if compute:
        (torch.ones(1, device=f"cuda:{index}") + 1).item()
    gpu = torch.cuda.get_device_properties(index)
    arch = getattr(gpu, "gcnArchName", "").split(":")[0] if torch.version.hip else f"sm_{gpu.major}{gpu.minor}"
    return {"model": gpu.name, "arch": arch}


def _value(value: Any, path: str) -> Any:
    for name in path.split("."):
        value = getattr(value, name, None)
    return value() if callable(value) else value
