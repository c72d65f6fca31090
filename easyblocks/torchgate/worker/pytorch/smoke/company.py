"""The packages that share an environment with torch."""

from __future__ import annotations

import importlib
import importlib.util
import os
from typing import Any, Callable

from .. import facts
from . import Doubt, Skip, expect, floats, numerics, threads, versions


def numpy() -> str:
    """A torch that was built without NumPy, or for another generation of it, imports with at most a warning."""
    torch, module = _with_torch("numpy")
    array = module.array([1.0, 2.0])
    try:
        back = (torch.from_numpy(array) * 2).numpy().tolist()
    except (RuntimeError, TypeError) as error:
        raise AssertionError(f"torch cannot exchange data with NumPy {module.__version__}: {error}") from None
    expect(back == [2, 4], f"an array came back from torch as {back}, not [2, 4]")
    return str(module.__version__)


def torchvision() -> str:
    torch, vision = _with_torch("torchvision")
    boxes = torch.tensor([[0.0, 0, 10, 10], [1, 1, 10, 10], [20, 20, 30, 30]])
    kept = vision.ops.nms(boxes, torch.tensor([0.9, 0.8, 0.7]), 0.5).tolist()
    expect(kept == [0, 2], f"torchvision's nms kept the boxes {kept}, not [0, 2]")
    return _agrees(vision, getattr(vision.version, "cuda", None))


def torchaudio() -> str:
    torch, audio = _with_torch("torchaudio")
    filtered = audio.functional.lfilter(torch.tensor([0.5, 0, 0]), torch.tensor([1, -0.5]), torch.tensor([1.0, 0]))
    expect(filtered.tolist() == [0.5, 0.25, 0.125], f"torchaudio's lfilter gave {filtered.tolist()}")
    library = getattr(getattr(audio, "lib", None), "_torchaudio", torch.ops._torchaudio)
    return _agrees(audio, library.cuda_version() if hasattr(library, "cuda_version") else None)


def _with_torch(name: str) -> tuple[Any, Any]:
    if not importlib.util.find_spec(name):
        raise Skip("it is not installed")
    import torch

    with floats.unchanged_by(f"the import of {name}"):
        return torch, importlib.import_module(name)


def _agrees(package: Any, number: int | None) -> str:
    """The number is CUDA's own form of its version, such as 12040."""
    import torch

    if not (number and number > 0 and torch.version.cuda):
        return str(package.__version__)
    cuda = f"{number // 1000}.{number % 1000 // 10}"
    expect(cuda == torch.version.cuda, f"it is built for CUDA {cuda}, and torch for CUDA {torch.version.cuda}")
    return f"{package.__version__}, CUDA {cuda}"


def neighbour(name: str, first: bool) -> str:
    """Whichever comes first gets its own libraries loaded, and the other must live with them."""
    if not importlib.util.find_spec(name.partition(".")[0]):
        raise Skip("it is not installed")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or JAX leaves no memory for torch
    order = [name, "torch"] if first else ["torch", name]
    alone = {package: _alone(package) for package in order}
    if not first:
        _use("torch")
    with floats.unchanged_by(f"the import of {name}{' and torch' if first else ''}"):
        _use(name)
        seen = {package: _use(package) for package in order}
        for package, count in seen.items():
            expect(count >= alone[package], f"{package} sees {count} GPUs, and {alone[package]} by itself")
        threads.divide_work()
    if doubts := threads.runtime_doubts():
        raise Doubt(*doubts)
    return f"it sees {seen[name]} GPUs" if name in USES else "it imports"


def _alone(package: str) -> int:
    """How many GPUs it sees in a process of its own."""
    if (child := os.fork()) == 0:
        try:
            os._exit(_use(package))
        finally:
            os._exit(0)  # what is wrong with it shows in the parent
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def _use(package: str) -> int:
    """Import it, and compute with it if we know how. Returns the number of its GPUs."""
    module = importlib.import_module(package)
    return USES[package](module) if package in USES else 0


def _torch(torch: Any) -> int:
    gpus = [index for index, gpu in enumerate(facts.devices().gpus) if versions.has_code(gpu["arch"])]
    numerics.conv2d(f"cuda:{gpus[0]}" if gpus else "cpu")
    return len(gpus)


def _jax(jax: Any) -> int:
    ones = jax.numpy.ones((1, 1, 3, 3))
    total = float(jax.lax.conv(ones, ones, (1, 1), "VALID").sum() + (ones @ ones).sum())  # cuDNN and cuBLAS
    expect(total == 36, f"jax computed {total}, not 36")
    return sum(device.platform != "cpu" for device in jax.devices())


USES: dict[str, Callable[[Any], int]] = {"torch": _torch, "jax": _jax}
