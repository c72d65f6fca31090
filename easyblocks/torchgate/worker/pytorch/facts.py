"""What the tested PyTorch says about itself and about the GPUs that it sees."""

from __future__ import annotations

import contextlib
import os
import re
import warnings
from typing import Any

from ..probe import of_python
from ..protocol import Devices, Table
from . import configuration

# Where torch tells of each. The GPU's driver is needed for none.
FEATURES = {
    "mkl": "_C.has_mkl",
    "mkldnn": "backends.mkldnn.is_available",
    "openmp": "_C.has_openmp",
    "lapack": "_C.has_lapack",
    "nnpack": "_nnpack_available",
    "xnnpack": "_C._is_xnnpack_enabled",
    "kineto": "autograd.kineto_available",
    "distributed": "distributed.is_available",
    "cudnn": "backends.cudnn.is_available",
    "blas": "_C.has_lapack",  # PyTorch looks for LAPACK in its BLAS, and reports only that
    "cuda": "version.cuda",
    "rocm": "version.hip",
}
BACKENDS = ("gloo", "mpi", "nccl", "ucc")
QUANTIZED_ENGINES = ("fbgemm", "qnnpack")
VECTOR_LEVELS = ("avx2", "avx512", "vsx", "sve")  # of the kernels that torch uses on this CPU
ALL_FEATURES = (*FEATURES, *BACKENDS, "magma", *QUANTIZED_ENGINES, "cpp_tests", *VECTOR_LEVELS)
GPU_ARCH = r"sm_[0-9]{2,3}|gfx[0-9]{1,2}[0-9a-f]{2}"  # those that the build has code for are features too
ANY_GPU_ARCH = "gpu_archs"  # stands for all of them among the features that are not known


def build() -> Table:
    """Facts that need no driver."""
    import torch

    answers = {name: _answer(torch, name) for name in ALL_FEATURES}
    answers.update(_gpu_archs(torch))
    return {
        **of_python(),
        "pytorch": str(torch.__version__),
        "accelerator": "rocm" if torch.version.hip else "cuda" if torch.version.cuda else "cpu",
        "toolkit": _toolkit(torch),
        "features": [name for name, answer in answers.items() if answer],
        "unknown_features": [name for name, answer in answers.items() if answer is None],
    }


def _answer(torch: Any, feature: str) -> bool | None:
    """None if the question fails. A release that has renamed a function may well have the feature."""
    try:
        return _has(torch, feature)
    except Exception:
        return None


def _has(torch: Any, feature: str) -> bool | None:
    if feature in FEATURES:
        return bool(_value(torch, FEATURES[feature]))
    if feature in BACKENDS:
        return bool(torch.distributed.is_available() and _value(torch, f"distributed.is_{feature}_available"))
    if feature in QUANTIZED_ENGINES:
        return feature in torch.backends.quantized.supported_engines
    if feature in VECTOR_LEVELS:
        return _uses_level(torch, feature)
    if feature == "magma":
        return _has_magma(torch)
    return os.path.exists(os.path.join(os.path.dirname(torch.__file__), "lib", "libtorchbind_test.so"))


def _uses_level(torch: Any, level: str) -> bool | None:
    if _toolkit(torch) and not hasattr(torch._C, "_get_cpu_capability"):
        return None  # before 2.1 only the text of the configuration tells, for which a GPU build starts the driver
    return level in configuration.vector_level().lower().replace("avx512", "avx2 avx512")


def _has_magma(torch: Any) -> bool:
    if not _toolkit(torch):
        return False
    if hasattr(torch._C, "_has_magma"):
        return bool(torch._C._has_magma)
    # Before 2.3, torch.cuda.has_magma is false until the driver has started. But only a build with MAGMA can prefer it.
    prefer = torch.backends.cuda.preferred_linalg_library
    before = prefer()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            prefer("magma")
    except RuntimeError as error:
        if "not been compiled with MAGMA" not in str(error):
            raise
        return False
    finally:
        prefer(before)
    return True


def _gpu_archs(torch: Any) -> dict[str, bool | None]:
    """sm_90a counts as sm_90. A GPU build has code for some GPU, so one that names none does not tell."""
    if not _toolkit(torch):
        return {}
    archs = []
    with contextlib.suppress(Exception):
        archs = re.findall(GPU_ARCH, torch._C._cuda_getArchFlags())
    return dict.fromkeys(archs, True) if archs else {ANY_GPU_ARCH: None}


def _toolkit(torch: Any) -> Any:
    return torch.version.hip or torch.version.cuda


def devices(compute: bool = False) -> Devices:
    """Initialise the GPUs, which can fail or hang. To compute on one, the build needs code for it."""
    import torch

    try:
        gpus = []
        if _toolkit(torch):
            torch.cuda.init()
            gpus = [_gpu(torch, index, compute) for index in range(torch.cuda.device_count())]
        return Devices(gpus, "", configuration.facts())
    except Exception as error:
        return Devices([], f"{type(error).__name__}: {error}", configuration.facts())


def _gpu(torch: Any, index: int, compute: bool) -> Table:
    if compute:
        (torch.ones(1, device=f"cuda:{index}") + 1).item()
    gpu = torch.cuda.get_device_properties(index)
    arch = getattr(gpu, "gcnArchName", "").split(":")[0] if torch.version.hip else f"sm_{gpu.major}{gpu.minor}"
    return {"model": gpu.name, "arch": arch}


def _value(value: Any, path: str) -> Any:
    for name in path.split("."):
        value = getattr(value, name)
    return value() if callable(value) else value
