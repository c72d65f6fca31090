"""Which of PyTorch's suites will run, and whether a Python has their packages. It needs no built torch."""

from __future__ import annotations

import itertools
import json
import re
import subprocess
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from packaging.utils import canonicalize_name

from torchgate.config.host import Facts
from torchgate.config.rules import conditions
from torchgate.config.rules.files import Configuration
from torchgate.config.rules.policy import Policy
from torchgate.kinds import environment, pytorch
from torchgate.tools import imports
from torchgate.util.errors import UsageError

ADDS_PACKAGES = re.compile(r"pip\b|PYTHONPATH|EBPYTHONPREFIXES|\b(module|ml|source|activate)\b|\bPATH=|(^|\s)\.\s")
EVERY_SUITE = "run_test.py"
SAME_SUITES = re.compile(r"--(continue-through-error|keep-going|pipe-logs|verbose|include|exclude)|-[vix]+")
MAY_DECLINE = ("distributed/", "functorch/", "cpp_extensions/")  # by what the build or the release has
NEW_HYPOTHESIS = conditions.parse({"packages": {"hypothesis": ">=6.131.4"}})
HYPOTHESIS_HELPER = "torch.testing._internal.hypothesis_utils"
EDITS_PROFILE = "current_settings['deadline'] = None"  # which has no effect in those releases
_QUESTION = """
import importlib.metadata, importlib.util, json, sys
missing = [name for name in json.load(sys.stdin) if name not in sys.modules and not importlib.util.find_spec(name)]
metadata = [each.metadata for each in importlib.metadata.distributions()][::-1]
print("\\n" + json.dumps([missing, {data["Name"]: data["Version"] for data in metadata if "Name" in data}]))
"""
Users = dict[str, bool]  # the suites that import a module, each with whether it is sure to fail without it


class Answer(NamedTuple):
    missing: list[str]  # modules
    packages: dict[str, str]


def ask(python: str, environ: Mapping[str, str], modules: Sequence[str]) -> Answer:
    question = json.dumps(modules).encode()
    env = environment.without_torchgate(environ)
    done = subprocess.run([python, "-c", _QUESTION], input=question, env=env, cwd="/", capture_output=True)
    if done.returncode:
        raise UsageError(f"{python} cannot list its packages: {done.stderr.decode(errors='replace')[-300:]}")
    missing, packages = json.loads(done.stdout.splitlines()[-1])
    return Answer(missing, {canonicalize_name(name): version for name, version in packages.items() if name})


class Tests:
    def __init__(
        self, folder: Path, configuration: Configuration, facts: Facts, args: Sequence[str], site: Path | None = None
    ) -> None:
        self._folder, self._configuration, self._facts, self._args = folder, configuration, facts, args
        self._settings = configuration.settings_for(facts)
        self._imports = imports.Imports(folder, site)
        self._names, self._core = imports.suites(folder), imports.listed(folder, "CORE_TEST_LIST")

    def selected(self, facts: Facts) -> list[str]:
        """Without any that a rule may leave out."""
        rules = [rule for rule in self._configuration.rules if rule.when.unknowns(facts) is not None]
        policy = Policy(sorted(rules, key=lambda rule: rule.layer), self._names)
        profiles = {"quick": pytorch.QUICK, "core": self._core}
        wanted = set(profiles.get(self._settings.profile, self._names))
        wanted &= set(self._after("-i", "--include") or self._names)
        unwanted = tuple(self._after("-x", "--exclude"))
        ruled = ((name, policy.for_suite(name)) for name in sorted(wanted) if name in self._names)
        return [name for name, its in ruled if not (its.whole.keys() & {"skip", "gpus"} or name.startswith(unwanted))]

    def _after(self, *options: str) -> list[str]:
        starts = [at + 1 for at, arg in enumerate(self._args) if arg in options]
        return [word for at in starts for word in itertools.takewhile(lambda arg: arg[:1] != "-", self._args[at:])]

    def _users(self, facts: Facts) -> dict[str, Users]:
        options = [arg for arg in self._args if arg.startswith("-")]
        is_certain = all(map(SAME_SUITES.fullmatch, options)) and not self._settings.budget
        blocked = imports.listed(self._folder, "ROCM_BLOCKLIST") if facts.accelerator != "cpu" else set()
        users: dict[str, Users] = defaultdict(dict)
        for suite in self.selected(facts):
            runs = is_certain and suite not in blocked and not suite.startswith(MAY_DECLINE)
            for module, is_sure in self._imports.of(self._folder / f"{suite}.py").items():
                users[module][suite] = runs and is_sure
        uses_pytest = conditions.parse({"pytorch": ">=2.1"}).holds(facts)
        for file in (EVERY_SUITE, "conftest.py") if uses_pytest else (EVERY_SUITE,):
            for module, is_sure in self._imports.of(self._folder / file).items():
                if is_sure and module != "pkg_resources":  # which torchgate does without
                    users[module] = {EVERY_SUITE: True}
        return users

    def missing(self, python: str, environ: Mapping[str, str], packages: dict[str, str]) -> dict[str, Users]:
        """By module. The packages are those that this Python has."""
        users = self._users(replace(self._facts, packages=packages))
        return {module: users[module] for module in ask(python, environ, sorted(users)).missing}

    def check_packages(self, python: str, environ: Mapping[str, str]) -> list[str]:
        """Raises if the run is sure to be rejected. Returns warnings."""
        if any("PYTHONPATH" in rule.value for rule in self._configuration.rules if rule.action == "env"):
            return []
        packages = ask(python, environ, []).packages
        facts = replace(self._facts, packages=packages)
        problems: dict[str, Users] = defaultdict(dict)
        for module, users in self.missing(python, environ, packages).items():
            if module != imports.DEADLINE_CHECK:
                problems[f"{imports.package_of(module)} is missing"].update(users)
            elif NEW_HYPOTHESIS.holds(facts) and EDITS_PROFILE in self._imports.text_of(HYPOTHESIS_HELPER):
                problems["hypothesis must be older than 6.131.4"].update(users)
        warnings = list(self._known_breakage(facts))
        if not problems:
            return warnings
        listing = "; ".join(f"{problem} ({_who(users)})" for problem, users in sorted(problems.items()))
        broken = {suite for users in problems.values() for suite, is_sure in users.items() if is_sure}
        allowed = self._settings.allow_missing_failures
        if EVERY_SUITE in broken or (allowed is not None and len(broken) > allowed):
            raise UsageError(
                f"the tests cannot run with the packages of {python}: {listing}. Add them to builddependencies, or "
                "add a skip rule for those suites"
            )
        return [f"some suites may not start with the packages of {python}: {listing}", *warnings]

    def _known_breakage(self, facts: Facts) -> Iterator[str]:
        selected, suites = set(self.selected(self._facts)) | set(self.selected(facts)), defaultdict(set)
        for rule in self._configuration.rules_for(facts):
            for name in rule.when.written.get("packages", ()) if rule.action in ("skip", "xfail") else ():
                if version := (facts.packages or {}).get(canonicalize_name(name)):
                    suites[f"{name} {version}"].update(selected.intersection(rule.suites))
        for package, names in suites.items():
            if names:
                yield f"{package} is known to break tests of {', '.join(sorted(names))}, which rules leave out"


def _who(users: Users) -> str:
    if EVERY_SUITE in users:
        return "every suite"
    return min(users) if len(users) == 1 else f"{len(users)} suites, such as {min(users, key=len)}"
