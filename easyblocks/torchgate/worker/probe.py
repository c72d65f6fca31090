"""Tells the supervisor what is installed, and which suites a project has."""

from __future__ import annotations

import gc
import importlib.metadata
import os
import platform

from . import contents, cpu, gpus
from .channel import Channel, load
from .protocol import Build, Command, Probe, Table


def run(channel: Channel) -> None:
    """In separate messages, so that the supervisor can tell which step hung."""
    gc.disable()
    probe = channel.receive(Probe)
    kind = load(probe.module)
    torch = load("pytorch.facts") if kind.has_torch() else None
    facts = torch.build() if torch else {**of_python(), "accelerator": probe.accelerator or kind.accelerator()}
    channel.send(Build(facts, contents.of_torch(), contents.of_the_rest()))
    channel.send(torch.devices(compute=True) if torch else gpus.listed_by_vendor(facts["accelerator"]))
    channel.send(kind.describe(channel.receive(Command)))
    os._exit(0)


def of_python() -> Table:
    # Reversed, so that the one that comes first on the path wins.
    metadata = (each.metadata for each in reversed(list(importlib.metadata.distributions())))
    packages = {data["Name"]: data["Version"] for data in metadata if "Name" in data}
    return {"python": platform.python_version(), "packages": packages, "cpu": cpu.seen()}
