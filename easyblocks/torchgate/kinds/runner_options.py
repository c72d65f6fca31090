"""The options of pytest and CTest that cannot be honoured, since torchgate does their work or gives tests no input."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

from torchgate.util.errors import UsageError

GOES_ON = "has no effect: torchgate goes on after a failure"
FILLS_CORES = "has no effect: torchgate itself fills the cores, up to --jobs"
NO_MEMORY = "has no effect: no record of earlier runs is at hand; use --only-failed"
OVERWRITTEN = "gives no whole report, since each process writes it anew; use torchgate report"
PYTEST = {
    r"-[vqsl]*x[vqsl]*|--exitfirst|--maxfail": GOES_ON,
    r"-n(auto|logical|[0-9]*)|--numprocesses|--maxprocesses|--dist|--tx": FILLS_CORES,
    r"--(lf|ff|nf|sw|last-failed|failed-first|new-first|stepwise)[\w-]*": NO_MEMORY,
    r"--capture|--show-capture": "has no effect: all output goes to the suite's log",
    r"--co|--collect-?only": "has no effect: the tests run all the same; use torchgate plan",
    r"--continue-on-collection-errors": "has no effect: a file that cannot be collected is a broken suite",
    r"--junit-?xml|--html|--report-log": OVERWRITTEN,
}
CTEST = {
    r"--stop-on-failure": GOES_ON,
    r"-j[0-9]*|--parallel|--schedule-random": FILLS_CORES,
    r"--rerun-failed|-F": NO_MEMORY,
    r"--output-junit|-O|--output-log": OVERWRITTEN,
}
DEBUGGER = ("--pdb", "--trace")


def review(args: Iterable[str], table: Mapping[str, str]) -> list[str]:
    """Raises for an option that would end the tests' processes. Returns warnings."""
    warnings = []
    for arg in args:
        if table is PYTEST and arg in DEBUGGER:
            raise UsageError(f"{arg} cannot be used, since the tests of a run get no input; use torchgate rerun --pdb")
        warnings += [f"{arg} {why}" for flags, why in table.items() if re.fullmatch(flags, arg.partition("=")[0])]
    return warnings
