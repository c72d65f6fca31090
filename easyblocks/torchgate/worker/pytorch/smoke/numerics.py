"""Computations whose results are known. The numbers are small integers, which every float type holds exactly."""

from __future__ import annotations

import importlib.util
import os
import shutil
import sys
import tempfile
import traceback
from typing import Any, Callable

from . import Skip, expect

CHANNELS, SIZE = 8, 6


def conv2d(device: str) -> str:
    import torch

    image = [[[(c + 2 * y + x * x) % 3 - 1 for x in range(SIZE)] for y in range(SIZE)] for c in range(CHANNELS)]
    kernel = [[[(c * y + x) % 3 - 1 for x in range(3)] for y in range(3)] for c in range(CHANNELS)]
    taps = [(c, y, x) for c in range(CHANNELS) for y in range(3) for x in range(3)]
    places = range(SIZE - 2)
    wanted = [[sum(image[c][i + y][j + x] * kernel[c][y][x] for c, y, x in taps) for j in places] for i in places]

    def compute(tensor: Callable[[Any], Any]) -> Any:
        return torch.nn.functional.conv2d(tensor([image] * 2), tensor([kernel] * CHANNELS))

    return _in_each_type(device, compute, [[wanted] * CHANNELS] * 2)


def autograd(device: str) -> str:
    def compute(tensor: Callable[[Any], Any]) -> Any:
        x = tensor([1, 2, 3]).requires_grad_()
        (x * x * x + 2 * x).sum().backward()
        return x.grad

    return _in_each_type(device, compute, [5, 14, 29])


def compiled(device: str) -> str:
    import torch

    if not hasattr(torch, "compile"):
        raise Skip("this release has no torch.compile")
    if device == "cpu" and not shutil.which(os.environ.get("CXX", "g++")):
        raise Skip("there is no C++ compiler")
    if device != "cpu" and not importlib.util.find_spec("triton"):
        raise Skip("Triton is not installed")
    if device != "cpu" and not torch.version.hip and torch.cuda.get_device_capability(device)[0] < 7:
        raise Skip("Triton does not support this GPU")
    if os.path.isdir(os.path.join(sys.prefix, "conda-meta")):
        os.environ.setdefault("CONDA_PREFIX", sys.prefix)  # conda-forge's inductor needs its environment activated
    try:
        function = torch.compile(lambda x: (x * x + 1).relu().sum(0), fullgraph=True)
    except RuntimeError as error:
        if "supported" in str(error):  # on this version of Python
            raise Skip(str(error)) from None
        raise
    _compare("the compiled function", function(torch.tensor([[1.0, -2.0], [3.0, 4.0]], device=device)), [12, 22])
    return "Inductor"


def device_assert(device: str) -> str:
    import torch

    if torch.version.hip:
        raise Skip("ROCm ends the process at a device-side assertion")
    try:
        torch.zeros(2, device=device)[torch.tensor([5], device=device)].cpu()
    except (RuntimeError, IndexError) as error:
        expect("assert" in str(error), f"an index out of bounds gave another error: {error}")
        return "it arrives as an exception"
    raise AssertionError("an index out of bounds raised no exception")


def all_reduce(devices: list[str]) -> str:
    """The second rank is forked before torch is imported, so that each has its own."""
    if len(devices) < 2:
        raise Skip("it takes two GPUs")
    backend, meeting = "gloo" if devices[0] == "cpu" else "nccl", os.path.join(tempfile.mkdtemp(), "ranks")
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")  # the node's own name need not resolve
    if (child := os.fork()) == 0:
        try:
            _rank(1, devices[1], backend, meeting)
            os._exit(0)
        finally:
            traceback.print_exc()
            os._exit(1)
    _rank(0, devices[0], backend, meeting)
    expect(os.waitpid(child, 0)[1] == 0, "the second rank failed")
    return backend


def _rank(rank: int, device: str, backend: str, meeting: str) -> None:
    import torch
    from torch import distributed

    if not (distributed.is_available() and getattr(distributed, f"is_{backend}_available")()):
        raise Skip(f"this build has no {backend}")
    if device != "cpu":
        torch.cuda.set_device(device)
    distributed.init_process_group(backend, f"file://{meeting}", rank=rank, world_size=2)
    values = torch.tensor([1.0, 10.0], device=device) * (rank + 1)
    distributed.all_reduce(values)
    _compare("the sum", values, [3, 30])
    distributed.barrier()
    distributed.destroy_process_group()


def _in_each_type(device: str, compute: Callable[[Callable[[Any], Any]], Any], wanted: Any) -> str:
    import torch

    names = ["float64", "float32", "float16", "bfloat16"]
    if device != "cpu" and not torch.version.hip and torch.cuda.get_device_capability(device)[0] < 8:
        names.remove("bfloat16")
    done = []
    for name in names:
        try:
            result = compute(torch.zeros(1, dtype=getattr(torch, name), device=device).new_tensor)
        except RuntimeError as error:
            if name.endswith("16") and "not implemented for" in str(error):
                continue
            raise
        _compare(name, result, wanted, tolerance=0.5 if name.endswith("16") else 0.02)
        done.append(name)
    return ", ".join(done)


def _compare(what: str, result: Any, wanted: Any, tolerance: float = 0.02) -> None:
    """In plain Python, since torch's own comparisons are under test too. TF32 and Winograd kernels are not exact."""
    got, right = _flat(result.tolist()), _flat(wanted)
    expect(len(got) == len(right), f"{what} gave {len(got)} numbers, not {len(right)}")
    for ours, theirs in zip(got, right):
        expect(abs(ours - theirs) <= tolerance, f"{what} gave {ours:g}, not {theirs}")


def _flat(values: Any) -> list[float]:
    return [number for each in values for number in _flat(each)] if isinstance(values, list) else [values]
