"""Exit codes, and the options that several commands share."""

import functools
import importlib.util
import os
import sys
from argparse import ArgumentParser, Namespace, _ArgumentGroup
from collections.abc import Callable, Collection, Iterable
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
WHAT, WHICH, HOW, OUTPUT = "what to test", "which tests to run", "how to run them", "results"
GROUPS = {  # of settings; the others are under HOW
    WHICH: ["profile", "budget", "seed"],
    OUTPUT: ["only_failed"],
    "when to reject the build": [*settings.LIMITS, "expect"],
    "what to compare with": ["baseline", "reference"],
    "time limits": ["test_timeout", "suite_timeout", "deadline"],
    "smoke checks": ["skip_smoke", "neighbours"],
    "Slurm": ["backend", *(name for name in settings.SETTINGS if name.startswith("slurm_"))],
}


@functools.cache
def group(parser: ArgumentParser, title: str) -> _ArgumentGroup:
    """The options under this title in the help. The groups are shown in the order of their first use."""
    return parser.add_argument_group(title)


def add_settings(parser: ArgumentParser, command: str) -> None:
    for name, setting in settings.SETTINGS.items():
        if command in setting.commands:
            add_setting(parser, name)


def add_setting(parser: ArgumentParser, name: str, text: str = "") -> None:
    """The text replaces the setting's description."""
    setting = settings.SETTINGS[name]
    how: dict[str, Any] = {"metavar": setting.metavar, "action": "append" if setting.repeatable else "store"}
    if setting.convert is settings.switch:
        how = {"action": "store_const", "const": not setting.default}
    title = next((title for title, names in GROUPS.items() if name in names), HOW)
    text = (text or setting.description).replace("%", "%%")
    group(parser, title).add_argument(settings.option(name), dest=name, help=text, **how)


def add_choice(add: Callable[..., object], option: str, valid: Collection[str], text: str) -> None:
    """The first valid word is the default."""
    convert, default = settings.one_of(option, *valid), next(iter(valid))
    add(option, type=convert, default=default, metavar="|".join(valid), help=f"{text} (default: {default})")


def add_suites_and_rules(parser: ArgumentParser) -> None:
    add = functools.partial(group(parser, WHICH).add_argument, action="append", default=[])
    add("--suite", metavar="GLOB", help="only the suites that match; can be repeated")
    add("--rules", type=Path, metavar="FILE", help="also use the rules in this TOML file; can be repeated")


def add_assume(add: Callable[..., object]) -> None:
    text = "apply the rules as if this fact were true, such as accelerator=cuda; can be repeated"
    add("--assume", action="append", default=[], metavar="KEY=VALUE", help=text)


def add_selection(parser: ArgumentParser) -> None:
    add = group(parser, WHAT).add_argument
    add("--source", type=Path, metavar="TREE", help="the folder with the sources, or a CMake build folder")
    add("--python", help="the Python that runs the tests (default: python)")
    add_choice(add, "--kind", [name for name in KINDS if name != Kernels.name], "the kind of project")
    add("--args", default="", metavar="TEXT", help="arguments for run_test.py, pytest or ctest, as in --args='-k add'")
    add_suites_and_rules(parser)
    add_assume(group(parser, WHICH).add_argument)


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
        raise UsageError("--profile is only for PyTorch; select suites with --suite")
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
        raise UsageError(f"to read {path}, install EasyBuild in the same Python as torchgate")
    from torchgate.eb import parameters

    return parameters.from_file(path)
