"""Show how far a run is, or how it ended.

It works from any node that can read the results folder.
Exit codes: 0 accepted, 1 rejected or killed, 3 still running.

Example:
  torchgate status results
"""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from torchgate.cli.common import ACCEPTED, REJECTED
from torchgate.model.verdict import judge
from torchgate.store import folder
from torchgate.tools import status

GOING = 3  # the exit code while there is no verdict


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("path", type=Path, metavar="DIR", help="the results folder of the run")


def main(options: Namespace) -> int:
    results = folder.load(options.path)
    sys.stdout.writelines(status.render(options.path if options.path.is_dir() else options.path.parent, results))
    return GOING if results.is_going else ACCEPTED if judge(results).accepted else REJECTED
