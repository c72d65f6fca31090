"""Run the tests and judge them. Without --source, run only the kernel check."""

from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path

from torchgate.cli import common, report
from torchgate.config.request import Request
from torchgate.pipeline import gate
from torchgate.store import journal
from torchgate.store.folder import Mode
from torchgate.util.errors import UsageError


def add_arguments(parser: ArgumentParser) -> None:
    common.add_selection(parser)
    parser.add_argument("--out", required=True, type=Path, metavar="DIR", help="a new folder for results and logs")
    add_options(parser)


def add_options(parser: ArgumentParser) -> None:
    """Those that verify has too."""
    earlier = parser.add_mutually_exclusive_group()
    earlier.add_argument("--overwrite", action="store_true", help="replace the results that DIR holds")
    earlier.add_argument("--resume", action="store_true", help="run only what has no valid result in DIR")
    parser.add_argument("--test", action="append", default=[], metavar="GLOB", help="only these, as Class.test_name")
    parser.add_argument("--stage", action="append", default=[], type=Path, metavar="DIR", help="copy it to other nodes")
    common.add_settings(parser, "run")


def main(options: Namespace) -> int:
    return start(common.request(options, common.configuration(options, options.rules)), options)


def start(request: Request, options: Namespace) -> int:
    tests = [glob.strip().replace("::", ".") for glob in options.test]
    stage = [*request.temporary, *(folder.resolve(strict=True) for folder in options.stage)]
    if options.only_failed and (options.overwrite or not (options.out / journal.FILE).exists()):
        raise UsageError(f"--only-failed needs the results of an earlier run in {options.out}")
    resumes = options.resume or options.only_failed
    mode = Mode.RESUME if resumes else Mode.OVERWRITE if options.overwrite else Mode.NEW
    return report.show(gate.run(replace(request, tests=tests, temporary=stage), options.out, mode))
