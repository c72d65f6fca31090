"""Show what changed between two runs, or where each test fails in several."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from torchgate.cli.common import ACCEPTED, REJECTED
from torchgate.formats.reports import compare, matrix
from torchgate.store import any_results

FORMATS = {"text": matrix.as_text, "markdown": matrix.as_markdown, "html": matrix.as_html}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("old", type=Path, metavar="RESULTS", help=any_results.KINDS)
    parser.add_argument("others", nargs="+", type=Path, metavar="RESULTS", help="a newer run, or other machines' runs")
    parser.add_argument("--format", type=str.lower, choices=FORMATS, default="text")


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
