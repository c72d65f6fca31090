"""Show what changed between two runs, or compare several machines.

It exits with 1 if a later run is worse than the first, or was interrupted.

Examples:
  torchgate compare old-results new-results
  torchgate compare zen3 zen4 a100 --format html > matrix.html
"""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from torchgate.cli.common import ACCEPTED, REJECTED, add_choice
from torchgate.formats.reports import compare, matrix
from torchgate.store import any_results

FORMATS = {"text": matrix.as_text, "markdown": matrix.as_markdown, "html": matrix.as_html}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("old", type=Path, metavar="RESULTS", help=any_results.KINDS)
    parser.add_argument("others", nargs="+", type=Path, metavar="RESULTS", help="a newer run, or other machines' runs")
    add_choice(parser.add_argument, "--format", FORMATS, "the format of the output")


def main(options: Namespace) -> int:
    runs = any_results.load_named([options.old, *options.others])
    old, *others = runs.values()
    changes = [compare.changes(old, new) for new in others]
    if len(others) == 1 and options.format == "text":
        sys.stdout.writelines(compare.render(old, others[0], changes[0]))
    else:
        sys.stdout.writelines(FORMATS[options.format](runs))
    is_cut_short = any(new.interrupted for new in others) and not old.interrupted
    return REJECTED if any(map(compare.is_worse, changes)) or is_cut_short else ACCEPTED
