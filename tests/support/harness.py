"""A tree of suites that a test writes, and the real torchgate command to run on it."""

import json
import os
import re
import shutil
import subprocess
import sys
import textwrap
import time
from collections import Counter
from pathlib import Path

import psutil
import pytest

ROOT = Path(__file__).parents[2]
STANDIN = ROOT / "tests/standin"
HEAD = """\
import atexit, ctypes, os, signal, subprocess, sys, tempfile, threading, time, unittest
from pathlib import Path
{before}
import torch
from torch.testing._internal.common_utils import TestCase, run_tests
STATE = Path(os.environ["STATE"])
def first_time(name):
    marker = STATE / f"{{Path(__file__).stem}}.{{name}}"
    return not marker.exists() and not marker.touch()
def count(name):
    with open(STATE / "calls", "a") as file:
        file.write(name + "\\n")
"""


def torchgate(*args, env=None, prefix=(), **options):
    command = [*prefix, sys.executable, "-m", "torchgate", *map(str, args)]
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=1500, **options)


def clean_environment(home):
    env = {name: value for name, value in os.environ.items() if not name.startswith(("TORCHGATE", "EASYBUILD", "XDG"))}
    env.pop("PYTHONDONTWRITEBYTECODE", None)  # these two would cost a second in each of a thousand processes
    env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    if pytest.version_tuple < (9,):
        env["PYTEST_PLUGINS"] = "pytest_subtests.plugin"  # later releases have it built in
    return {**env, "XDG_CACHE_HOME": f"{home}/cache", "XDG_CONFIG_HOME": f"{home}/config"}


def with_all_plugins(env):
    return {name: value for name, value in env.items() if not re.match("PYTEST_.*PLUGIN", name)}


def wait_for(condition, seconds=60, step=0.05):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(step)


class Run:
    def __init__(self, done, out):
        self.code, self.stdout, self.stderr, self.out = done.returncode, done.stdout, done.stderr, out
        assert "Traceback" not in self.stderr, self.stderr

    @property
    def json(self):
        assert (self.out / "results.json").exists(), self.stderr
        return json.loads((self.out / "results.json").read_text())

    @property
    def notes(self):
        """Apart from those on the catalogue and the patches, which fit neither a tree like ours nor the stand-in."""
        expected = "matched nothing \\(catalogue" + ("|does not fit this release" if self._is_stand_in else "")
        return [note for note in self.json["notes"] if not re.search(expected, note)]

    @property
    def _is_stand_in(self):
        return "torch" not in (self.json["facts"]["packages"] or ())

    def suite(self, name="test_a", variant=None):
        (suite,) = (each for each in self.json["suites"] if (each["name"], each["variant"]) == (name, variant))
        return suite

    def tests(self, name="test_a", variant=None):
        return {test["id"]: test for test in self.suite(name, variant)["tests"]}

    def outcomes(self, name="test_a", variant=None):
        return {name: test["outcome"] for name, test in self.tests(name, variant).items()}

    def tally(self, name="test_a", variant=None):
        return dict(Counter(self.outcomes(name, variant).values()))


class Tree:
    prefix = ()  # of each command
    selection = ()

    def __init__(self, folder, framework="unittest", python=None):
        self.folder, self.root, self.state = folder, folder / "tree", folder / "state"
        self.python = python or sys.executable
        shutil.copytree(STANDIN / "tree", self.root, ignore=shutil.ignore_patterns("__pycache__"))
        self.state.mkdir()
        self.env = {**clean_environment(folder), "STATE": str(self.state), "STANDIN_FRAMEWORK": framework}
        if python:
            (self.root / "version.txt").unlink()
            self.env = with_all_plugins(self.env)
            self.selection = ("--suite", "test_*")  # without the kernel check, which takes a minute
        else:
            self.env.update(PYTHONPATH=str(STANDIN / "site"), STANDIN_IMPORTS=str(folder / "imports"))
        self._runs = 0

    def write(self, name, text):
        path = self.root / "test" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def add(self, body="", name="test_a", before="", main="run_tests()", **tests):
        """Keyword arguments are the bodies of tests in a class T."""
        methods = "".join(f"    def {test}(self):\n{_indent(code, 8)}\n" for test, code in tests.items())
        parts = [HEAD.format(before=before), textwrap.dedent(body), methods and f"class T(TestCase):\n{methods}"]
        self.write(f"{name}.py", "\n".join([*parts, f'if __name__ == "__main__":\n{_indent(main, 4)}\n']))

    def rules(self, text):
        path = self.folder / "rules.toml"
        path.write_text(textwrap.dedent(text))
        return path

    def arguments(self, *args):
        self._runs += 1
        self.out = self.folder / f"out{self._runs}"
        selection = () if "--suite" in args else self.selection
        return [
            "run",
            "--source",
            self.root,
            "--python",
            self.python,
            "--out",
            self.out,
            "--jobs",
            2,
            *selection,
            *args,
        ]

    def run(self, *args, **env):
        return Run(torchgate(*self.arguments(*args), env={**self.env, **env}, prefix=self.prefix), self.out)

    def resume(self, *args, **env):
        self.stay()
        return self.run("--resume", *args, **env)

    def stay(self):
        """Have the next run take the last one's folder."""
        self._runs -= 1

    def calls(self):
        """The names that tests have passed to count() since the last call."""
        path = self.state / "calls"
        names = path.read_text().split() if path.exists() else []
        path.write_text("")
        return sorted(names)

    def start(self, *args, **options):
        command = [*self.prefix, sys.executable, "-m", "torchgate", *map(str, self.arguments(*args))]
        return subprocess.Popen(command, env=self.env, stdout=subprocess.PIPE, text=True, **options)

    def plan(self, *args, **env):
        done = torchgate("plan", "--source", self.root, "--python", self.python, "--json", *args, env=self.env | env)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def imports(self):
        return len((self.folder / "imports").read_text().split())

    def survivors(self):
        """The processes that any of this tree's runs has left."""
        processes = psutil.process_iter(["environ", "status"])
        return [each for each in processes if (each.info["environ"] or {}).get("STATE") == str(self.state)]


def _indent(code, width):
    return textwrap.indent(textwrap.dedent(code).strip("\n"), " " * width)


def smoke(python, *args, env):
    """The exit code, and the state and detail of each check."""
    done = torchgate("smoke", "--python", python, *args, env=env)
    assert done.stdout and "Traceback" not in done.stderr, done.stderr
    rows = [[*line.split(maxsplit=2), ""] for line in done.stdout.splitlines()[:-1]]
    return done.returncode, {row[1]: (row[0].lower(), row[2]) for row in rows}


def essence(results):
    suites = {
        (suite["name"], suite["variant"]): (suite["status"], {test["id"]: test["outcome"] for test in suite["tests"]})
        for suite in results["suites"]
    }
    return results["verdict"], results["total"], results["failed"], suites
