"""Check that an installed PyTorch works."""

import os
import sys
from argparse import ArgumentParser, Namespace

from torchgate.cli import common
from torchgate.tools import smoke


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--python", default="python", help="the Python whose torch is checked (default: python)")
    common.add_settings(parser, "smoke")


def main(options: Namespace) -> int:
    findings = smoke.run(common.find_python(options.python), os.environ, common.configuration(options))
    sys.stdout.writelines(smoke.render(findings))
    return common.REJECTED if smoke.failures(findings) else common.ACCEPTED
