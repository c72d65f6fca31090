"""The list of the kinds."""

from torchgate.kinds.ctest import CTest
from torchgate.kinds.kernels import Kernels
from torchgate.kinds.pytest import Pytest
from torchgate.kinds.pytorch import PyTorch

KINDS = {kind.name: kind for kind in (PyTorch(), Pytest(), CTest(), Kernels())}
