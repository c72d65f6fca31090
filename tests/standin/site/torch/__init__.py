"""As much of torch as torchgate asks about. STANDIN_GPU plays the hardware: cuda, rocm, unusable or hanging."""

import os
import sys
import time
from types import SimpleNamespace

__version__ = os.environ.get("STANDIN_VERSION", "2.6.0+standin")
_gpu = os.environ.get("STANDIN_GPU")
_count = int(os.environ.get("STANDIN_GPUS", "1"))
IMPORTED_BY = os.getpid()
ARGV_AT_IMPORT = list(sys.argv)
SETTING_AT_IMPORT = os.environ.get("SETTING")
if "STANDIN_IMPORTS" in os.environ:
    with open(os.environ["STANDIN_IMPORTS"], "a") as _file:
        _file.write("import\n")


class _Cuda:
    in_use = False
    broken = False
    fraction = 1

    def init(self):
        time.sleep(1000 * (_gpu == "hanging"))
        if _gpu == "unusable":
            raise RuntimeError("CUDA driver version is insufficient")

    def is_available(self):
        return _C._cuda_getDeviceCount() > 0

    def set_per_process_memory_fraction(self, fraction):
        self.in_use, self.fraction = True, fraction

    def is_initialized(self):
        return self.in_use

    def synchronize(self):
        if self.broken:
            raise RuntimeError("CUDA error: device-side assert triggered")

    def device_count(self):
        return _count

    def get_device_properties(self, index):
        if _gpu == "rocm":
            return SimpleNamespace(name="AMD Instinct MI250X", gcnArchName="gfx90a:sramecc+:xnack-")
        return SimpleNamespace(name="NVIDIA A100-SXM4-40GB", major=8, minor=0)


class _Tensor(int):
    def __add__(self, other):
        return self

    def item(self):
        return 2


def _count_by_the_driver():
    cuda.in_use |= _gpu in ("cuda", "rocm")
    return _count * (_gpu in ("cuda", "rocm"))


def ones(size, device):
    return _Tensor()


cuda = _Cuda()
_cuda = os.environ.get("STANDIN_CUDA", "11.8")
version = SimpleNamespace(cuda=_cuda if _gpu and _gpu != "rocm" else None, hip="6.2.41134" if _gpu == "rocm" else None)
distributed = SimpleNamespace(is_available=lambda: False)
backends = SimpleNamespace(quantized=SimpleNamespace(supported_engines=["fbgemm"]))
_C = SimpleNamespace(has_mkl=True, has_lapack=True, _cuda_getArchFlags=lambda: os.environ.get("STANDIN_ARCHS"))
_C._cuda_getDeviceCount = _count_by_the_driver
