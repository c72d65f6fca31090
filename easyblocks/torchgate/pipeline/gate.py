"""The way into the pipeline, for the easyblocks and the command line."""

from __future__ import annotations

import asyncio
import sys
import tempfile
from pathlib import Path

from torchgate.config.host import Facts
from torchgate.config.request import Request
from torchgate.config.rules.names import Names
from torchgate.formats.reports.wording import printable
from torchgate.kinds.registry import KINDS
from torchgate.model import events
from torchgate.model.results import Results
from torchgate.pipeline import baseline, smoke, watch
from torchgate.pipeline import plan as planning
from torchgate.pipeline.command import AsWritten
from torchgate.pipeline.local import Local
from torchgate.pipeline.run import Run, supervise
from torchgate.pipeline.slurm import Slurm, has_tasks
from torchgate.runner.tasks import Tasks
from torchgate.runner.workers import Workers
from torchgate.store import fingerprint
from torchgate.store.folder import Mode
from torchgate.store.pulse import Pulse
from torchgate.util.errors import hint

BACKENDS = {"local": Local, "slurm": Slurm}


def plan(request: Request) -> planning.Plan:
    async def work() -> planning.Plan:
        async with Workers(request.python) as workers:
            return await planning.make(request, workers)

    return asyncio.run(work())


def list_tests(request: Request) -> planning.Plan:
    """The plan, after its policy has seen the tests of each suite. The request must select none of them."""
    backends = []

    async def work(run: Run) -> None:
        backends.append(Local(run))
        await backends[0].work()

    with tempfile.TemporaryDirectory() as out:
        supervise(request, Path(out), Mode.NEW, work)
    return backends[0].plan or plan(request)


def run(request: Request, out: Path, mode: Mode = Mode.NEW) -> Results:
    if request.command is None:
        KINDS[request.kind].folder(request.source)
    return supervise(request, out, mode, _work)


async def _work(run: Run) -> None:
    request, journal = run.request, run.journal
    early = request.early_settings
    old = run.baseline = baseline.load(early)  # first, since the run may overwrite it
    backend_type = BACKENDS[early.backend] if request.command is None else AsWritten
    if backend_type is not Slurm and has_tasks(run.out):  # of a runner that was killed
        run.stopper.set_deadline(early.deadline)
        async with Slurm(run) as earlier:
            await earlier.adopt()
    try:
        async with Tasks() as beside:
            beside.start(watch.refresh_summary(run))
            beside.start(watch.fail_fast(run, old))
            await (backend := backend_type(run)).work()
    finally:
        if run.has_begun and journal.results.fingerprint.files:
            journal.add(events.Wrote(fingerprint.written(run.inputs(), journal.results.fingerprint.files)))
    settings = request.configuration.settings_for(Facts(**journal.results.origin.facts))
    if settings.baseline and journal.results.suites:
        old = old if old and settings.baseline == early.baseline else baseline.read(settings.baseline)
        journal.add(events.ComparedWithBaseline(baseline.compare(old, journal.results, settings.baseline)))
    if request.with_smoke_checks:
        run.show(Pulse(doing="running the smoke checks"))
        checks = await smoke.check(request.python, request.environ, request.configuration, request.early_facts, old)
        journal.add(events.SmokeChecked(checks))
    if any(request.tests) and not journal.results.sample:
        _note_unknown_tests(run, backend.plan if isinstance(backend, Local) else None)


def _note_unknown_tests(run: Run, plan: planning.Plan | None) -> None:
    """Only a plan that ran on this node knows the tests that were not selected."""
    selected = Names(test for suite in run.journal.results.suites.values() for test in suite.tests)
    for glob in filter(None, run.request.tests):
        if not selected.select(glob):
            listed = plan.policy.listed_tests(plan.names) if plan else ()
            run.journal.note(text := f"no test matches --test {glob}{hint(glob, listed)}")
            print(f"torchgate: {printable(text)}", file=sys.stderr)  # the summary shows only the first notes
