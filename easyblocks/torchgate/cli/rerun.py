"""Run one test of an earlier run again, to debug it.

The test gets the same Python, arguments and variables as in that run.
Exit codes: 0 passed, 1 failed, 125 skipped or could not run, 130 interrupted.

Examples:
  torchgate rerun results test_nn::TestNN.test_conv --pdb
  torchgate rerun results test_conv --repeat 20
"""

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
    parser.usage = "%(prog)s DIR TEST [OPTION]..."
    parser.add_argument("path", type=Path, metavar="DIR", help="the results folder of the run")
    parser.add_argument("test", metavar="TEST", help="SUITE::Class.test_name; leave out SUITE or Class if it is clear")
    how = common.group(parser, "how to run it")
    job = how.add_mutually_exclusive_group()
    job.add_argument("--repeat", default="1", metavar="N", help="run it N times, and print how often it fails")
    job.add_argument("--bisect", action="store_true", help="find the earlier test that makes it fail")
    job.add_argument("--print", action="store_true", help="only print a command that runs it without torchgate")
    how.add_argument("--pdb", action="store_true", help="open the debugger where it fails")
    add = common.group(parser, "what to change from the earlier run").add_argument
    add("--source", type=Path, metavar="TREE", help="use the sources in this folder")
    add("--python", help="use this Python")
    add("--args", metavar="TEXT", help="use these arguments for run_test.py, pytest or ctest")


def main(options: Namespace) -> int:
    with prefixed("--repeat"):
        options.repeat = settings.positive(options.repeat)
    results = folder.load(options.path)
    if options.pdb and (options.bisect or options.print or not KINDS[results.origin.kind].runs_in_python):
        raise UsageError("--pdb cannot be used with --bisect, --print or a CTest test")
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
            raise UsageError(f"{target} has no command of its own, because it is a function in run_test.py")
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
            raise UsageError(f"the tested tree {source} is gone; give a tree with the same patches with --source")
        KINDS[results.origin.kind].folder(source)
        then = kept_tests.installed(then, source) if is_kept else then
        with prefixed("--python" if options.python else "the Python of the run is gone; give one with --python"):
            then = replace(then, python=settings.program(options.python or then.python))
        then = replace(then, module_paths={}) if options.python else then  # they may be for another version
        then = then if options.args is None else replace(then, args=list(settings.words(options.args)))
        yield invocation.request(then, results.origin.kind, source, os.environ, files.load(os.environ))
