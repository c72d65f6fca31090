"""Runs a test command that is not run_test.py, as it was written."""

from __future__ import annotations

import time
from collections.abc import Mapping
from pathlib import Path

from torchgate.journal import Journal
from torchgate.results import Outcome, Status
from torchgate.runner.context import log_name
from torchgate.runner.process import LATE, ending, evidence
from torchgate.runner.workers import Workers

SUITE, TEST = "runtest", "<command>"


async def run(
    command: str, workers: Workers, env: Mapping[str, str], cwd: Path, out: Path, journal: Journal, limit: float
) -> None:
    """Its tests cannot be listed, so a failure may stand for any number of them, and makes the suite broken."""
    record = journal.suite(SUITE, log=log_name(SUITE, None))
    log = out / log_name(SUITE, None)
    log.parent.mkdir(exist_ok=True)
    began = time.monotonic()
    process = workers.start((), env, str(cwd), log)
    process.send(job="shell", command=command)
    late = await process.next(limit) is LATE
    exit = {**await process.stop(), "stacks": ""}
    if late:
        journal.status(record, Status.BROKEN, f"Still running at the suite's limit of {limit:g} s.{evidence(exit)}")
    elif exit["code"]:
        journal.status(record, Status.BROKEN, f"The command ended with {ending(exit)}.{evidence(exit)}")
    else:
        journal.listed(record, [TEST])
        journal.attempt(record, TEST, Outcome.PASSED, seconds=round(time.monotonic() - began, 1))
