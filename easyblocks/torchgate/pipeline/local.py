"""The backend that runs the suites on this machine."""

from __future__ import annotations

import functools
import itertools
import math
import os
from dataclasses import replace
from pathlib import Path

from torchgate.config.host import Facts
from torchgate.config.rules import lapsed
from torchgate.kinds import environment
from torchgate.pipeline import baseline, budget, reference, resume
from torchgate.pipeline import plan as planning
from torchgate.pipeline.plan import Plan, Unfit
from torchgate.pipeline.run import Backend, Run
from torchgate.runner.context import Context
from torchgate.runner.fork_server import ForkServer
from torchgate.runner.model import Launch
from torchgate.runner.pool import Pool
from torchgate.runner.run import confirm_the_rest, run_suites
from torchgate.runner.workers import Workers
from torchgate.store import fingerprint, folder, timings
from torchgate.store.folder import Mode
from torchgate.store.pulse import Pulse
from torchgate.util.errors import UsageError


class Local(Backend):
    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self.workers = Workers(run.request.python, run.journal.secrets.marks)
        self.plan: Plan | None = None  # it stays None for a build that is unfit
        self._fork_server: ForkServer | None = None

    async def __aexit__(self, *_: object) -> None:
        await self.workers.__aexit__()

    async def prepare(self) -> None:
        early = self.request.early_settings
        if early.budget and early.budget < (early.deadline or math.inf):  # until the run begins
            self.run.stopper.set_deadline(early.budget, "budget")
        folder.check_space(self.workers.scratch)
        self._fork_server = self.start_fork_server()
        try:
            self.plan = plan = await self.make_plan()
        except Unfit as trouble:
            earlier = self.journal.results
            if earlier.suites and not trouble.fields["missing"]:
                raise
            self.run.begin(Facts(**earlier.facts) if earlier.suites else trouble.facts, **trouble.fields)
            return
        files, surroundings = self.fingerprint(plan)
        suites = {"wanted": plan.wanted, "names": plan.names, "left_out": list(plan.left_out)}
        self.run.begin(plan.facts, build=plan.build, tests=list(self.request.tests), **suites)
        resume.prepare(self.journal, plan, files, surroundings)
        for remark in environment.remarks(self.request.environ):
            self.journal.note(remark)

    def start_fork_server(self) -> ForkServer | None:
        settings, launch = (
            self.request.early_settings,
            self.run.kind.fork_server(planning.base(self.request, self.workers)),
        )
        return ForkServer(self.workers, launch) if launch and settings.fork and settings.retries else None

    async def make_plan(self) -> Plan:
        plan = await planning.make(self.request, self.workers, also=self.journal.results.wanted)
        resume.check(self.journal.results, plan, self.request, resume.MACHINE)
        return plan

    def fingerprint(self, plan: Plan) -> tuple[dict[str, str], dict[str, str]]:
        """Of the files, and of all else that the results depend on."""
        scripts = ((each.name, each.start.command.script) for each in plan.suites if isinstance(each.start, Launch))
        elsewhere = ((f"{name}.py", Path(script)) for name, script in scripts if os.path.isabs(script))
        files, named = fingerprint.of_files(itertools.chain(self.run.inputs(), elsewhere))
        variables = fingerprint.of_variables(plan.env, named, [self.workers.scratch, *self.request.temporary])
        return files, {**variables, **plan.surroundings}

    async def execute(self) -> None:
        await self.run_suites()
        if self.plan and (python := self.plan.settings.reference):
            try:
                await self._try_reference(python)
            except UsageError as error:
                self.journal.note(f"the reference could not be used: {error}")

    async def run_suites(self) -> None:
        if not (plan := self.plan):
            return
        context = Context(
            settings=plan.settings,
            policy=plan.policy,
            journal=self.journal,
            pool=Pool(plan.machine),
            workers=self.workers,
            fork_server=self._fork_server,
            out=self.run.out,
            gpu_env=functools.partial(environment.for_gpus, plan.facts, plan.env),
            tests=list(self.request.tests),
            began=self.run.began,
            show=self.run.show,
        )
        if plan.settings.budget:
            await budget.spend(context, plan, self.run.stopper.began, self.run.baseline or baseline.load(plan.settings))
        else:
            await run_suites(context, plan.suites)
        await confirm_the_rest(replace(context, budget=None, fork_server=None), plan.suites)
        rules = self.request.configuration.rules if self.run.kind.has_catalogue else ()
        suites = (suite for suite in self.journal.results.suites.values() if suite.done and not suite.is_partial)
        for remark in [*plan.remarks(), *lapsed.notes(rules, plan.facts, suites)]:
            self.journal.note(remark)
        if not self.request.tests:
            timings.learn(plan.timings_file, self.journal.results)

    async def _try_reference(self, python: str) -> None:
        reference.unmark(self.journal)
        if not (request := reference.request_for(self.request, python, self.journal.results)):
            return
        out = self.run.out / folder.REFERENCE
        with folder.claim(out, Mode.OVERWRITE) as theirs:
            run = Run(request, out, theirs, Mode.OVERWRITE, self.run.stopper)
            run.show = lambda now: self.run.show(replace(now, doing="trying the failures on the reference"))
            run.show(Pulse())
            async with Local(run) as other:
                await other.prepare()
                await other.run_suites()
            theirs.run(interrupted="")
            folder.save(out, theirs.results)
        reference.mark(self.journal, theirs.results)
