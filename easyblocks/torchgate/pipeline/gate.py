"""The pipeline: discover, apply the rules, run, record. The easyblock and the command line both call it."""

from __future__ import annotations

import asyncio
import functools
import itertools
import json
import platform
import shlex
import time
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from torchgate.config import host
from torchgate.config.rules.model import Layer
from torchgate.config.rules.names import Names
from torchgate.kinds import environment
from torchgate.kinds.registry import KINDS, PYTORCH
from torchgate.model.results import KILLED, Results
from torchgate.pipeline import command, reference, resume, spread
from torchgate.pipeline import plan as planning
from torchgate.pipeline.plan import GpuError, Plan
from torchgate.pipeline.request import Request, Role
from torchgate.runner import local
from torchgate.runner.context import Context
from torchgate.runner.model import Launch
from torchgate.runner.pool import Pool
from torchgate.runner.schedule import Machine
from torchgate.runner.stopper import Stopper
from torchgate.runner.warm import WarmParent
from torchgate.runner.workers import Workers
from torchgate.slurm import shares
from torchgate.store import fingerprint, folder, timings
from torchgate.store.folder import Mode
from torchgate.store.journal import Journal
from torchgate.util.errors import OtherRun, UsageError


class Interrupted(Exception):
    """A signal ended the run. If it had begun, its results have been saved."""

    def __init__(self, results: Results | None) -> None:
        self.results = results


def plan(request: Request) -> Plan:
    async def work() -> Plan:
        async with Workers(request.python) as workers:
            return await planning.make(request, workers, _environment(request, workers))

    return asyncio.run(work())


def run(request: Request, out: Path, mode: Mode = Mode.NEW) -> Results:
    if request.command is None:
        KINDS[request.kind].folder(request.source)
    with folder.claim(out, mode) as journal:
        return _Run(request, out.absolute(), journal, mode).execute()


def _environment(request: Request, workers: Workers) -> dict[str, str]:
    return KINDS[request.kind].environment(request.environ, workers.scratch)


class _Run:
    def __init__(self, request: Request, out: Path, journal: Journal, mode: Mode) -> None:
        self._request, self._out, self._journal, self._mode = request, out, journal, mode
        self._stopper = Stopper()
        self._earlier_seconds = journal.results.elapsed
        self._has_begun = False

    def execute(self) -> Results:
        stopper, journal = self._stopper, self._journal
        stopper.run(self._request.python, self._work)
        if not self._has_begun:
            raise Interrupted(None) if stopper.signalled else UsageError(f"{stopper.reason} before any test")
        seconds = self._earlier_seconds + time.monotonic() - stopper.began
        if journal.results.files and self._request.role is Role.WHOLE:
            journal.run(written=fingerprint.written(self._inputs(), journal.results.files))
        journal.run(interrupted=stopper.reason, seconds=round(seconds, 1))
        folder.save(self._out, journal.results)
        if stopper.signalled:
            raise Interrupted(journal.results)
        return journal.results

    async def _work(self, workers: Workers) -> None:
        request, journal = self._request, self._journal
        folder.check_space(workers.scratch)
        self._stopper.set_deadline(request.early_settings.deadline)
        on_slurm = request.early_settings.backend == "slurm" and request.role is Role.WHOLE and not request.command
        if on_slurm or spread.has_tasks(self._out):
            await self._use_slurm(on_slurm)
        if request.command is not None:
            await self._run_command(request.command, workers, _environment(request, workers))
        elif not on_slurm and (plan := await self._run_suites(workers, _environment(request, workers))):
            await self._run_reference(plan.settings.reference)
        if request.role is Role.WHOLE and any(request.tests):
            listed = Names(test for suite in journal.results.suites.values() for test in suite.tests)
            for glob in (glob for glob in request.tests if not listed.select(glob)):
                journal.note(f"no listed test is called {glob}")

    async def _run_suites(self, workers: Workers, env: dict[str, str]) -> Plan | None:
        request, journal, earlier = self._request, self._journal, self._journal.results
        early, tests = request.early_settings, KINDS[request.kind].folder(request.source)
        forks = early.fork and early.retries and request.kind == PYTORCH and request.role is not Role.SURVEY
        warm = WarmParent(workers, env, tests) if forks else None
        try:
            plan = await planning.make(request, workers, env, earlier.wanted)
        except GpuError as trouble:
            if earlier.suites:
                raise
            self._begin(trouble.facts, gpu_error=trouble.error)
            self._pass_on({})
            return None
        resume.check(earlier, plan, request)
        files, surroundings = self._fingerprint(plan, workers, env)
        self._begin(plan.facts, build=plan.build, wanted=plan.wanted, tests=list(request.tests))
        resume.prepare(journal, plan, files, surroundings, env["PYTHONHASHSEED"])
        if request.role is not Role.SURVEY:
            await local.run(self._context(plan, workers, warm, env), plan.suites)
        for remark in plan.policy.remarks():
            journal.note(remark)
        if not request.tests:
            timings.learn(plan.timings_file, journal.results)
        self._pass_on({suite.name: shares.load(suite, _machine(plan)) for suite in plan.suites})
        return plan

    def _fingerprint(self, plan: Plan, workers: Workers, env: dict[str, str]) -> tuple[dict[str, str], dict[str, str]]:
        request = self._request
        if request.role is Role.SHARE:  # other tasks are at work in the tree, and the survey has looked at it
            return {}, self._journal.results.environment
        starts = ((each.name, each.start) for each in plan.suites)
        scripts = {f"{name}.py": Path(each.cwd, each.script) for name, each in starts if isinstance(each, Launch)}
        installed = scripts.items() if request.kind == "pytest" else ()  # they may lie outside the project
        files, named = fingerprint.survey(itertools.chain(self._inputs(), installed))
        variables = fingerprint.of_variables(env, named, [workers.scratch, *request.temporary])
        return files, {**variables, **plan.surroundings}

    def _inputs(self) -> Iterator[tuple[str, Path]]:
        kind, ours = KINDS[self._request.kind], [self._out, timings.site_file(self._request.environ, "").parent]
        return kind.inputs(kind.folder(self._request.source)).files(ours)

    def _pass_on(self, loads: dict[str, shares.Load]) -> None:
        if self._request.role is Role.SURVEY:
            (self._out / spread.LOADS).write_text(json.dumps(loads))

    async def _use_slurm(self, for_suites: bool) -> None:
        """A killed runner may have left tasks, whichever backend is to go on."""
        journal = self._journal
        tasks = spread.Spread(self._request, self._request.early_settings, self._out, journal)
        async with tasks.watch():
            await (tasks.adopt() if self._mode is Mode.RESUME else tasks.discard())
            if for_suites:
                surveyed, loads = await tasks.survey()
                self._begin(host.Facts(**surveyed.facts), **surveyed.fields("gpu_error", "build", "wanted", "tests"))
                for name in journal.results.by_name().keys() - surveyed.by_name().keys():
                    journal.replace(name)
                journal.take(surveyed)
                journal.run(**surveyed.fields("files", "environment", "hash_seed", "retries"))
                await tasks.run(loads)

    def _context(self, plan: Plan, workers: Workers, warm: WarmParent | None, env: dict[str, str]) -> Context:
        facts = plan.facts
        return Context(
            settings=plan.settings,
            policy=plan.policy,
            journal=self._journal,
            pool=Pool(_machine(plan)),
            workers=workers,
            warm=warm,
            out=self._out,
            gpu_env=functools.partial(environment.for_gpus, facts.accelerator or "cpu", facts.gpus or 0, env),
            tests=list(self._request.tests),
            began=self._stopper.began - self._earlier_seconds,
        )

    async def _run_reference(self, python: str | None) -> None:
        request = reference.request_for(self._request, python, self._journal.results) if python else None
        if request is None:
            return
        out = self._out / folder.REFERENCE
        try:
            with folder.claim(out, Mode.OVERWRITE) as theirs:
                other = _Run(request, out, theirs, Mode.OVERWRITE)
                other._stopper = self._stopper
                async with Workers(request.python) as workers:
                    await other._run_suites(workers, _environment(request, workers))
                theirs.run(interrupted="")
                folder.save(out, theirs.results)
            reference.mark(self._journal, theirs.results)
        except UsageError as error:
            self._journal.note(f"the reference could not be used: {error}")

    async def _run_command(self, text: str, workers: Workers, env: dict[str, str]) -> None:
        request = self._request
        facts = host.Facts(**host.cpu_facts(), **request.assumed)
        settings = request.configuration.settings_for(facts)
        if self._mode is Mode.RESUME and self._journal.results.suites:
            raise OtherRun("a test command that runs as it was written cannot go on in the middle")
        self._begin(facts, repeat="")
        env = {**env, "MAX_JOBS": str(settings.jobs or host.cores())}
        await command.run(text, workers, env, request.source, self._out, self._journal, settings.suite_limit(0))

    def _begin(self, facts: host.Facts, **fields: object) -> None:
        request, journal = self._request, self._journal
        settings = request.configuration.settings_for(facts)
        self._stopper.set_deadline(settings.deadline)
        if self._mode is Mode.OVERWRITE:
            folder.clear(self._out, journal)
        words = ["torchgate", "run", "--source", str(request.source.absolute()), "--python", request.python]
        if request.kind != PYTORCH:
            words += ["--kind", request.kind] + [f"--args={shlex.join(request.args)}"] * bool(request.args)
        start = {
            "kind": request.kind,
            "max_failed_tests": settings.max_failed_tests,
            "allowed_broken": settings.allow_missing_failures,
            "max_flaky": settings.max_flaky,
            "facts": asdict(facts),
            "node": request.environ.get("SLURMD_NODENAME") or platform.node(),
            "source": str(request.source.absolute()),
            "repeat": f'{request.repeat_prefix}{shlex.join(words)} --out "$(mktemp -d)"',
        }
        journal.run(**{"interrupted": KILLED, "gpu_error": "", "notes": [], **start, **fields})
        self._has_begun = True
        for override in request.configuration.overrides_for(facts):
            if override.layer is Layer.SITE:
                values = ", ".join(f"{name} = {value}" for name, value in override.values.items())
                journal.note(f"{values} (site: {override.origin})")
        folder.save(self._out, journal.results)  # what a killed runner leaves says "interrupted"


def _machine(plan: Plan) -> Machine:
    return Machine(plan.settings.jobs or 1, host.memory(), plan.facts.gpus or 0)
