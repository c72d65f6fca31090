"""Run quick checks of an installed PyTorch, and measure its speed.

It needs no sources. It exits with 1 if a check fails.

Example:
  torchgate smoke --python venv/bin/python --skip compile
"""

import asyncio
import os
import sys
from argparse import ArgumentParser, Namespace

from torchgate.cli import common
from torchgate.config.host import Facts
from torchgate.formats.reports import text
from torchgate.model.smoke import failed
from torchgate.pipeline import baseline, smoke


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s [OPTION]..."
    parser.add_argument("--python", default="python", help="the Python whose torch is checked (default: python)")
    common.add_settings(parser, "smoke")


def main(options: Namespace) -> int:
    python, configuration = common.find_python(options.python), common.configuration(options)
    known = Facts(software="PyTorch")
    path = configuration.settings_for(known).baseline
    earlier = baseline.read(path) if path else None
    checks = asyncio.run(smoke.check(python, os.environ, configuration, known, earlier))
    sys.stdout.writelines(text.smoke_checks(checks))
    return common.REJECTED if failed(checks) else common.ACCEPTED
