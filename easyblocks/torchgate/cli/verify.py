"""Test the loaded module again, with the tests and rules that its installation has kept."""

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
    parser.add_argument("--python", default="python", help="the Python whose torch is tested (default: python)")
    parser.add_argument("--suite", action="append", default=[], metavar="GLOB", help="run only these suites")
    parser.add_argument("--rules", action="append", default=[], type=Path, metavar="FILE", help="more rules")
    parser.add_argument("--out", type=Path, metavar="DIR", help="a new folder for results (default: a temporary one)")
    run.add_options(parser)
    common.add_settings(parser, "verify")


def main(options: Namespace) -> int:
    if not options.out and (options.resume or options.only_failed):
        raise UsageError("to go on with an earlier run, name its folder with --out")
    python, today = common.find_python(options.python), common.configuration(options, options.rules)
    archive = kept_tests.find(python, os.environ)
    with kept_tests.unpacked(archive) as tree:
        request = kept_tests.request(archive, tree, python, os.environ, today)
        options.out = options.out or Path(tempfile.mkdtemp(prefix="torchgate-verify-"))
        print(f"torchgate: testing with {archive}; results and logs are in {options.out}", file=sys.stderr)
        if options.suite or options.test:
            request = replace(request, suites=options.suite, with_smoke_checks=False)
        return run.start(request, options)
