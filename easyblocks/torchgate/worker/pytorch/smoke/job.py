"""Runs one check, and reports it."""

from __future__ import annotations

import importlib.util
import os
from typing import Any, Callable

from ...channel import Channel, load
from ...protocol import Check, Checked, Table
from ...speeds import Speeds
from .. import facts
from . import Doubt, Skip, company, extension, floats, libraries, numerics, shipped, speed, threads, versions

PLAIN: dict[str, Callable[[], str]] = {
    "libraries": libraries.check,
    "shipped": shipped.check,
    "numpy": company.numpy,
    "versions": versions.check,
    "gpu-code": versions.gpu_code,
    "blas": lambda: str(_blas().check()),
    "floats": floats.check,
    "extension:setuptools": extension.with_setuptools,
    "extension:cmake": extension.with_cmake,
    "torchvision": company.torchvision,
    "torchaudio": company.torchaudio,
}
ON_A_DEVICE: dict[str, Callable[[str], str]] = {
    "conv2d": numerics.conv2d,
    "linalg": lambda device: str(_blas().on_device(device)),
    "autograd": numerics.autograd,
    "compile": numerics.compiled,
    "device-assert": numerics.device_assert,
}


def run(channel: Channel) -> None:
    found: Table = {}
    name = (check := channel.receive(Check)).name
    try:
        state, detail = "passed", _check(check, found)
    except Skip as reason:
        state, detail = "skipped", str(reason)
    except Doubt as doubt:
        state, detail = "warning", str(doubt)
    except Exception as error:
        said = str(error) if type(error) is AssertionError else f"{type(error).__name__}: {error}"
        clues = [] if name == "libraries" else libraries.clues()
        state, detail = "failed", "; ".join([" ".join(said.split())[:600], *clues])
    channel.send(Checked(state, detail, found))
    if name.startswith("device-assert"):
        os._exit(0)  # its GPU context is broken on purpose


def _check(check: Check, found: Table) -> str:
    """What the supervisor needs beside the words goes into the table."""
    name, _, place = check.name.partition(":")
    if place.endswith("-torch"):
        return company.neighbour(name, first=place == "before-torch")
    if check.name in PLAIN:
        return PLAIN[check.name]()
    if name == "import":
        return _import(found)
    if name == "threads":
        return threads.check(check.cores)
    if name == "speed":
        found.update(_speeds(place))
        return ""
    if name == "all-reduce":
        return numerics.all_reduce(["cpu"] * 2 if place == "cpu" else [f"cuda:{index}" for index in check.gpus])
    return ON_A_DEVICE[name]("cpu" if place == "cpu" else f"cuda:{place[3:] or check.gpus[0]}")


def _import(found: Table) -> str:
    import torch

    devices = facts.devices()
    gpus = [{**gpu, "has_code": versions.has_code(gpu["arch"])} for gpu in devices.gpus]
    found.update(build={**facts.build(), **devices.facts}, gpus=gpus)
    return f"torch {torch.__version__} from {torch.__path__[0]}"


def _speeds(place: str) -> Speeds:
    if place == "cpu":
        return speed.with_one_thread()
    return speed.with_threads() if place == "threads" else speed.on_gpu(f"cuda:{place[3:]}")


def _blas() -> Any:
    """Late, since it imports torch."""
    if not importlib.util.find_spec("numpy"):
        raise Skip("it needs NumPy, which is not installed")
    return load("pytorch.smoke.blas")
