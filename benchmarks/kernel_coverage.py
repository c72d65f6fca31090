"""Which of the dispatcher's CPU kernels the kernel check reaches. The tested Python runs this file."""

import contextlib
import sys
import textwrap
from pathlib import Path

import torch

sys.path.append(str(Path(__file__).parents[1] / "easyblocks"))
from torchgate.worker.kernel_faults import kernel_name
from torchgate.worker.pytorch.kernels import checks, ways


def registered():
    names = [name for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::")]
    return {kernel_name(name) for name in names if torch._C._dispatch_has_kernel_for_dispatch_key(name, "CPU")}


def reached():
    """Those that a checked call is of, or calls in turn."""
    machine, calls = ways.Ways(""), {}
    for check in checks.all_checks(["cpu"]):
        if check.dtype in ("float32", "complex64", "int64", "bool"):
            calls.update({str(call): call for call in checks.Checker(machine, 0).calls(check, 0)})
    machine.close()
    with torch.autograd.profiler.profile() as profile:
        for call in calls.values():
            with contextlib.suppress(Exception):
                ways.run(call, ways.USUAL)
    return {kernel_name(event.name()) for event in profile.kineto_results.events()}


if __name__ == "__main__":
    kernels = registered()
    rest = kernels - reached()
    print(f"{len(kernels) - len(rest)} of {len(kernels)} are reached. These are not:")
    print(textwrap.fill(" ".join(sorted(rest)), 120))
