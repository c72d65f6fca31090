"""Runs one check, and reports it."""

from __future__ import annotations

import os
from typing import Callable

from ...channel import Channel
from ...protocol import Check, Checked, Table
from .. import facts
from . import Doubt, Skip, company, libraries, numerics, shipped, versions

PLAIN: dict[str, Callable[[], str]] = {
    "libraries": libraries.check,
    "shipped": shipped.check,
    "numpy": company.numpy,
    "versions": versions.check,
    "gpu-code": versions.gpu_code,
    "torchvision": company.torchvision,
    "torchaudio": company.torchaudio,
}
ON_A_DEVICE: dict[str, Callable[[str], str]] = {
    "conv2d": numerics.conv2d,
    "linalg": numerics.linalg,
    "autograd": numerics.autograd,
    "compile": numerics.compiled,
    "device-assert": numerics.device_assert,
}


def run(channel: Channel) -> None:
    found: Table = {}
    name = (check := channel.receive(Check)).name
    try:
        state, detail = "passed", _import(found) if name == "import" else _check(name, check.gpus)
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


def _import(found: Table) -> str:
    import torch

    gpus = [{**gpu, "has_code": versions.has_code(gpu["arch"])} for gpu in facts.devices().gpus]
    found.update(build=facts.build(), gpus=gpus)
    return f"torch {torch.__version__} from {torch.__path__[0]}"


def _check(name: str, gpus: list[int]) -> str:
    check, _, place = name.partition(":")
    if place.endswith("-torch"):
        return company.neighbour(check, first=place == "before-torch")
    if check == "all-reduce":
        return numerics.all_reduce(["cpu"] * 2 if place == "cpu" else [f"cuda:{index}" for index in gpus])
    if place:
        return ON_A_DEVICE[check]("cpu" if place == "cpu" else f"cuda:{place[3:] or gpus[0]}")
    return PLAIN[check]()
