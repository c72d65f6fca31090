"""The torchgate command. Each subcommand is a module with add_arguments and main, and its docstring is its help."""

from __future__ import annotations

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
from torchgate.cli.parser import Parser
from torchgate.formats.reports.wording import printable
from torchgate.pipeline.run import Interrupted
from torchgate.util.errors import UsageError

COMMANDS = (
    *(run, status, rerun, verify, plan, check, report, compare, suggest, upgrade),
    *(smoke, config, prune, easyblock_path),
)
HELP = """Test a PyTorch build, and say whether it is good.

Exit codes: 0 accepted, 1 rejected, 2 wrong usage or configuration.
For the options of a command, run: torchgate COMMAND --help

Examples:
  eb --use-entrypoints PyTorch-2.6.0-foss-2024a.eb
  torchgate run --source pytorch --profile quick --out results
  torchgate report results --format html > results.html
"""


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        options = _parser().parse_args(argv)
        return int(options.command(options))
    except Interrupted as stop:
        return report.show(stop.results) if stop.results else REJECTED
    except KeyboardInterrupt:
        return REJECTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        return REJECTED
    except MemoryError as error:
        error.__traceback__ = None  # which frees what was read
        print("torchgate: error: there is not enough memory for this command", file=sys.stderr)
        return WRONG_USAGE
    except (UsageError, OSError) as error:
        print(f"torchgate: error: {printable(str(error))}", file=sys.stderr)
        return WRONG_USAGE


def _parser() -> Parser:
    parser = Parser(HELP, prog="torchgate")
    parser.add_argument("--version", action="version", version=f"torchgate {__version__}")
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for module in COMMANDS:
        name, text = module.__name__.rpartition(".")[2].replace("_", "-"), module.__doc__ or ""
        command = commands.add_parser(name, text=text, help=text.partition("\n")[0])
        module.add_arguments(command)
        command.set_defaults(command=module.main)
    parser.commands = commands.choices
    return parser
