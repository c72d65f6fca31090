"""Run one test of an earlier run again, to debug it."""

from __future__ import annotations

import contextlib
import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from torchgate.cli import common
from torchgate.config import settings
from torchgate.config.request import Request
from torchgate.config.rules import files
from torchgate.formats.reports.wording import printable_lines
from torchgate.kinds.registry import KINDS
from torchgate.model.results import Outcome, Result, Results
from torchgate.pipeline import invocation
from torchgate.runner.stopper import Stopper
from torchgate.runner.trials import Trials
from torchgate.runner.workers import Workers
from torchgate.store import folder
from torchgate.tools import kept_tests
from torchgate.tools.rerun import jobs, plain, start
from torchgate.tools.rerun.target import Target, find
from torchgate.util.errors import UsageError, prefixed

UNTESTED, INTERRUPTED = 125, 130  # at these, git bisect run skips the commit, and stops


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("path", type=Path, metavar="DIR", help="the results folder of the run")
    parser.add_argument("test", metavar="TEST", help="as SUITE::Class.test_name, or as much of that as tells it apart")
    job = parser.add_mutually_exclusive_group()
    job.add_argument("--repeat", default="1", metavar="N", help="run it N times, and give the failure rate")
    job.add_argument("--bisect", action="store_true", help="find the earlier test that makes it fail")
    job.add_argument("--print", action="store_true", help="print a plain command for it, and run nothing")
    parser.add_argument("--pdb", action="store_true", help="open the debugger where it fails")
    parser.add_argument("--source", type=Path, metavar="TREE", help="the sources (default: those of the run)")
    parser.add_argument("--python", help="the Python that runs it (default: that of the run)")
    parser.add_argument("--args", metavar="TEXT", help="arguments in place of those of the run")


def main(options: Namespace) -> int:
    with prefixed("--repeat"):
        options.repeat = settings.positive(options.repeat)
    results = folder.load(options.path)
    if options.pdb and (options.bisect or options.print or not KINDS[results.origin.kind].runs_in_python):
        raise UsageError("--pdb is for a Python test that is run, so not for --bisect, --print or CTest")
    target = find(results, options.test)
    with _request(results, options) as request:
        result = _run(request, results, target, options)
    if result is None:
        return INTERRUPTED
    is_untested = result.outcome in jobs.UNTESTED
    if is_untested or not options.print:
        why = f": {result.message.strip()}" if is_untested else ""
        line = printable_lines(f"torchgate: {target}: {result.outcome.value}{why}")
        print(line, file=sys.stderr if options.print else sys.stdout)
    return UNTESTED if is_untested else common.REJECTED if jobs.has_failed(result) else common.ACCEPTED


def _run(request: Request, results: Results, target: Target, options: Namespace) -> Result | None:
    """None if a signal ended it."""
    done: list[Result] = []
    printed: list[str] = []

    async def job(trials: Trials, workers: Workers) -> Result:
        if options.print:
            printed.append(plain.command(trials.launch, target, request.python, workers.scratch, os.environ))
            return Result(Outcome.PASSED)
        if options.bisect:
            return await jobs.bisect(trials, target)
        return await jobs.repeat(trials, target, options.repeat, options.pdb)

    async def work() -> None:
        done.append(await start.with_trials(request, results, target, job))

    Stopper().run(work)
    if options.print and done and done[0].outcome not in jobs.UNTESTED:
        if not printed:
            raise UsageError(f"there is no plain command for {target}, which is a function in run_test.py")
        print(*printed)
    return done[0] if done else None


@contextlib.contextmanager
def _request(results: Results, options: Namespace) -> Iterator[Request]:
    """The tests that an installation has kept go before its build folder, which another build may have taken."""
    archive = Path(results.origin.invocation.get("kept_tests") or Path(results.origin.folder, kept_tests.ARCHIVE))
    is_kept = bool(results.origin.folder) and archive.is_file()
    with contextlib.ExitStack() as stack:
        source = options.source or Path(results.origin.source)
        if is_kept and not options.source:
            source = stack.enter_context(kept_tests.unpacked(archive, stays=options.print))
        then = invocation.read(results, source)
        if not options.source and not source.exists():
            raise UsageError(f"the tested tree {source} is gone; name it, or another with its patches, with --source")
        KINDS[results.origin.kind].folder(source)
        then = kept_tests.installed(then, source) if is_kept else then
        with prefixed("--python" if options.python else "the Python of the run is gone; name one with --python"):
            then = replace(then, python=settings.program(options.python or then.python))
        then = replace(then, module_paths={}) if options.python else then  # they may be for another version
        then = then if options.args is None else replace(then, args=list(settings.words(options.args)))
        yield invocation.request(then, results.origin.kind, source, os.environ, files.load(os.environ))
