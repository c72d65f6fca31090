"""Exit codes, and the options that several commands share."""

import importlib.util
import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from torchgate.config import settings
from torchgate.config.host import Facts
from torchgate.config.recipe import Recipe
from torchgate.config.request import Request
from torchgate.config.rules import conditions, files
from torchgate.config.rules.model import Layer, Override
from torchgate.kinds.kernels import SOURCE, Kernels
from torchgate.kinds.registry import KINDS
from torchgate.util.errors import UsageError, prefixed

ACCEPTED, REJECTED, WRONG_USAGE = 0, 1, 2


def add_settings(parser: ArgumentParser, command: str) -> None:
    for name, setting in settings.SETTINGS.items():
        if command in setting.commands:
            how: dict[str, Any] = {"metavar": setting.metavar, "action": "append" if setting.repeatable else "store"}
            if setting.convert is settings.switch:
                how = {"action": "store_const", "const": not setting.default}
            parser.add_argument(settings.option(name), dest=name, help=setting.description.replace("%", "%%"), **how)


def add_selection(parser: ArgumentParser) -> None:
    projects = [name for name in KINDS if name != Kernels.name]
    parser.add_argument("--source", type=Path, metavar="TREE", help="the sources, or a CMake build")
    parser.add_argument("--python", help="the Python that runs the tests (default: python)")
    parser.add_argument("--kind", type=str.lower, choices=projects, default=Request.kind, help="default: %(default)s")
    parser.add_argument("--args", default="", metavar="TEXT", help="arguments for run_test.py, pytest or ctest")
    parser.add_argument("--assume", action="append", default=[], metavar="KEY=VALUE", help="a fact for the rules")
    parser.add_argument("--suite", action="append", default=[], metavar="GLOB", help="run only these suites")
    parser.add_argument("--rules", action="append", default=[], type=Path, metavar="FILE", help="a rule file")


def given_settings(options: Namespace) -> dict[str, Any]:
    given = {name: value for name, value in vars(options).items() if name in settings.SETTINGS and value is not None}
    return {name: settings.convert(name, value, settings.option(name)) for name, value in given.items()}


def configuration(options: Namespace, rules: Iterable[Path] = ()) -> files.Configuration:
    loaded = files.load(os.environ, rules)
    loaded.overrides.append(Override(Layer.COMMAND_LINE, "options", given_settings(options)))
    return loaded


def find_python(name: str) -> str:
    with prefixed("--python"):
        return settings.program(name)


def request(options: Namespace, loaded: files.Configuration) -> Request:
    if options.profile and not KINDS[options.kind].has_profiles:
        raise UsageError("--profile is only for PyTorch; choose with --suite")
    python = find_python(options.python or ("python" if KINDS[options.kind].runs_in_python else sys.executable))
    assumed = conditions.assumptions(options.assume)
    more = {"args": settings.words(options.args), "kind": options.kind, "assumed": assumed, "known": Facts(**assumed)}
    if not options.source:
        if options.kind != Request.kind or options.args:
            raise UsageError("--kind and --args need --source; without it, only the kernel check runs")
        more["kind"] = Kernels.name
    return Request(options.source or SOURCE, python, os.environ, loaded, options.suite, **more)


def read_easyconfig(path: Path) -> tuple[Recipe, dict[str, Any]]:
    if importlib.util.find_spec("easybuild") is None:
        raise UsageError(f"reading {path} needs EasyBuild in torchgate's Python")
    from torchgate.eb import parameters

    return parameters.from_file(path)
