"""The torchgate command. Each subcommand is a module with add_arguments and main, and its docstring is its help."""

from __future__ import annotations

import argparse
import io
import os
import sys
from collections.abc import Sequence

from torchgate import __version__
from torchgate.cli import (
    check,
    compare,
    config,
    easyblock_path,
    plan,
    prune,
    report,
    rerun,
    run,
    smoke,
    status,
    suggest,
    upgrade,
    verify,
)
from torchgate.cli.common import REJECTED, WRONG_USAGE
from torchgate.formats.reports.wording import printable
from torchgate.pipeline.run import Interrupted
from torchgate.util.errors import UsageError

COMMANDS = (
    *(run, status, rerun, verify, plan, check, report, compare, suggest, upgrade),
    *(smoke, config, prune, easyblock_path),
)


def main(argv: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        return int(options.command(options))
    except Interrupted as stop:
        return report.show(stop.results) if stop.results else REJECTED
    except KeyboardInterrupt:
        return REJECTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        return REJECTED
    except (UsageError, OSError) as error:
        print(f"torchgate: error: {printable(str(error))}", file=sys.stderr)
        return WRONG_USAGE


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="torchgate", description="Decide whether a PyTorch installation is good.")
    parser.add_argument("--version", action="version", version=f"torchgate {__version__}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in COMMANDS:
        command = subparsers.add_parser(module.__name__.rpartition(".")[2].replace("_", "-"), help=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(command=module.main)
    return parser
