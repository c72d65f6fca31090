"""The pipeline: discover, apply the rules, run, record. The easyblock and the command line both call it."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import resource
import shlex
import signal
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from torchgate import folder, host
from torchgate import plan as planning
from torchgate.errors import UsageError
from torchgate.journal import Journal
from torchgate.plan import Plan
from torchgate.results import Results, Status
from torchgate.rules.excludes import DisabledTests
from torchgate.rules.files import Configuration
from torchgate.rules.model import Layer
from torchgate.rules.policy import Policy
from torchgate.runner import command, local
from torchgate.runner.context import Context
from torchgate.runner.pool import Pool
from torchgate.runner.schedule import Machine
from torchgate.runner.warm import WarmParent
from torchgate.runner.workers import Workers
from torchgate.suites import environment, probe, pytorch, timings

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@dataclass(frozen=True)
class Request:
    source: Path
    python: str
    environ: Mapping[str, str]
    configuration: Configuration
    suites: Sequence[str] = ()
    tests: Sequence[str] = ()
    run_test_args: Sequence[str] = ()
    assumed: Mapping[str, Any] = field(default_factory=dict)
    command: str | None = None  # a shell command, to run in the source folder in place of the suites
    repeat_prefix: str = ""  # what a shell needs before a command that runs a test again


class Interrupted(Exception):
    """A signal ended the run. If it had begun, its results have been saved."""

    def __init__(self, results: Results | None) -> None:
        self.results = results


class _GpuError(Exception):
    def __init__(self, facts: host.Facts, error: str) -> None:
        self.facts, self.error = facts, error


def plan(request: Request) -> Plan:
    async def work() -> Plan:
        async with Workers(request.python) as workers:
            return await _plan(request, workers, environment.for_tests(request.environ, workers.scratch))

    try:
        return asyncio.run(work())
    except _GpuError as trouble:
        raise UsageError(f"PyTorch cannot initialise a GPU that is visible here: {trouble.error}") from None


def run(request: Request, out: Path, overwrite: bool = False) -> Results:
    if request.command is None:
        probe.test_folder(request.source)
    folder.check(out, overwrite)
    with _many_files():
        return _Run(request, out.absolute(), overwrite).execute()


async def _plan(request: Request, workers: Workers, env: dict[str, str]) -> Plan:
    tests = probe.test_folder(request.source)
    asked = probe.Probe(workers, request.python, env, tests)
    facts, gpu_error = await asked.facts()
    if gpu_error:
        raise _GpuError(facts, gpu_error)
    facts = replace(facts, **request.assumed)
    settings = request.configuration.settings_for(facts)
    settings = replace(settings, jobs=settings.jobs or host.cores())
    rocm = facts.accelerator == "rocm"
    extra = {"MAX_JOBS": str(settings.jobs), **({"PYTORCH_TEST_WITH_ROCM": "1"} if rocm else {})}
    tree = await asked.suites(request.run_test_args, extra)

    disabled = DisabledTests(tests, facts.accelerator)
    policy = Policy(request.configuration.rules_for(facts), planning.names_in(tree), disabled)
    wanted = planning.wanted(tree, settings.profile, request.suites)
    excluded = planning.exclusions(tree, wanted, policy)
    chosen = [suite for suite in tree["suites"] if suite["name"] in wanted and suite["name"] not in excluded]
    handler = pytorch.TreeHandler(str(tests), {**env, **extra}, request.run_test_args, workers.scratch)
    known = timings.load(_timings_file(request, facts))
    return Plan(facts, settings, policy, pytorch.suites(chosen, handler, known, facts), excluded)


def _timings_file(request: Request, facts: host.Facts) -> Path:
    return timings.site_file(request.environ, (facts.accelerator if facts.gpus else None) or "cpu")


class _Run:
    def __init__(self, request: Request, out: Path, overwrite: bool) -> None:
        self._request, self._out, self._overwrite = request, out, overwrite
        self._began = time.monotonic()
        self._journal: Journal | None = None
        self._stopped_by = ""
        self._signalled = False
        self._alarm: asyncio.TimerHandle | None = None

    def execute(self) -> Results:
        handlers = {number: signal.getsignal(number) for number in STOP_SIGNALS}
        try:
            with contextlib.suppress(asyncio.CancelledError):
                asyncio.run(self._supervise([number for number in handlers if handlers[number] != signal.SIG_IGN]))
            if self._journal is None:
                raise Interrupted(None) if self._signalled else UsageError(f"{self._stopped_by} before any test")
            self._journal.run(interrupted=self._stopped_by, seconds=round(time.monotonic() - self._began, 1))
            folder.save(self._out, self._journal.results)
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
            if self._journal:
                self._journal.close()
        if self._signalled:
            raise Interrupted(self._journal.results)
        return self._journal.results

    async def _supervise(self, signals: list[signal.Signals]) -> None:
        async with Workers(self._request.python) as workers:
            folder.check_space(workers.scratch)
            self._task = asyncio.ensure_future(self._work(workers))
            for number in signals:
                asyncio.get_running_loop().add_signal_handler(number, self._stop, f"it got {number.name}", True)
            await self._task

    def _stop(self, reason: str, signalled: bool) -> None:
        if not self._stopped_by and self._task.cancel():
            self._stopped_by, self._signalled = reason, signalled

    def _set_deadline(self, seconds: float | None) -> None:
        if self._alarm:
            self._alarm.cancel()
        if seconds:
            reason = f"it reached its deadline of {seconds:g} s"
            self._alarm = asyncio.get_running_loop().call_at(self._began + seconds, self._stop, reason, False)

    async def _work(self, workers: Workers) -> None:
        request = self._request
        env = environment.for_tests(request.environ, workers.scratch)
        early = request.configuration.settings_for(host.Facts())
        self._set_deadline(early.deadline)
        if request.command is not None:
            await self._run_command(request.command, workers, env)
            return
        warm = WarmParent(workers, env, probe.test_folder(request.source)) if early.fork and early.retries else None
        try:
            plan = await _plan(request, workers, env)
        except _GpuError as trouble:
            self._open(trouble.facts).run(gpu_error=trouble.error)
            return
        journal, settings, facts = self._open(plan.facts), plan.settings, plan.facts
        for name, reason in plan.excluded.items():
            journal.suite(name, status=Status.EXCLUDED, reason=reason)
        pool = Pool(Machine(settings.jobs or 1, host.memory(), facts.gpus or 0))
        gpu_env = functools.partial(environment.for_gpus, facts.accelerator or "cpu", facts.gpus or 0, env)
        context = Context(settings, plan.policy, journal, pool, workers, warm, self._out, gpu_env, list(request.tests))
        await local.run(context, plan.suites)
        for remark in plan.policy.remarks():
            journal.note(remark)
        if not request.tests:
            timings.learn(_timings_file(request, facts), journal.results)

    async def _run_command(self, text: str, workers: Workers, env: dict[str, str]) -> None:
        request = self._request
        facts = host.Facts(**host.cpu_facts(), **request.assumed)
        settings, journal = request.configuration.settings_for(facts), self._open(facts)
        journal.run(repeat="")
        env = {**env, "MAX_JOBS": str(settings.jobs or host.cores())}
        await command.run(text, workers, env, request.source, self._out, journal, settings.suite_limit(0))

    def _open(self, facts: host.Facts) -> Journal:
        request, settings = self._request, self._request.configuration.settings_for(facts)
        self._set_deadline(settings.deadline)
        self._journal = journal = folder.create(self._out, self._overwrite)
        words = ["torchgate", "run", "--source", str(request.source.absolute()), "--python", request.python]
        journal.run(
            max_failed_tests=settings.max_failed_tests,
            allowed_broken=settings.allow_missing_failures,
            facts=asdict(facts),
            source=str(request.source.absolute()),
            repeat=f'{request.repeat_prefix}{shlex.join(words)} --out "$(mktemp -d)"',
        )
        for override in request.configuration.overrides_for(facts):
            if override.layer is Layer.SITE:
                values = ", ".join(f"{name} = {value}" for name, value in override.values.items())
                journal.note(f"{values} (site: {override.origin})")
        folder.save(self._out, journal.results)  # what a killed runner leaves says "interrupted"
        return journal


@contextlib.contextmanager
def _many_files() -> Iterator[None]:
    """Each worker takes two of our descriptors, and a large node has hundreds of workers."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 1 << 16)), hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
