"""Show which patches, excluded suites and rules a new release still needs.

Give the easyconfig of the old release and the sources of the new one.
It exits with 1 if the easyconfig should be changed.

Example:
  torchgate upgrade PyTorch-2.6.0-foss-2024a.eb --source pytorch-2.8.0
"""

import os
import sys
import tempfile
from argparse import ArgumentParser, Namespace
from pathlib import Path

from torchgate.cli import common
from torchgate.config.request import Request
from torchgate.config.rules import conditions, patches
from torchgate.formats.reports import wording
from torchgate.kinds import pytorch
from torchgate.pipeline import gate
from torchgate.tools import eb_setup
from torchgate.tools.upgrade import fit, needs, report
from torchgate.util.errors import UsageError

OPTIONS = ("jobs", "test_timeout", "suite_timeout", "retries", "deadline")


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s EASYCONFIG --source TREE [OPTION]..."
    parser.add_argument("easyconfig", type=Path, metavar="EASYCONFIG", help="the easyconfig of the old release")
    add = common.group(parser, "the new release").add_argument
    add("--source", required=True, type=Path, metavar="TREE", help="its sources, without patches")
    add("--release", metavar="VERSION", help="its version, if the sources have no version.txt")
    add("--python", help="a Python that has its build; the skipped and excluded tests are then run")
    add("--out", type=Path, metavar="DIR", help="with --python: keep the results and logs in this new folder")
    common.add_suites_and_rules(parser)
    for name in OPTIONS:
        common.add_setting(parser, name)


def main(options: Namespace) -> int:
    if not options.python and (options.suite or options.out or common.given_settings(options)):
        raise UsageError("--suite, --out and the settings of a run need --python")
    folder = pytorch.PyTorch().folder(options.source)
    easyconfig = eb_setup.find(options.easyconfig)
    recipe, values = common.read_easyconfig(easyconfig)
    if not recipe.is_pytorch:
        raise UsageError(f"{options.easyconfig} is not an easyconfig of PyTorch")
    configuration = recipe.add_to(common.configuration(options, options.rules))
    python = options.python and common.find_python(options.python)
    request = Request(options.source, python, os.environ, configuration, options.suite)
    release = _release(options, folder, request)
    own = [each.location for each in recipe.skip_patches if Path(each.location).parent != patches.SHIPPED]
    listed = [*values["listed_patches"], *(patches.Listed(name) for name in own if name not in recipe.patches)]
    fits = fit.of_all(listed, easyconfig.parent, folder.parent)
    rules = needs.in_question(configuration.rules, recipe.facts.pytorch, release)
    if python:
        with tempfile.TemporaryDirectory() as scratch:
            found, results = needs.by_running(rules, request, options.out or Path(scratch))
        if machine := wording.machine(results):
            print(wording.printable(f"Tested on {machine}. Other machines may give other results."), end="\n\n")
    else:
        found = needs.by_files(rules, folder)
    sys.stdout.writelines(report.render(fits, found, release))
    return common.REJECTED if report.asks_for_changes(fits, found) else common.ACCEPTED


def _release(options: Namespace, folder: Path, request: Request) -> str:
    given = options.release or pytorch.tree_version(folder) or (options.python and gate.plan(request).facts.pytorch)
    if not given:
        raise UsageError(f"{folder.parent} has no version.txt; give its version with --release")
    if not conditions.release(given):
        raise UsageError(f"--release: {given!r} is not a version")
    return conditions.release(given)
