"""Checks that an installed PyTorch works. Each check runs in a process of its own, under a time limit."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from torchgate.config import host
from torchgate.config.rules.files import Configuration
from torchgate.config.rules.names import matches
from torchgate.config.settings import Settings
from torchgate.formats.reports.wording import printable
from torchgate.kinds import environment
from torchgate.model import causes
from torchgate.pipeline import probe
from torchgate.runner.model import Launch
from torchgate.runner.process import ending
from torchgate.runner.workers import Workers
from torchgate.util.errors import unknown
from torchgate.worker.protocol import Check, Checked, Command, Exit, Table

PASSED, FAILED, WARNING, SKIPPED = STATES = "passed", "failed", "warning", "skipped"
ON_EACH_DEVICE = ("conv2d", "linalg", "autograd")
CHECKS = (
    *("import", "libraries", "shipped", "versions", "gpu-code", *ON_EACH_DEVICE),
    *("compile", "all-reduce", "device-assert", "numpy", "torchvision", "torchaudio"),
)
ORDERS = ("before-torch", "after-torch")
MOST_PROCESSES = 4


class Finding(NamedTuple):
    name: str  # a check, and what it is on: conv2d:gpu0
    state: str
    detail: str


def run(
    python: str, environ: Mapping[str, str], configuration: Configuration, known: host.Facts | None = None
) -> list[Finding]:
    async def work() -> list[Finding]:
        async with Workers(python) as workers:
            env = environment.private(environ, workers.scratch)
            return await _Checks(workers, env, settings).all(configuration, early)

    early = known or host.Facts(software="PyTorch")
    check_names(settings := configuration.settings_for(early))
    return asyncio.run(work())


def check_names(settings: Settings) -> None:
    valid = [*CHECKS, *(name.lower() for name in neighbours(settings))]
    for glob in settings.skip_smoke:
        if not any(matches(glob.partition(":")[0], name) for name in valid):
            raise unknown("smoke check", glob, valid)


def neighbours(settings: Settings) -> dict[str, str]:
    """Each package, and the module that provides it, if one is named."""
    return dict(each.partition("=")[::2] for each in settings.neighbours)


def failures(findings: list[Finding]) -> list[str]:
    return [f"{each.name}: {printable(each.detail)}" for each in findings if each.state == FAILED]


def render(findings: list[Finding]) -> Iterator[str]:
    for name, state, detail in findings:
        yield printable(f"{state.upper() if state in (FAILED, WARNING) else state:8}{name:24} {detail}").rstrip() + "\n"
    counts = ", ".join(f"{sum(each.state == state for each in findings)} {state}" for state in STATES)
    yield f"torchgate: smoke checks {FAILED if failures(findings) else 'accepted'}: {counts}\n"


@dataclass
class _Checks:
    workers: Workers
    env: Mapping[str, str]
    settings: Settings

    def __post_init__(self) -> None:
        self._slots = asyncio.Semaphore(min(MOST_PROCESSES, host.cores()))
        self._facts: Table = {}

    async def all(self, configuration: Configuration, known: host.Facts) -> list[Finding]:
        findings = [await self._one("import")]
        if findings[0].state != PASSED:
            rest = [await self._one(name, impossible="torch was not imported") for name in CHECKS[2:]]
            return [*findings, await self._one("libraries"), *rest]
        facts = probe.facts_from(self._facts["build"], self._facts["gpus"])
        self.settings = configuration.settings_for(replace(facts, software=known.software, toolchain=known.toolchain))
        findings.append(code := await self._one("gpu-code"))
        usable = [f"gpu{index}" for index, gpu in enumerate(self._facts["gpus"]) if gpu["has_code"]]
        if not facts.gpus and host.gpu_is_visible(facts.accelerator or "cpu", self.env) and not self._is_off(code.name):
            findings[-1] = code = code._replace(state=FAILED, detail=f"a GPU is visible, but {code.detail}")
        names = ["libraries", "shipped", "versions"]
        names += [f"{check}:{device}" for check in ON_EACH_DEVICE for device in ("cpu", *(usable or ["gpu"]))]
        names += [f"{check}:{device}" for check in ("compile", "all-reduce") for device in ("cpu", "gpu")]
        names += ["device-assert:gpu", "numpy", "torchvision", "torchaudio"]
        names += [f"{name}:{order}" for name in neighbours(self.settings) for order in ORDERS]
        why = "there is no GPU that this build can use"
        checks = (self._one(name, usable, "" if usable or not name.endswith(":gpu") else why) for name in names)
        return findings + list(await asyncio.gather(*checks))

    def _is_off(self, name: str) -> bool:
        if name == "import":  # the others need its facts
            return all(map(self._is_off, [*CHECKS[1:], *neighbours(self.settings)]))
        forms = (name.lower(), name.lower().partition(":")[0], name.lower().rstrip("0123456789"))
        return any(matches(glob, form) for glob in self.settings.skip_smoke for form in forms)

    async def _one(self, name: str, gpus: list[str] | None = None, impossible: str = "") -> Finding:
        if self._is_off(name) or impossible:
            return Finding(name, SKIPPED, "switched off" if self._is_off(name) else impossible)
        limit, scratch = self.settings.test_timeout, self.workers.scratch
        launch = Launch("pytorch.smoke.job.run", Command(env=self.env, cwd=str(scratch)))
        async with self._slots, self.workers.start(launch, scratch / "smoke.log") as process:
            process.send(Check(name, [int(gpu[3:]) for gpu in gpus or ()]))
            answer = await process.next(limit)
            end = await process.next(limit) if isinstance(answer, Checked) else answer
        if not isinstance(end, Exit):
            return Finding(name, FAILED, f"still running after {limit:g} s")
        if not isinstance(answer, Checked) or (end.code and answer.state != FAILED):
            return Finding(name, FAILED, f"its process ended with {ending(end)}: {causes.headline(end.output)}")
        self._facts.update(answer.facts)
        return Finding(name, answer.state, answer.detail)
