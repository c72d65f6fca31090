"""Say which of an easyconfig's patches, excludes and rules a new release still needs."""

import os
import sys
import tempfile
from argparse import ArgumentParser, Namespace
from pathlib import Path

from torchgate.cli import common
from torchgate.config import settings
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
    parser.add_argument("easyconfig", type=Path, metavar="EASYCONFIG", help="of the old release")
    parser.add_argument("--source", required=True, type=Path, metavar="TREE", help="the new release, without patches")
    parser.add_argument("--release", metavar="VERSION", help="the new release, for a tree that has no version.txt")
    parser.add_argument("--rules", action="append", default=[], type=Path, metavar="FILE", help="a rule file")
    parser.add_argument("--python", help="one with the new build: run what is skipped or excluded")
    parser.add_argument("--suite", action="append", default=[], metavar="GLOB", help="run only in these suites")
    parser.add_argument("--out", type=Path, metavar="DIR", help="keep that run's results and logs in this new folder")
    for name in OPTIONS:
        setting = settings.SETTINGS[name]
        parser.add_argument(settings.option(name), metavar=setting.metavar, help=setting.description)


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
            print(wording.printable(f"Tried on {machine}. What passes here may fail elsewhere."), end="\n\n")
    else:
        found = needs.by_files(rules, folder)
    sys.stdout.writelines(report.render(fits, found, release))
    return common.REJECTED if report.asks_for_changes(fits, found) else common.ACCEPTED


def _release(options: Namespace, folder: Path, request: Request) -> str:
    given = options.release or pytorch.tree_version(folder) or (options.python and gate.plan(request).facts.pytorch)
    if not given:
        raise UsageError(f"{folder.parent} has no version.txt; say which release it is with --release")
    if not conditions.release(given):
        raise UsageError(f"--release: {given!r} is not a version")
    return conditions.release(given)
