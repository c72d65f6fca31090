"""The backend that runs the suites on this machine."""

from __future__ import annotations

import functools
import itertools
import math
import os
import sys
from dataclasses import replace
from pathlib import Path

from torchgate.config.host import Facts
from torchgate.config.rules import lapsed
from torchgate.formats.reports.wording import printable
from torchgate.kinds import environment
from torchgate.model import events
from torchgate.model.results import Fingerprint
from torchgate.pipeline import baseline, budget, reference, resume
from torchgate.pipeline import plan as planning
from torchgate.pipeline.plan import Plan, Unfit
from torchgate.pipeline.run import Backend, Run
from torchgate.runner.clock import CLOCK
from torchgate.runner.context import Context
from torchgate.runner.model import Launch
from torchgate.runner.pool import Pool
from torchgate.runner.run import prepare_fork_server, run_suites
from torchgate.runner.workers import ForkServer, Workers
from torchgate.store import fingerprint, folder, timings
from torchgate.store.folder import Mode
from torchgate.store.pulse import Pulse
from torchgate.util.errors import UsageError
from torchgate.worker.kernel_faults import KERNELS

SYSTEM = {"os": "the operating system", "kernel": "the kernel", "libc": "the C library", "gpu_driver": "the GPU driver"}


class Local(Backend):
    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self.workers = Workers(run.request.python, run.journal.secrets.marks)
        self.plan: Plan | None = None  # it stays None for a build that is unfit
        self._fork_server: ForkServer | None = None
        self._seen_loaded: set[str] = set()
        self._tests = run.request.source.resolve()

    async def __aexit__(self, *_: object) -> None:
        await self.workers.__aexit__()

    async def prepare(self) -> None:
        early = self.request.early_settings
        if early.budget and early.budget < (early.deadline or math.inf):  # until the run begins
            self.run.stopper.set_deadline(early.budget, "budget")
        self._show(Pulse("preparing"))
        folder.check_space(self.workers.scratch)
        self._fork_server = self.start_fork_server()
        try:
            self.plan = plan = await self.make_plan()
        except Unfit as trouble:
            earlier = self.journal.results
            if earlier.suites and not trouble.missing:
                raise
            facts = Facts(**earlier.origin.facts) if earlier.suites else trouble.facts
            self.run.begin(facts, earlier.selection, trouble.missing, trouble.gpu_error)
            return
        now, parts = self.fingerprint(plan), self.journal.results.selection.parts
        self.run.begin(plan.facts, replace(plan.selection(self.request), parts=parts))
        if kept := resume.prepare(self.journal, plan, now):
            self.tell(kept)
        self._tests = self.run.kind.folder(self.request.source)
        self._seen_loaded = set(self.journal.results.fingerprint.loaded)
        for remark in environment.remarks(self.request.environ):
            self.journal.note(remark)

    def tell(self, text: str) -> None:
        self.journal.note(text)
        print(f"torchgate: {printable(text)}", file=sys.stderr, flush=True)

    def start_fork_server(self) -> ForkServer | None:
        settings = self.request.early_settings
        launch = self.run.kind.fork_server(planning.base(self.request, self.workers))
        return ForkServer(self.workers, launch) if launch and settings.fork and settings.retries else None

    async def make_plan(self) -> Plan:
        plan = await planning.make(self.request, self.workers, also=self.journal.results.selection.wanted)
        resume.check(self.journal.results, plan, self.request, resume.MACHINE)
        return plan

    def fingerprint(self, plan: Plan) -> Fingerprint:
        request = self.request
        scripts = ((each.name, each.start.command.script) for each in plan.suites if isinstance(each.start, Launch))
        elsewhere = ((f"{name}.py", Path(script)) for name, script in scripts if os.path.isabs(script))
        files = fingerprint.of_files(itertools.chain(self.run.inputs(), elsewhere))
        variables = fingerprint.of_environment(plan.env, request.environ, self._temporary, self.journal.secrets)
        system = {name: str(getattr(plan.facts, fact)) for fact, name in SYSTEM.items()}
        python = {"the tested Python": fingerprint.of_text(os.path.dirname(request.python), request.temporary)}
        return Fingerprint(
            plan.build, files, {**variables, **system, **python, **plan.surroundings}, plan.settings.retries
        )

    @property
    def _temporary(self) -> list[Path]:
        return [self.workers.scratch, self.workers.scratch.resolve(), *self.request.temporary]

    def _note_loaded(self, paths: set[str]) -> None:
        """Not what is new in each run, nor the tests' own files, which the fingerprint has."""
        new = {}
        for path in map(Path, paths - self._seen_loaded):
            is_of_the_tests = path.is_relative_to(self._tests) and "-packages" not in str(path)
            if path.exists() and not is_of_the_tests and not any(map(path.is_relative_to, self._temporary)):
                new[str(path)] = fingerprint.of_loaded(str(path))
        self._seen_loaded |= paths
        if new:
            self.journal.add(events.Loaded(new))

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
            show=self._show,
            note_loaded=self._note_loaded,
        )
        await prepare_fork_server(context, plan.suites)
        if plan.settings.budget:
            old = self.run.baseline or baseline.load(plan.settings)
            await budget.Budget(context, plan, self.run.began_on_clock, old).spend()
        else:
            await run_suites(context, plan.suites)
        context.note_fallbacks()
        rules = self.request.configuration.rules if self.run.kind.is_pytorch else ()
        whole = (suite for suite in self.journal.results.suites.values() if suite.done and not suite.is_partial)
        suites = (suite for suite in whole if suite.name != KERNELS)  # its rules end where a fault was mended
        for remark in [*plan.remarks(), *lapsed.notes(rules, plan.facts, suites)]:
            self.journal.note(remark)
        if not self.request.tests:
            timings.learn(plan.timings_file, self.journal.results, context.gpu_parts)

    def _show(self, now: Pulse) -> None:
        if seconds := (self.plan.settings if self.plan else self.request.early_settings).budget:
            now = replace(now, left=max(0, self.run.began_on_clock + seconds - CLOCK.now()), is_budget=True)
        self.run.show(now)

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
            theirs.add(events.Ended(round(theirs.results.elapsed, 1)))
            folder.save(out, theirs.results)
        reference.mark(self.journal, theirs.results)
