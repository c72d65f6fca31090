"""Show what changed between two runs."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from torchgate.cli.common import ACCEPTED, REJECTED
from torchgate.formats.reports import compare
from torchgate.store import any_results


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("old", type=Path, metavar="OLD", help=any_results.KINDS)
    parser.add_argument("new", type=Path, metavar="NEW")


def main(options: Namespace) -> int:
    old, new = any_results.load(options.old), any_results.load(options.new)
    changes = compare.changes(old, new)
    sys.stdout.writelines(compare.render(old, new, changes))
    return REJECTED if compare.is_worse(changes) or (new.interrupted and not old.interrupted) else ACCEPTED
