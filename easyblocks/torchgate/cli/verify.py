"""Test an installed PyTorch module again.

Load the module first. This uses the tests and rules that were saved with the
installation, and also runs the smoke checks.
Exit codes: 0 accepted, 1 rejected, 2 wrong usage or configuration.

Example:
  torchgate verify --budget 10m --out results
"""

import os
import sys
import tempfile
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path

from torchgate.cli import common, run
from torchgate.tools import kept_tests
from torchgate.util.errors import UsageError


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s [OPTION]..."
    add = common.group(parser, common.WHAT).add_argument
    add("--python", default="python", help="the Python whose torch is tested (default: python)")
    common.add_suites_and_rules(parser)
    add = common.group(parser, common.OUTPUT).add_argument
    add("--out", type=Path, metavar="DIR", help="a new folder for results and logs (default: a temporary one)")
    run.add_options(parser)
    common.add_settings(parser, "verify")


def main(options: Namespace) -> int:
    if not options.out and (options.resume or options.only_failed):
        raise UsageError("to resume an earlier run, give its folder with --out")
    python, today = common.find_python(options.python), common.configuration(options, options.rules)
    archive = kept_tests.find(python, os.environ)
    with kept_tests.unpacked(archive) as tree:
        request = kept_tests.request(archive, tree, python, os.environ, today)
        options.out = options.out or Path(tempfile.mkdtemp(prefix="torchgate-verify-"))
        print(f"torchgate: testing with {archive}; results and logs are in {options.out}", file=sys.stderr)
        if options.suite or options.test:
            request = replace(request, suites=options.suite, with_smoke_checks=False)
        return run.start(request, options)
