"""Write rules or a patch for the tests that failed.

It prints the rules. Read them before you use them: a rule can hide a real bug.

Examples:
  torchgate suggest results
  torchgate suggest results --patch --source pytorch
"""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from torchgate.cli.common import ACCEPTED, REJECTED
from torchgate.formats.reports.wording import printable
from torchgate.store import any_results
from torchgate.tools.suggest import patch, rules, several
from torchgate.util.errors import UsageError


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", type=Path, metavar="RESULTS", help="the results of one or more machines")
    parser.add_argument("--patch", action="store_true", help="write a patch file in this folder instead of rules")
    parser.add_argument("--source", type=Path, metavar="TREE", help="the tree to patch (default: the tested one)")


def main(options: Namespace) -> int:
    if options.patch and options.paths[1:]:
        raise UsageError("--patch takes the results of only one run, because a patch cannot depend on the machine")
    runs = any_results.load_named(options.paths)
    results, *others = runs.values()
    if not options.patch:
        sys.stdout.writelines(several.render(runs) if others else rules.render(results))
        return ACCEPTED
    if not options.source and not (results.origin.source and Path(results.origin.source).exists()):
        raise UsageError("the tested tree was not found; give a tree that has the easyconfig's patches with --source")
    lines, refused = patch.write(results, options.source or Path(results.origin.source), Path())
    print("\n".join(lines) or "# There is nothing that a patch could skip.")
    sys.stderr.writelines(f"torchgate: refused {printable(line)}\n" for line in refused)
    return REJECTED if refused else ACCEPTED
