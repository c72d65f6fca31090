"""Decides which suites run, and keeps the reason for each one that does not."""

from __future__ import annotations

import statistics
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from torchgate import __version__
from torchgate.config import host, promises
from torchgate.config.request import Request
from torchgate.config.rules import excludes
from torchgate.config.rules.names import Names
from torchgate.config.rules.policy import Policy, by_name
from torchgate.config.settings import Settings
from torchgate.kinds import environment, kernels
from torchgate.kinds.kind import Project
from torchgate.kinds.registry import KINDS
from torchgate.kinds.topics import Topic
from torchgate.model.results import ARGUMENTS, Results, Selection, State
from torchgate.model.verdict import judge
from torchgate.pipeline.probe import Probe, facts_from
from torchgate.runner.model import Suite
from torchgate.runner.schedule import Machine
from torchgate.runner.workers import Workers
from torchgate.store import fingerprint, timings
from torchgate.util.errors import UsageError, unknown
from torchgate.worker.kernel_faults import KERNELS
from torchgate.worker.protocol import Command, Devices, Suites, Table

VERSION = "torchgate's version"  # a key of the surroundings


@dataclass(frozen=True)
class Plan:
    facts: host.Facts
    settings: Settings
    policy: Policy
    suites: list[Suite]
    excluded: dict[str, str]  # suite: reason
    names: list[str]  # of all the tree's suites
    env: Mapping[str, str]  # of the tests
    timings_file: Path
    build: str  # a digest of the tested torch
    surroundings: dict[str, str]  # digests of what else the results depend on
    notes: Sequence[str]
    left_out: Sequence[str]  # by the project's own runner, for this build
    timings: Mapping[str, timings.Timing]
    topics: Mapping[str, Topic]  # for a budget

    def remarks(self) -> list[str]:
        return [*self.notes, *self.policy.remarks()]

    @property
    def machine(self) -> Machine:
        return Machine(self.settings.jobs or 1, host.memory(), self.facts.gpus or 0)

    @property
    def wanted(self) -> list[str]:
        return [*self.excluded, *(suite.name for suite in self.suites)]

    def selection(self, request: Request) -> Selection:
        has_profile = KINDS[request.kind].has_profiles and not request.suites
        return Selection(
            names=self.names,
            left_out=list(self.left_out),
            wanted=self.wanted,
            tests=list(request.tests),
            profile=self.settings.profile if has_profile else "",
            other_tests=self._other_tests(),
        )

    def _other_tests(self) -> int | None:
        """An estimate for the suites that this build could run and does not. An unknown suite counts as the median."""
        others = set(self.names) - {KERNELS, *self.left_out, *(suite.name for suite in self.suites)}
        sizes = {name: each.tests for name, each in self.timings.items() if each.tests is not None}
        if others and not others & sizes.keys():
            return None
        median = statistics.median_low(sizes.values() or [0])
        return sum(sizes.get(name, median) for name in others)


class Unfit(UsageError):
    """No test need run to reject this build."""

    def __init__(self, facts: host.Facts, missing: list[str], gpu_error: str) -> None:
        super().__init__(judge(Results(state=State.ENDED, missing=missing, gpu_error=gpu_error)).reasons[0])
        self.facts, self.missing, self.gpu_error = facts, missing, gpu_error


def base(request: Request, workers: Workers) -> Command:
    """The folder, environment and arguments of the tests."""
    kind = KINDS[request.kind]
    env = kind.environment(request.environ, workers.scratch)
    return Command(args=list(request.args), env=env, cwd=str(kind.folder(request.source)))


async def make(request: Request, workers: Workers, also: Collection[str] = (), only_those: bool = False) -> Plan:
    """Besides the suites that the request asks for, it takes those that are named here."""
    kind, command = KINDS[request.kind], base(request, workers)
    probe = Probe(workers, kind, command, request.assumed.get("accelerator"))
    build = await probe.build()
    facts = await _facts(request, probe, build.facts, command)
    settings = request.configuration.settings_for(facts)
    settings = replace(settings, jobs=(jobs := settings.jobs or host.cores()))
    extra = environment.for_build(facts, jobs)
    notes = kind.review(command, facts)
    found = await probe.suites(replace(command, env=extra))
    notes += found.notes
    notes += promises.remarks(request.promises or {}, settings.expect, facts, command.env)

    names = [*(suite["name"] for suite in found.suites), *found.unselected]
    policy = _policy(request, settings, facts, found, names)
    wanted = set(names).intersection(also) | (set() if only_those else _wanted(request, settings, found, names))
    excluded = _exclusions(found, wanted, policy, facts.gpus or 0)
    chosen = [suite for suite in found.suites if suite["name"] in wanted and suite["name"] not in excluded]
    timings_file = _timings_file(request, facts, Path(command.cwd))
    may_part = environment.may_part(facts, settings, command.env)
    project = Project(replace(command, env={**command.env, **extra}), workers.scratch, facts, may_part)
    known = timings.load(*kind.shipped_timings, timings_file)
    suites = kind.suites(chosen, project, known)
    arguments = fingerprint.of_text(request.secrets.hide(" ".join([request.kind, *request.args])), request.temporary)
    surroundings = {**build.contents, **found.contents, ARGUMENTS: arguments, VERSION: __version__}
    return Plan(
        facts=facts,
        settings=settings,
        policy=policy,
        suites=suites,
        excluded=excluded,
        names=names,
        env=command.env,
        timings_file=timings_file,
        build=build.digest,
        surroundings=surroundings,
        notes=notes,
        left_out=found.left_out,
        timings=known,
        topics=kind.topics([suite.name for suite in suites], bool(facts.gpus)) if settings.budget else {},
    )


async def _facts(request: Request, probe: Probe, build: Table, command: Command) -> host.Facts:
    """Raises if the build is not for these tests, lacks a feature or cannot use its GPUs."""
    KINDS[request.kind].check(Path(command.cwd), facts_from(build, Devices([])))
    devices = await probe.devices(build["accelerator"])
    real = replace(facts_from(build, devices), software=request.software, toolchain=request.known.toolchain)
    facts = replace(real, **request.assumed)
    expect = request.configuration.settings_for(facts).expect
    missing = promises.missing(request.promises or {}, expect, real, command.env)
    if missing or devices.error:
        raise Unfit(real, missing=missing, gpu_error=devices.error)
    return facts


def _timings_file(request: Request, facts: host.Facts, folder: Path) -> Path:
    device = (facts.accelerator if facts.gpus else None) or "cpu"
    is_one_project = bool(KINDS[request.kind].shipped_timings)
    return timings.site_file(request.environ, device if is_one_project else f"{device}-{request.kind}-{folder.name}")


def _policy(request: Request, settings: Settings, facts: host.Facts, found: Suites, names: list[str]) -> Policy:
    kind, held = KINDS[request.kind], request.configuration.rules_for(facts)
    labelled = {suite["name"]: suite.get("labels", {}) for suite in found.suites}
    rules = kernels.own_rules(settings) if KERNELS in names else []
    rules += [each for rule in filter(kind.takes, held) for each in by_name(rule, labelled)]
    rules = rules if found.excludes_by_prefix else list(map(excludes.exact, rules))
    return Policy(rules, names, kind.lists(kind.folder(request.source), found, settings))


def _wanted(request: Request, settings: Settings, found: Suites, names: list[str]) -> set[str]:
    """The suites that were asked for: by name if any are named, and otherwise by profile."""
    if request.suites:
        return {name for glob in request.suites for name in _select(glob, names)}
    kind = KINDS[request.kind]
    profile = kind.profile(settings.profile, found)
    wanted = set(names) if profile is None else profile.intersection(names)
    chooses_tests = any(request.tests) or kind.filters_tests(request.args)
    if chooses_tests and names != [KERNELS] and KERNELS not in request.args and not kernels.is_named(request.tests):
        wanted.discard(KERNELS)
    return wanted


def _exclusions(found: Suites, asked: set[str], policy: Policy, gpus: int) -> dict[str, str]:
    excluded = {name: reason for name, reason in found.unselected.items() if name in asked}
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
