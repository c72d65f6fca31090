"""Write rules or a patch for a run's failures."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from torchgate.cli.common import ACCEPTED, REJECTED
from torchgate.formats.reports.wording import printable
from torchgate.store import any_results
from torchgate.tools.suggest import patch, rules
from torchgate.util.errors import UsageError


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("path", type=Path, metavar="RESULTS")
    parser.add_argument("--patch", action="store_true", help="write a patch in the current folder, not rules")
    parser.add_argument("--source", type=Path, metavar="TREE", help="the tree to patch (default: the tested one)")


def main(options: Namespace) -> int:
    results = any_results.load(options.path)
    if not options.patch:
        sys.stdout.writelines(rules.render(results))
        return ACCEPTED
    if not options.source and not (results.source and Path(results.source).exists()):
        raise UsageError("the tested tree is not at hand; name one with --source, with the easyconfig's patches in it")
    lines, refused = patch.write(results, options.source or Path(results.source), Path())
    print("\n".join(lines) or "# There is nothing that a patch could skip.")
    sys.stderr.writelines(f"torchgate: refused {printable(line)}\n" for line in refused)
    return REJECTED if refused else ACCEPTED
