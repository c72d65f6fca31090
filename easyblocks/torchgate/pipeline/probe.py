"""Learns from the tested Python what its PyTorch is, and from the project's own runner what there is to run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from packaging.utils import canonicalize_name

from torchgate.config import host
from torchgate.kinds import pytorch
from torchgate.kinds.registry import PYTORCH
from torchgate.pipeline.request import Request
from torchgate.runner.process import LATE, ending
from torchgate.runner.workers import Workers
from torchgate.util.errors import UsageError
from torchgate.worker.channel import Message

IMPORT_PATIENCE = 20 * 60  # a first import from a busy shared file system can take minutes


class Probe:
    def __init__(self, workers: Workers, request: Request, env: Mapping[str, str], folder: Path) -> None:
        self._python, self._kind, self._env, self._folder = request.python, request.kind, env, folder
        self._log = workers.scratch / "probe.log"
        self._process = workers.start((), env, str(folder), self._log)
        self._process.send(job="probe", kind=request.kind, accelerator=request.assumed.get("accelerator"))
        self.build = ""  # a digest of torch
        self.contents: dict[str, str] = {}  # digests of the other packages

    async def facts(self) -> tuple[host.Facts, str]:
        """The facts, and what is wrong if PyTorch cannot use a GPU that is there."""
        build = await self._answer(f"{self._python} cannot import torch")
        if self._kind == PYTORCH:
            pytorch.check_release(self._folder, build["pytorch"])
        self.build, self.contents = build.pop("digest"), build.pop("contents")
        devices = await self._process.next(host.DRIVER_PATIENCE)
        gpus = devices.get("gpus", [])
        if devices is LATE:
            error = f"the driver did not answer within {host.DRIVER_PATIENCE} s"
        elif devices["event"] == "exit":
            error = f"the attempt ended with {ending(devices)}"
        else:
            unusable = not gpus and host.gpu_is_visible(build["accelerator"], self._env)
            error = (devices["error"] or "it finds none") if unusable else ""
        return facts_from(build, gpus), error

    async def suites(self, args: Sequence[str], env: Mapping[str, str]) -> Message:
        self._process.send(args=args, env=env)
        lister = f"{self._folder}/run_test.py" if self._kind == PYTORCH else f"{self._kind} in {self._folder}"
        return await self._answer(f"{lister} cannot list its suites with {self._python}")

    async def _answer(self, failure: str) -> Message:
        event = await self._process.next(IMPORT_PATIENCE)
        if event is LATE:
            raise UsageError(f"{failure}: no answer within {IMPORT_PATIENCE} s")
        if event["event"] == "exit":
            lines = self._log.read_text(errors="replace").strip().splitlines()
            raise UsageError(f"{failure}: {lines[-1][:300] if lines else ending(event)}")
        return {key: value for key, value in event.items() if key != "event"}


def facts_from(build: Message, gpus: list[Message]) -> host.Facts:
    packages = {canonicalize_name(name): version for name, version in build["packages"].items() if name}
    present = {f"gpu_{key}": sorted({gpu[key] for gpu in gpus}) for key in ("arch", "model")}
    return host.Facts(**{**build, **host.cpu_facts(), **present, "packages": packages, "gpus": len(gpus)})
