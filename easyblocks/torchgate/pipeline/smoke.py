"""Checks that an installed PyTorch works. Each check runs in a process of its own, under a time limit."""

from __future__ import annotations

import asyncio
import os
import re
from collections.abc import Mapping
from dataclasses import asdict, replace

from torchgate.config import host
from torchgate.config.rules.files import Configuration
from torchgate.config.rules.names import matches
from torchgate.config.settings import Settings
from torchgate.kinds import environment
from torchgate.model import causes, speed
from torchgate.model.results import Results, SmokeCheck
from torchgate.model.smoke import FAILED, PASSED, SKIPPED, WARNING, outcome
from torchgate.pipeline import probe
from torchgate.runner.model import Launch
from torchgate.runner.process import ending, evidence
from torchgate.runner.workers import Workers
from torchgate.util import secrets
from torchgate.util.errors import unknown
from torchgate.worker.contents import without_this_torch
from torchgate.worker.protocol import Check, Checked, Command, Devices, Exit, Table

ON_EACH_DEVICE = ("conv2d", "linalg", "autograd")
CHECKS = (
    *("import", "libraries", "shipped", "versions", "gpu-code", "blas", "threads", "floats", *ON_EACH_DEVICE),
    *("compile", "extension", "all-reduce", "device-assert", "numpy", "torchvision", "torchaudio", "speed"),
)
LONGEST = ("extension", "compile", "blas")  # which start first
ORDERS = ("before-torch", "after-torch")
MOST_PROCESSES = 4
MOST_TIMED_THREADS = 8
SPEED_TIMEOUT = 300
NO_GPU = "there is no GPU that this build can use"


async def check(
    python: str,
    environ: Mapping[str, str],
    configuration: Configuration,
    known: host.Facts,
    baseline: Results | None,
) -> list[SmokeCheck]:
    """The facts are those that are known before torch is imported."""
    check_names(settings := configuration.settings_for(known))
    async with Workers(python) as workers:
        checks = await _Checks(workers, environ, settings).all(configuration, known, baseline)
    hide = secrets.find(environ).hide_cut
    return [{**each, "detail": hide(each["detail"])} for each in checks]


def check_names(settings: Settings) -> None:
    valid = [*CHECKS, *(name.lower() for name in neighbours(settings))]
    for glob in settings.skip_smoke:
        if not any(matches(glob.partition(":")[0], name) for name in valid):
            raise unknown("smoke check", glob, valid)


def neighbours(settings: Settings) -> dict[str, str]:
    """Each package, and the module that provides it, if one is named."""
    return dict(each.partition("=")[::2] for each in settings.neighbours)


class _Checks:
    def __init__(self, workers: Workers, environ: Mapping[str, str], settings: Settings) -> None:
        self._workers, self._environ, self._settings = workers, environ, settings
        self._slots = asyncio.Semaphore(min(MOST_PROCESSES, host.cores()))
        self._found: dict[str, Table] = {}  # by check
        self._gpus: dict[int, str] = {}  # the model of each that the build has code for

    async def all(self, configuration: Configuration, known: host.Facts, baseline: Results | None) -> list[SmokeCheck]:
        first = await self._one("import")
        if first["state"] != PASSED:
            rest = [await self._one(name, impossible="torch was not imported") for name in CHECKS[2:]]
            return [first, await self._one("libraries"), *rest]
        facts = replace(self._facts(), software=known.software, toolchain=known.toolchain)
        self._settings = configuration.settings_for(facts)
        self._gpus = {index: gpu["model"] for index, gpu in enumerate(self._found["import"]["gpus"]) if gpu["has_code"]}
        code = await self._gpu_code(facts)
        names = self._names()
        in_order_of_start = sorted(names, key=lambda name: not name.startswith(LONGEST))
        done = dict(zip(in_order_of_start, await asyncio.gather(*map(self._one, in_order_of_start))))
        return [first, code, *(done[name] for name in names), *await self._speeds(baseline)]

    def _facts(self) -> host.Facts:
        return probe.facts_from(self._found["import"]["build"], Devices(self._found["import"]["gpus"]))

    async def _gpu_code(self, facts: host.Facts) -> SmokeCheck:
        code = await self._one("gpu-code")
        if facts.gpus or self._is_off("gpu-code") or not host.gpu_is_visible(facts.accelerator or "cpu", self._environ):
            return code
        return outcome("gpu-code", FAILED, f"a GPU is visible, but {code['detail']}")

    def _names(self) -> list[str]:
        devices = ["cpu", *([f"gpu{index}" for index in self._gpus] or ["gpu"])]
        names = ["libraries", "shipped", "versions", "blas", "threads", "floats"]
        names += [f"{check}:{device}" for check in ON_EACH_DEVICE for device in devices]
        names += ["compile:cpu", "compile:gpu", "extension:setuptools", "extension:cmake"]
        names += ["all-reduce:cpu", "all-reduce:gpu", "device-assert:gpu", "numpy", "torchvision", "torchaudio"]
        return names + [f"{name}:{order}" for name in neighbours(self._settings) for order in ORDERS]

    async def _speeds(self, baseline: Results | None) -> list[SmokeCheck]:
        """Last, and one at a time. What cannot be measured is a warning too."""
        first_of_each_sort = {model: index for index, model in reversed(self._gpus.items())}
        gpus = [f"speed:gpu{index}" for index in sorted(first_of_each_sort.values())]
        checks = [await self._one(name) for name in (speed.ONE_THREAD, speed.THREADS, *(gpus or ["speed:gpu"]))]
        measured = [each["name"] for each in checks if each["state"] == PASSED]
        peers = []
        if measured and self._settings.reference:
            async with Workers(self._settings.reference) as workers:
                reference = _Checks(workers, without_this_torch(self._environ), self._settings)
                if (theirs := await reference._one("import"))["state"] == PASSED:
                    for name in measured:
                        await reference._one(name)
                    peers.append(reference._peer("the reference"))
                else:
                    checks.append({**theirs, "name": "speed:reference"})
        if baseline:
            stored = {each["name"]: each["speeds"] for each in baseline.smoke}
            peers.append(speed.Peer("the baseline", stored, baseline.origin.facts))
        judge = speed.Judge(self._peer("this build"), peers, self._environ)
        for name in measured:
            if judge.check(name)["state"] == WARNING:
                await self._measure_again(name)
        return [judge.check(each["name"]) if each["name"] in measured else _at_most_a_warning(each) for each in checks]

    async def _measure_again(self, name: str) -> None:
        """A kernel can be slow for the whole life of one process, by the state in which it finds the CPU."""
        first = self._found[name]
        await self._one(name)
        second = self._found[name]
        self._found[name] = {key: max(first.get(key, 0), second.get(key, 0)) for key in {**first, **second}}

    def _peer(self, name: str) -> speed.Peer:
        return speed.Peer(name, self._found, asdict(self._facts()))

    def _is_off(self, name: str) -> bool:
        if name == "import":  # the others need its facts
            return all(map(self._is_off, [*CHECKS[1:], *neighbours(self._settings)]))
        forms = (name.lower(), name.lower().partition(":")[0], name.lower().rstrip("0123456789"))
        return any(matches(glob, form) for glob in self._settings.skip_smoke for form in forms)

    def _why_not(self, name: str) -> str:
        if name.endswith(":gpu") and not self._gpus:
            return NO_GPU
        return "the job has one core" if name == speed.THREADS and host.cores() == 1 else ""

    def _env(self, name: str) -> dict[str, str]:
        """With the threads that the check is about."""
        env = environment.private(self._environ, self._workers.scratch)
        if name == "threads":
            env.update(item for item in self._environ.items() if item[0] in environment.BINDINGS)
        if name == speed.THREADS and "OMP_NUM_THREADS" not in self._environ:
            env["OMP_NUM_THREADS"] = str(min(MOST_TIMED_THREADS, host.cores()))
        if count := {"blas": environment.LEAST_THREADS, speed.ONE_THREAD: 1}.get(name):
            env = {variable: text for variable, text in env.items() if not re.fullmatch(speed.CHOOSE_THREADS, variable)}
            env["OMP_NUM_THREADS"] = str(count)
        return env

    async def _one(self, name: str, impossible: str = "") -> SmokeCheck:
        if why := "switched off" if self._is_off(name) else impossible or self._why_not(name):
            return outcome(name, SKIPPED, why)
        limit, scratch = self._settings.test_timeout, self._workers.scratch
        if name.startswith("speed:"):
            limit = min(limit, SPEED_TIMEOUT)
        launch = Launch("pytorch.smoke.job.run", Command(env=self._env(name), cwd=str(scratch)))
        async with self._slots, self._workers.start(launch, scratch / "smoke.log") as process:
            process.send(Check(name, list(self._gpus), len(os.sched_getaffinity(0))))
            answer = await process.next(limit)
            end = await process.next(limit) if isinstance(answer, Checked) else answer
        if not isinstance(end, Exit):
            return outcome(name, FAILED, f"still running after {limit:g} s")
        if not isinstance(answer, Checked) or (end.code and answer.state != FAILED):
            return outcome(name, FAILED, causes.headline(f"its process ended with {ending(end)}.{evidence(end)}"))
        self._found[name] = answer.facts
        return outcome(name, answer.state, answer.detail)


def _at_most_a_warning(check: SmokeCheck) -> SmokeCheck:
    if check["state"] == FAILED:
        return outcome(check["name"], WARNING, f"it could not be measured: {check['detail']}")
    return check
