"""What a process that is forked after torch's imports must do itself. Above all, start the GPU's driver.

Importing torch does not touch the driver. The test helpers do in two places: they ask whether there is a GPU, and they
limit the memory of a process that shares one. The first is answered for them, and the second is left to each worker.
"""

from __future__ import annotations

import ast
import contextlib
import inspect
import sys
import types
from collections.abc import Iterator
from typing import Callable

from ..patching import replaced

HELPERS = "torch.testing._internal.common_utils"
SHARERS = "NUM_PARALLEL_PROCS"


@contextlib.contextmanager
def spared(gpus: int) -> Iterator[None]:
    """Have torch count the GPUs as the probe did.

    PyTorch's own way, through NVML, holds the driver's files open, so that nothing could prove the process clean.
    It also starts the driver after all for a MIG device, and in old releases.
    """
    torch = sys.modules["torch"]
    counters = (
        (torch._C, "_cuda_getDeviceCount"),
        (torch.cuda, "_device_count_nvml"),
        (torch.cuda, "_device_count_amdsmi"),
    )
    with contextlib.ExitStack() as stack:
        for owner, name in counters:
            if hasattr(owner, name):
                stack.enter_context(replaced(owner, name, lambda: gpus))
        yield
    if hasattr(torch.cuda.device_count, "cache_clear"):  # in old releases; a worker may see fewer GPUs
        torch.cuda.device_count.cache_clear()


def memory_limit(helpers: types.ModuleType | None) -> Callable[[], None]:
    """The helpers' own statement that keeps a process to its share of a GPU, to be run again in a forked worker.

    If it has moved, this raises. Then nothing is forked from here, and each new interpreter's helpers set the limit.
    """
    if helpers is None:
        return lambda: None
    source = inspect.getsource(helpers)
    limits: list[ast.stmt] = [
        each for each in ast.parse(source).body if isinstance(each, ast.If) and SHARERS in ast.dump(each.test)
    ]
    if SHARERS in source and not limits:
        raise LookupError("the test helpers limit a shared GPU's memory in a way that a forked process cannot repeat")
    code = compile(ast.Module(limits, []), inspect.getfile(helpers), "exec", dont_inherit=True)
    return lambda: exec(code, vars(helpers))


def renew_generators() -> None:
    """Seed them anew, as a new interpreter's imports do. Ranks with equal random numbers could hide a fault."""
    if numpy := sys.modules.get("numpy.random"):
        numpy.seed()
    generator = getattr(sys.modules.get("torch"), "default_generator", None)
    if generator and generator.initial_seed() != getattr(sys.modules.get(HELPERS), "SEED", None):
        generator.seed()
