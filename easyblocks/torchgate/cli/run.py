"""Run the tests, and accept or reject the build.

Without --source, only the kernel check runs. It needs only an installed torch.
Progress goes to stderr, and the summary to stdout.
Exit codes: 0 accepted, 1 rejected, 2 wrong usage or configuration.

Examples:
  torchgate run --out kernels
  torchgate run --source pytorch --budget 10m --out results
  torchgate run --source pytorch --suite test_nn --test '*conv*' --out conv
"""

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
    parser.usage = "%(prog)s [--source TREE] --out DIR [OPTION]..."
    common.add_selection(parser)
    add = common.group(parser, common.OUTPUT).add_argument
    add("--out", required=True, type=Path, metavar="DIR", help="a new folder for results and logs")
    add_options(parser)


def add_options(parser: ArgumentParser) -> None:
    """Those that verify has too."""
    add = common.group(parser, common.OUTPUT).add_mutually_exclusive_group().add_argument
    add("--overwrite", action="store_true", help="replace the results in DIR")
    add("--resume", action="store_true", help="run only the tests that have no valid result in DIR")
    add = common.group(parser, common.WHICH).add_argument
    add("--test", action="append", default=[], metavar="GLOB", help="only the tests whose Class.test_name matches")
    common.add_settings(parser, "run")
    add = common.group(parser, "Slurm").add_argument
    add("--stage", action="append", default=[], type=Path, metavar="DIR", help="copy this folder to the other nodes")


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
