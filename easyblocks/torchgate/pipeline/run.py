"""The steps of every run: a backend prepares and executes, and then the run is finished."""

from __future__ import annotations

import platform
import time
from collections.abc import Awaitable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any, Callable

from torchgate import __version__
from torchgate.config.host import Facts
from torchgate.config.request import Request
from torchgate.config.rules.model import Layer
from torchgate.config.settings import BEAR_ON_THE_VERDICT, Settings
from torchgate.kinds.registry import KINDS
from torchgate.model import events, unfinished, untested
from torchgate.model.results import Limits, Origin, Results, Selection, State
from torchgate.pipeline import invocation
from torchgate.runner.clock import CLOCK
from torchgate.runner.progress import Progress
from torchgate.runner.stopper import Stopper
from torchgate.store import folder, timings
from torchgate.store.folder import Mode
from torchgate.store.journal import Follower, Journal
from torchgate.store.pulse import Pulse
from torchgate.util.errors import UsageError


class Interrupted(Exception):
    """A signal ended the run. If it had begun, its results have been saved."""

    def __init__(self, results: Results | None) -> None:
        self.results = results


@dataclass
class Run:
    request: Request
    out: Path
    journal: Journal
    mode: Mode
    stopper: Stopper = field(default_factory=Stopper)
    has_begun: bool = False
    baseline: Results | None = None
    task_journals: Follower = field(default_factory=Follower)
    show: Callable[[Pulse], None] = field(default=lambda _: None)

    def __post_init__(self) -> None:
        self.kind = KINDS[self.request.kind]
        self.journal.secrets = self.request.secrets
        self.began = self.stopper.began - self.journal.results.elapsed  # a resumed run's clock goes on
        self.began_on_clock = CLOCK.now()  # for limits, which stands still while the job is suspended

    def results_so_far(self) -> Results | None:
        """Including those of Slurm tasks that are still running."""
        return folder.with_tasks(self.out, self.journal.results, self.task_journals) if self.has_begun else None

    def inputs(self) -> Iterator[tuple[str, Path]]:
        ours = [self.out, timings.site_file(self.request.environ, "").parent, Path("/dev/stdout"), Path("/dev/stderr")]
        return self.kind.inputs(self.kind.folder(self.request.source)).files(ours)

    def begin(self, facts: Facts, selection: Selection, missing: Sequence[str] = (), gpu_error: str = "") -> None:
        """The first write to the folder. Up to here, an error leaves it as it was."""
        request, journal = self.request, self.journal
        settings = request.configuration.settings_for(facts)
        budget = settings.budget if request.command is None else None
        self.stopper.set_deadline(settings.deadline)
        if self.mode is Mode.OVERWRITE:
            folder.clear(self.out, journal)
        began = events.Began(
            origin=self._origin(facts, settings),
            limits=Limits(**settings.limits()),
            selection=replace(selection, filter=journal.secrets.hide(_filter(request))),
            seconds=journal.results.seconds,
            sample=untested.of_sample(journal.results, budget, settings.seed) if budget else None,
            missing=list(missing),
            gpu_error=gpu_error,
        )
        journal.add(began)
        self.has_begun = True
        for override in (each for each in request.configuration.overrides_for(facts) if each.layer is Layer.SITE):
            values = [f"{name} = {value}" for name, value in override.values.items() if name in BEAR_ON_THE_VERDICT]
            if values:
                journal.note(f"{', '.join(values)} (site: {override.origin})")
        folder.save(self.out, unfinished.shown(journal.results, State.WAS_GOING))  # which a killed runner leaves

    def _origin(self, facts: Facts, settings: Settings) -> Origin:
        request = self.request
        rules = filter(self.kind.takes, request.configuration.rules_for(facts))
        began = timestamp(time.time() - (time.monotonic() - self.stopper.began))
        earlier = self.journal.results.origin.started
        is_supervised = request.command is None  # or else no test of it can be run again
        return Origin(
            version=__version__,
            kind=request.kind,
            sandcastle=request.environ.get("SANDCASTLE") == "1",
            started=earlier or began,
            resumed=began if earlier else "",
            node=node_name(request.environ),
            build_is_reused=request.build_is_reused,
            source=str(request.source.absolute()),
            folder=str(self.out) if is_supervised else "",
            invocation=invocation.record(request, settings) if is_supervised else {},
            facts=asdict(facts),
            rules=[self.journal.secrets.hide(rule.effect) for rule in rules],
        )

    def finish(self) -> Results:
        stopper, journal = self.stopper, self.journal
        if not self.has_begun:
            raise Interrupted(None) if stopper.signalled else UsageError(f"{stopper.reason} before any test")
        planned = journal.results.sample
        covered = untested.of_sample(journal.results, planned["budget"], planned["seed"]) if planned else None
        journal.add(events.Ended(round(time.monotonic() - self.began, 1), stopper.reason, covered))
        folder.save(self.out, results := unfinished.shown(journal.results))
        folder.tidy_reproducers(self.out, results)
        if stopper.signalled:
            raise Interrupted(results)
        return results


class Backend(AbstractAsyncContextManager[Any]):
    """Where the tests run. Leaving its ``async with`` ends all that it has started."""

    def __init__(self, run: Run) -> None:
        self.run, self.request, self.journal = run, run.request, run.journal

    async def prepare(self) -> None:
        """Learn the facts, begin the run, and enter the suites that are left to run in the journal."""
        raise NotImplementedError

    async def execute(self) -> None:
        raise NotImplementedError

    async def work(self) -> None:
        self.run.stopper.set_deadline(self.request.early_settings.deadline)
        async with self:
            await self.prepare()
            await self.execute()


def supervise(request: Request, out: Path, mode: Mode, work: Callable[[Run], Awaitable[None]]) -> Results:
    with folder.claim(out, mode) as journal:
        run = Run(request, out.absolute(), journal, mode)
        with Progress(run.out, run.stopper, request.colour) as progress:
            run.show = lambda now: progress.show(now, run.results_so_far())
            run.stopper.run(lambda: work(run))
            run.show(Pulse("writing the results"))
            return run.finish()


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds).astimezone().isoformat(timespec="seconds")


def node_name(environ: Mapping[str, str]) -> str:
    return environ.get("SLURMD_NODENAME") or platform.node()


def _filter(request: Request) -> str:
    args = [*request.args, *request.environ.get("PYTEST_ADDOPTS", "").split()]
    return " ".join(args) if KINDS[request.kind].filters_tests(args) else ""
