"""The kernel check: a suite of PyTorch's kind, and a kind of its own for a run without a source tree."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from torchgate.config.host import Facts
from torchgate.config.rules.model import Layer, Rule
from torchgate.config.settings import Settings
from torchgate.kinds.environment import gpu_shares
from torchgate.kinds.kind import Kind, Project, Timings, on_gpu_node
from torchgate.kinds.topics import OF_KERNELS, Topic
from torchgate.model.operators import names_no_gpu
from torchgate.runner.model import Launch, Suite
from torchgate.runner.schedule import Need
from torchgate.runner.workers import BOOT
from torchgate.store.fingerprint import Inputs
from torchgate.store.timings import NOT_TIMED
from torchgate.util.errors import UsageError
from torchgate.worker.kernel_faults import CLASS, KERNELS, REFERENCE_VARIABLE, SEED_VARIABLE
from torchgate.worker.protocol import Table

SOURCE = BOOT.parent / "pytorch" / "kernels"
TIMINGS = Path(__file__).with_name("pytorch-timings.json")
CPU_TIMEOUT = 60  # seconds for a test, which takes a few at most
MEMORY = 3 << 29  # of a worker with its helpers
# Or else the C library gives each large array back to the system, and has to get the memory again for the next.
KEEP_MEMORY = {"MALLOC_TRIM_THRESHOLD_": str(1 << 27), "MALLOC_MMAP_THRESHOLD_": str(1 << 25)}
HIDDEN = ("ATEN_CPU_CAPABILITY",)  # it would hide vector levels from the check


class Kernels(Kind):
    name, worker = "kernels", "pytorch.no_tree"
    is_pytorch = True
    shipped_timings = (TIMINGS,)

    def folder(self, source: Path) -> Path:
        return SOURCE

    def inputs(self, folder: Path) -> Inputs:
        return Inputs([folder])

    def check(self, folder: Path, facts: Facts) -> None:
        if "numpy" not in (facts.packages or {}):
            raise UsageError("the kernel check needs NumPy beside torch; load it, or install it with pip install numpy")

    def suites(self, found: Sequence[Table], project: Project, timings: Timings) -> list[Suite]:
        return [suite(project, timings) for _ in found]

    def topics(self, suites: Sequence[str], gpus: bool) -> dict[str, Topic]:
        return {KERNELS: OF_KERNELS}

    def takes(self, rule: Rule) -> bool:
        return rule.layer is not Layer.CATALOGUE or KERNELS in rule.suites


def suite(project: Project, timings: Timings, after: float = 0) -> Suite:
    """It is more urgent than those that come after it."""
    env = {name: value for name, value in project.command.env.items() if name not in HIDDEN} | KEEP_MEMORY
    command = replace(project.command, script=str(BOOT), args=["--kernels"], env=env)
    seconds = timings.get(KERNELS, NOT_TIMED).seconds
    made = Suite(
        KERNELS,
        Launch("pytorch.kernels.suite.run", command),
        Need(memory=MEMORY, gpu_shares=gpu_shares(project.facts), gpus=math.inf),
        may_pollute=False,
        seconds=seconds,
        urgency=seconds + after,
    )
    if not project.facts.gpus:
        return made
    return on_gpu_node(made, project, timings.get(KERNELS), has_variants=True, is_for_cpu=names_no_gpu)


def own_rules(settings: Settings) -> list[Rule]:
    """Its settings travel in a rule, so that a resume sees a change and rerun repeats them."""
    rule = functools.partial(Rule, Layer.CATALOGUE, "the kernel check", (KERNELS,))
    values = {SEED_VARIABLE: str(settings.seed), REFERENCE_VARIABLE: settings.reference or ""}
    hangs = "A kernel that writes out of bounds can hang its process"
    return [
        rule("env", "It takes these settings", value=values),
        rule("timeout", hangs, (f"{CLASS}.test_*_cpu_*",), value=min(CPU_TIMEOUT, settings.test_timeout)),
    ]


def is_named(tests: Sequence[str]) -> bool:
    return any(glob.startswith(f"{CLASS}.") for glob in tests)
