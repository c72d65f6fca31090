"""Decides which suites run, and keeps the reason for each one that does not."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from torchgate.config import host
from torchgate.config.rules import labels
from torchgate.config.rules.excludes import DisabledTests
from torchgate.config.rules.model import Layer
from torchgate.config.rules.names import Names
from torchgate.config.rules.policy import Policy
from torchgate.config.settings import Settings
from torchgate.kinds import pytorch
from torchgate.kinds.registry import KINDS, PYTORCH
from torchgate.pipeline import probe
from torchgate.pipeline.request import Request, Role
from torchgate.runner.model import Site, Suite
from torchgate.runner.workers import Workers
from torchgate.store import fingerprint, timings
from torchgate.util.errors import UsageError, unknown
from torchgate.worker.channel import Message


@dataclass(frozen=True)
class Plan:
    facts: host.Facts
    settings: Settings
    policy: Policy
    suites: list[Suite]
    excluded: dict[str, str]  # suite: reason
    names: list[str]  # of all the tree's suites
    folder: Path  # that holds the tests
    timings_file: Path
    build: str  # a digest of the tested torch
    surroundings: dict[str, str]  # digests of what else the results depend on

    @property
    def wanted(self) -> list[str]:
        return [*self.excluded, *(suite.name for suite in self.suites)]


class GpuError(UsageError):
    def __init__(self, facts: host.Facts, error: str) -> None:
        super().__init__(f"PyTorch cannot initialise a GPU that is visible here: {error}")
        self.facts, self.error = facts, error


async def make(request: Request, workers: Workers, env: dict[str, str], also: Collection[str] = ()) -> Plan:
    """Besides those that the request asks for, it takes the suites that are named here."""
    kind, is_pytorch = KINDS[request.kind], request.kind == PYTORCH
    tests = kind.folder(request.source)
    asked = probe.Probe(workers, request, env, tests)
    facts, gpu_error = await asked.facts()
    if gpu_error:
        raise GpuError(facts, gpu_error)
    facts = replace(facts, **request.assumed)
    settings = request.configuration.settings_for(facts)
    settings = replace(settings, jobs=settings.jobs or host.cores())
    rocm = facts.accelerator == "rocm" and facts.pytorch
    extra = {"MAX_JOBS": str(settings.jobs), **({"PYTORCH_TEST_WITH_ROCM": "1"} if rocm else {})}
    tree = await asked.suites(request.args, extra)

    names, policy = _names(tree), _policy(request, facts, tree, tests)
    wanted = (
        set()
        if request.role is Role.SHARE
        else _wanted(tree, settings.profile if is_pytorch else "full", request.suites)
    )
    wanted |= set(names).intersection(also)
    excluded = _exclusions(tree, wanted, policy, facts.gpus or 0)
    chosen = [suite for suite in tree["suites"] if suite["name"] in wanted and suite["name"] not in excluded]
    device = (facts.accelerator if facts.gpus else None) or "cpu"
    timings_file = timings.site_file(request.environ, device if is_pytorch else f"{device}-{request.kind}-{tests.name}")
    known = timings.load(*[timings.SHIPPED] * is_pytorch, timings_file)
    suites = kind.suites(chosen, Site(str(tests), {**env, **extra}, request.args, workers.scratch), known, facts)
    arguments = fingerprint.of_text(" ".join([request.kind, *request.args]), request.temporary)
    surroundings = {**asked.contents, "the arguments of the tests": arguments}
    return Plan(facts, settings, policy, suites, excluded, names, tests, timings_file, asked.build, surroundings)


def _policy(request: Request, facts: host.Facts, tree: Message, tests: Path) -> Policy:
    is_pytorch = request.kind == PYTORCH
    held = [rule for rule in request.configuration.rules_for(facts) if is_pytorch or rule.layer is not Layer.CATALOGUE]
    labelled = {suite["name"]: suite.get("labels", {}) for suite in tree["suites"]}
    rules = [each for rule in held for each in labels.resolve(rule, labelled)]
    return Policy(rules, _names(tree), DisabledTests(tests, tree["modes"]) if is_pytorch else DisabledTests())


def _wanted(tree: Message, profile: str, globs: Sequence[str]) -> set[str]:
    """The suites that were asked for: by name if any are named, and otherwise by profile."""
    everything = _names(tree)
    if globs:
        return {name for glob in globs for name in _select(glob, everything)}
    if profile == "core":
        core = {suite["name"] for suite in tree["suites"] if suite["core"]}
        if not core:
            raise UsageError("this tree's run_test.py selects no core suites; use another profile")
        return core
    return set(everything) & set(pytorch.QUICK) if profile == "quick" else set(everything)


def _names(tree: Message) -> list[str]:
    return [suite["name"] for suite in tree["suites"]] + list(tree["unselected"])


def _exclusions(tree: Message, asked: set[str], policy: Policy, gpus: int) -> dict[str, str]:
    excluded = {name: "run_test.py leaves it out for this build" for name in tree["unselected"] if name in asked}
    for name in sorted(asked - excluded.keys()):
        ruled = policy.for_suite(name)
        if ruled.skip:
            excluded[name] = str(ruled.skip)
        elif (rule := ruled.whole.get("gpus")) and rule.value > gpus:
            excluded[name] = f"It needs {rule.value} GPUs, and there are {gpus} here: {rule}"
    return excluded


def _select(glob: str, suites: list[str]) -> list[str]:
    names, text = Names(suites), glob.strip().removesuffix(".py")
    selected = names.select(text) or names.select(text.removeprefix("test/"))
    if not selected:
        raise unknown("suite", glob, suites)
    return selected
