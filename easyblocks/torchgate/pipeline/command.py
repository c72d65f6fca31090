"""The backend for a test command whose runner torchgate cannot replace. It runs as it was written."""

from __future__ import annotations

import contextlib
import os
import re
import time
from dataclasses import replace
from pathlib import Path

from torchgate.config import host
from torchgate.formats.importers import lines
from torchgate.formats.importers import log as printed_results
from torchgate.model import events
from torchgate.model.results import Outcome, Results, Selection, SuiteResult
from torchgate.pipeline.local import Local
from torchgate.runner.context import log_name
from torchgate.runner.model import Launch
from torchgate.runner.process import ending, evidence
from torchgate.runner.workers import Workers
from torchgate.store.folder import Mode
from torchgate.store.journal import Journal
from torchgate.store.pulse import Pulse
from torchgate.util.errors import OtherRun
from torchgate.worker.protocol import Command

SUITE, TEST = "runtest", "<command>"
ONLY_PRINTED = "runtest is a custom command, so only the results that it printed are known"
LONGEST_SCRIPT = 1 << 16  # characters that are looked at
_PREPARATION = re.compile(r"^(\s*(cd|export|unset|source|ulimit) [^&;]*&&)*")
_ENDS_AT_A_FAILURE = re.compile(r"&&|\|\|\s*(exit|break)|\b(set|sh|bash) +(-\w*e|-o errexit)")


class AsWritten(Local):
    async def prepare(self) -> None:
        if self.run.mode is Mode.RESUME and self.journal.results.suites:
            raise OtherRun("a custom test command cannot be resumed")
        facts = host.Facts(**host.cpu_facts(), **host.system_facts(), **self.request.assumed)
        self.run.begin(facts, Selection())

    async def execute(self) -> None:
        request, workers = self.request, self.workers
        settings = request.configuration.settings_for(host.Facts(**self.journal.results.origin.facts))
        env = {
            **self.run.kind.environment(request.environ, workers.scratch),
            "MAX_JOBS": str(settings.jobs or host.cores()),
        }
        launch = Launch("main.shell", Command(request.command or "", env=env, cwd=str(request.source)))
        self.run.show(Pulse("running the custom command in runtest"))
        await _run(launch, workers, self.run.out, self.journal, settings.suite_limit(0))


async def _run(launch: Launch, workers: Workers, out: Path, journal: Journal, limit: float) -> None:
    """Its tests cannot be listed, so they are counted from its output. A failure that is not there breaks the suite."""
    key, command = (SUITE, None), launch.command.script
    journal.add(events.Registered(key, log_name(*key)))
    began, log = time.monotonic(), out / log_name(SUITE, None)
    process = workers.start(launch, log)
    process.send(Command(command))
    late = await process.next(limit) is None
    exit = replace(await process.stop(), stacks="")
    printed = printed_results.read(lines.read(log), SUITE, captured=True)
    has_failures = printed and any(suite.failed for suite in printed.suites.values())
    is_explained = exit.code == 1 and has_failures and not _ends_at_a_failure(command, Path(launch.command.cwd))
    journal.add(events.CountedFromOutput([ONLY_PRINTED, *(printed.inexact if printed else ())]))
    if late:
        journal.add(
            events.Broke(key, f"It was still running at the suite's time limit of {limit:g} s.{evidence(exit)}")
        )
    elif exit.code and not is_explained:
        journal.add(events.Broke(key, f"The command ended with {ending(exit)}.{evidence(exit)}"))
    elif printed and printed.interrupted:
        journal.add(events.Broke(key, f"Its output cannot be counted: {printed.interrupted}."))
    elif printed:
        journal.add(events.Dropped(key))
    else:
        journal.add(events.Listed(key, [TEST]))
        journal.add(events.Attempted(key, TEST, Outcome.PASSED, round(time.monotonic() - began, 1)))
    if printed:
        _enter(journal, printed)


def _ends_at_a_failure(command: str, folder: Path) -> bool:
    """Going by the command, and by the shell scripts that it names."""
    texts = [_PREPARATION.sub("", command)]
    for word in (word for word in re.findall(r"[\w./+-]+", command) if os.path.isfile(folder / word)):
        with contextlib.suppress(OSError), (folder / word).open(errors="replace") as file:
            text = file.read(LONGEST_SCRIPT)
            if word.endswith(".sh") or re.match(r"#!.*sh\b", text):
                texts.append(text)
    return any(map(_ENDS_AT_A_FAILURE.search, texts))


def _enter(journal: Journal, printed: Results) -> None:
    ours, node = journal.results.by_name(), journal.results.origin.node

    def as_ours(suite: SuiteResult) -> SuiteResult:
        variant = "output" if suite.key in journal.results.suites else suite.variant
        tests = {test: result._replace(node=node) for test, result in suite.tests.items()}
        return replace(suite, variant=variant, log=log_name(SUITE, None), tests=tests)

    for name, variants in printed.by_name().items():
        journal.add(events.Replaced(name, [*ours[name], *map(as_ours, variants)]))
