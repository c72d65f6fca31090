"""Show which suites would run, and which rules apply.

It runs no tests. Give an easyconfig, or --source and --python, or both.

Examples:
  torchgate plan PyTorch-2.6.0-foss-2024a.eb --assume accelerator=cuda
  torchgate plan --source pytorch --profile quick
"""

import json
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from torchgate.cli import common
from torchgate.config.rules import conditions
from torchgate.pipeline import gate
from torchgate.tools import eb_setup, plan_report
from torchgate.util.errors import UsageError


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s [EASYCONFIG] [--source TREE] [OPTION]..."
    parser.add_argument("easyconfig", nargs="?", type=Path, metavar="EASYCONFIG", help="use its rules and patches")
    parser.add_argument("--json", action="store_true", help="print JSON instead of text")
    common.add_selection(parser)
    common.add_settings(parser, "plan")


def main(options: Namespace) -> int:
    if not options.source and not options.easyconfig and not options.python:
        raise UsageError("plan needs an easyconfig, or --source and --python, or both")
    assumed = conditions.assumptions(options.assume)
    recipe = common.read_easyconfig(eb_setup.find(options.easyconfig))[0] if options.easyconfig else None
    configuration = common.configuration(options, options.rules)
    configuration = recipe.add_to(configuration) if recipe else configuration
    if recipe:
        options.assume[:0] = [f"{key}={value}" for key, value in recipe.identity.items()]
    plan = gate.plan(common.request(options, configuration)) if options.source or not recipe else None
    view = plan_report.view(configuration, plan, recipe, assumed)
    sys.stdout.writelines([json.dumps(view, indent=1), "\n"] if options.json else plan_report.as_text(view))
    return common.ACCEPTED
