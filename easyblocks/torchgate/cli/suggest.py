"""Write rules or a patch for the failures of one run or several."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from torchgate.cli.common import ACCEPTED, REJECTED
from torchgate.formats.reports.wording import printable
from torchgate.store import any_results
from torchgate.tools.suggest import patch, rules, several
from torchgate.util.errors import UsageError


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", type=Path, metavar="RESULTS", help="of one machine, or of several")
    parser.add_argument("--patch", action="store_true", help="write a patch in the current folder, not rules")
    parser.add_argument("--source", type=Path, metavar="TREE", help="the tree to patch (default: the tested one)")


def main(options: Namespace) -> int:
    if options.patch and options.paths[1:]:
        raise UsageError("--patch takes the results of one run, since a patch has no conditions")
    runs = any_results.load_named(options.paths)
    results, *others = runs.values()
    if not options.patch:
        sys.stdout.writelines(several.render(runs) if others else rules.render(results))
        return ACCEPTED
    if not options.source and not (results.origin.source and Path(results.origin.source).exists()):
        raise UsageError("the tested tree is not at hand; name one with --source, with the easyconfig's patches in it")
    lines, refused = patch.write(results, options.source or Path(results.origin.source), Path())
    print("\n".join(lines) or "# There is nothing that a patch could skip.")
    sys.stderr.writelines(f"torchgate: refused {printable(line)}\n" for line in refused)
    return REJECTED if refused else ACCEPTED
