"""A line for the shell that runs one test without torchgate."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path

from torchgate.config import variables
from torchgate.pipeline import invocation
from torchgate.runner.model import Launch
from torchgate.runner.workers import OWN_VARIABLES
from torchgate.tools.rerun.target import Target
from torchgate.util import secrets, shell
from torchgate.util.errors import UsageError
from torchgate.worker.protocol import LIKE_THE_PROGRAM, Command

SHELLS_OWN = ("_", "PWD", "OLDPWD", "SHLVL", LIKE_THE_PROGRAM)


def command(launch: Launch, target: Target, python: str, scratch: Path, environ: Mapping[str, str]) -> str:
    """It names the variables that matter and those that differ from the shell's, but no secret."""
    env = launch.command.env
    own = {name: text for name, text in env.items() if environ.get(name) != text or name == "PYTHONPATH"}
    known = secrets.find({**environ, **env}, arguments=launch.command.args)
    own = variables.without_secrets({**own, **invocation.influential(env)}, known)
    assigned = [f"{name}={text}" for name, text in sorted(own.items()) if name not in SHELLS_OWN]
    hidden = [word for name in sorted(environ.keys() - {*env, *OWN_VARIABLES}) for word in ("-u", name)]
    words = ["env", *hidden, *assigned, *launch.command.launcher, *map(known.hide, _program(launch, target, python))]
    steps = [["mkdir", "-p", *_folders(words, scratch)], ["cd", launch.command.cwd], words]
    quoted = (" ".join(_quoted(word, scratch) for word in step) for step in steps)
    return f"(scratch=$(mktemp -d) && {' && '.join(quoted)})"


def _folders(words: list[str], scratch: Path) -> list[str]:
    """Those in the scratch space that the words name, with the folders that a handler has made in them."""
    named = {Path(path) for word in words for path in re.findall(rf"{re.escape(str(scratch))}/[^\s:]*", word)}
    folders = {path if path.is_dir() else path.parent for path in named}
    return sorted(str(path) for folder in folders for path in (folder, *folder.glob("[!.]*")) if path.is_dir())


def _quoted(word: str, scratch: Path) -> str:
    return '"$scratch"'.join(part and shell.quote(part) for part in word.split(str(scratch))) or "''"


def _program(launch: Launch, target: Target, python: str) -> list[str]:
    command, test = launch.command, None if target.is_whole else re.sub(r"#[0-9]+$", "", target.test)
    if launch.function == "with_ctest.run":
        names = [test] if test else command.tests
        pattern = "|".join(re.sub(r"[][^$.*+?()|\\]", r"\\\g<0>", name) for name in names)
        return ["ctest", *command.args, "--output-on-failure", "-R", f"^({pattern})$"]
    if launch.function == "with_pytest.run" or command.bare_pytest:
        options = [arg for arg in command.args if not _is_path_of_tests(arg, command)]
        return [python, *command.flags, "-m", "pytest", *options, "-s", _node(command.script, test)]
    return [python, *command.flags, *_script(command, test)]


def _is_path_of_tests(arg: str, command: Command) -> bool:
    """One that leads to the suite's file, or to another file of tests, would bring in all its tests."""
    at, path = command.args.index(arg), Path(command.cwd, arg.partition("::")[0]).resolve()
    is_value = at and command.args[at - 1] in ("-c", "--rootdir", "--ignore", "--deselect", "--confcutdir")
    return not is_value and not arg.startswith("-") and path.exists() and (path.is_dir() or path.suffix == ".py")


def _script(command: Command, test: str | None) -> list[str]:
    """As a file, so that its main block runs."""
    name = os.path.basename(command.script)
    if name == "doctests.py":
        raise UsageError("there is no plain command for a doctest, which run_test.py runs within its own process")
    if name == "like_unittest.py":
        return ["-m", "unittest", *command.args, *(["-k", f"*.{test}"] if test else [])]
    if test and "--use-pytest" in command.args:
        return [command.script, *command.args, "--capture=no", "--pytest-single-test", _node(command.script, test)]
    return [command.script, *command.args, *([test] if test else [])]


def _node(script: str, test: str | None) -> str:
    """pytest's name for it. A dot behind the name of the test function belongs to its parameters."""
    if test is None:
        return script
    classes, name = re.findall(r"^((?:(?!test)\w+\.)*)(.*)", test, re.DOTALL)[0]
    return f"{script}::{classes.replace('.', '::')}{name}"
