"""Learns from the tested Python what its PyTorch is, and from the project's own runner what there is to run."""

from __future__ import annotations

from packaging.utils import canonicalize_name

from torchgate.config import host
from torchgate.kinds.kind import Kind
from torchgate.runner.model import Launch
from torchgate.runner.process import ending
from torchgate.runner.workers import Workers
from torchgate.util.errors import UsageError
from torchgate.worker import protocol
from torchgate.worker.channel import M
from torchgate.worker.protocol import Build, Command, Devices, Exit, Suites, Table

IMPORT_PATIENCE = 20 * 60  # a first import from a busy shared file system can take minutes


class Probe:
    """Its questions are to be asked in this order."""

    def __init__(self, workers: Workers, kind: Kind, command: Command, accelerator: str | None) -> None:
        self._python, self._kind, self._command = workers.python, kind, command
        self._process = workers.start(Launch("probe.run", command), workers.scratch / "probe.log")
        self._process.send(protocol.Probe(kind.worker, accelerator))

    async def build(self) -> Build:
        return await self._answer(Build, f"{self._python} cannot import torch")

    async def devices(self, accelerator: str) -> Devices:
        """With an error only if PyTorch cannot use a GPU that is there."""
        answer = await self._process.next(host.DRIVER_PATIENCE)
        if isinstance(answer, Exit):
            return Devices([], f"the process that tried to use the GPU ended with {ending(answer)}")
        if not isinstance(answer, Devices):
            return Devices([], f"the driver did not answer within {host.DRIVER_PATIENCE} s")
        unusable = not answer.gpus and host.gpu_is_visible(accelerator, self._command.env)
        return Devices(answer.gpus, (answer.error or "it finds no GPU") if unusable else "", answer.facts)

    async def suites(self, command: Command) -> Suites:
        self._process.send(command)
        lister = self._kind.lister.format(name=self._kind.name, folder=self._command.cwd)
        return await self._answer(Suites, f"{lister} cannot list its suites with {self._python}")

    async def _answer(self, expected: type[M], failure: str) -> M:
        answer = await self._process.next(IMPORT_PATIENCE)
        if isinstance(answer, expected):
            return answer
        if isinstance(answer, Exit):
            last = answer.output.strip().rpartition("\n")[2] if answer.code >= 0 else ""
            raise UsageError(f"{failure}: {last[:300] or ending(answer)}")
        raise UsageError(f"{failure}: no answer within {IMPORT_PATIENCE} s")


def facts_from(build: Table, devices: Devices) -> host.Facts:
    packages = {canonicalize_name(name): version for name, version in build["packages"].items() if name}
    present = {f"gpu_{key}": sorted({gpu[key] for gpu in devices.gpus}) for key in ("arch", "model")}
    build = dict(build)
    machine = {**host.cpu_facts(build.pop("cpu")), **host.system_facts(), **present, "gpus": len(devices.gpus)}
    return host.Facts(**{**build, **devices.facts, **machine, "packages": packages})
