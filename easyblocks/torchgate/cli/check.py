"""Look for mistakes in easyconfigs, rule files and patches.

It builds nothing and runs no tests. It exits with 1 if it finds a mistake.

Example:
  torchgate check PyTorch-2.6.0-foss-2024a.eb site.toml --source pytorch
"""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from torchgate.cli.common import ACCEPTED, REJECTED, find_python, read_easyconfig
from torchgate.formats.reports.wording import printable
from torchgate.model.verdict import plural
from torchgate.tools.checks import Checker
from torchgate.util.errors import UsageError


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help="a .eb, .toml or .patch file")
    parser.add_argument("--source", type=Path, metavar="TREE", help="check suite names and patches against this tree")
    parser.add_argument("--python", help="with --source: also check this Python's packages and the names of tests")


def main(options: Namespace) -> int:
    if options.python and not options.source:
        raise UsageError("--python needs --source")
    checker = Checker(read_easyconfig, options.source, options.python and find_python(options.python))
    findings = [printable(finding) for path in options.files for finding in checker.check(path)]
    sys.stderr.writelines(f"{printable(doubt)}\n" for doubt in checker.doubts)
    print(*findings, f"{plural(len(findings), 'finding')} in {plural(len(options.files), 'file')}", sep="\n")
    return REJECTED if findings else ACCEPTED
