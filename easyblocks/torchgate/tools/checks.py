"""Finds mistakes in easyconfigs, rule files and patches, without building or running anything."""

from __future__ import annotations

import contextlib
import functools
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Callable

from torchgate.config.host import Facts
from torchgate.config.recipe import Recipe
from torchgate.config.request import Request
from torchgate.config.rules import excludes, files, patches, slow
from torchgate.config.rules.conditions import Condition
from torchgate.config.rules.model import Layer, Rule
from torchgate.config.rules.names import Names
from torchgate.kinds import pytorch, run_test_options
from torchgate.pipeline import gate
from torchgate.tools import gaps, readiness
from torchgate.tools.upgrade import fit
from torchgate.util.errors import UsageError, file_hint, unknown
from torchgate.worker.kernel_faults import KERNELS

SUITE_NAME = re.compile(r"[\w*?/-]+")


def before_build(recipe: Recipe, tree: Path, args: Sequence[str] = ()) -> list[str]:
    """Raises for what would make the test step fail. Returns warnings."""
    folder = pytorch.PyTorch().folder(tree)
    pytorch.PyTorch().check(folder, recipe.facts)
    excludes.DisabledTests(folder)
    slow.seconds(folder)
    rules = [rule for rule in recipe.rules if rule.when.unknowns(recipe.facts) is not None]
    for problem in _unknown_suites(filter(excludes.prefix_of, rules), folder):
        raise UsageError(problem)
    return [*_unknown_suites(rules, folder), *run_test_options.review(folder, args, os.environ)]


def _without_tests_in_source(rule: Rule, folder: Path) -> Rule:
    """A suite may list a class only where there is a GPU, so for another machine's rule the source is proof enough."""
    paths = [folder / f"{suite}.py" for suite in rule.suites]
    source = "\n".join(path.read_text(errors="replace") for path in paths if path.is_file())

    def is_in_source(test: str) -> bool:
        cls, _, method = map(re.escape, test.removesuffix("_*").partition("."))
        defined = re.search(rf"^class {cls}\((?:(?!^class ).)*def {method}\(", source, re.MULTILINE | re.DOTALL)
        return bool(defined) and not re.search(rf"instantiate_device_type_tests\(\s*{cls}\b", source)

    return replace(rule, tests=tuple(test for test in rule.tests if not is_in_source(test)))


def suite_names(folder: Path) -> list[str]:
    """By the files and by the names that run_test.py quotes, since asking run_test.py itself takes a built torch."""
    suites = [str(path.relative_to(folder))[:-3] for path in folder.rglob("test_*.py")]
    for path in filter(Path.exists, [folder / "run_test.py", folder.parent / "tools/testing/discover_tests.py"]):
        suites += re.findall(r"""["']([\w/]*test[\w/]*)["']""", path.read_text(errors="replace"))
    return [*suites, KERNELS]


def _unknown_suites(rules: Iterable[Rule], folder: Path) -> Iterator[str]:
    names = Names(suites := suite_names(folder))
    for rule in rules:
        for pattern in rule.suites:
            if not names.select(pattern):
                yield f"{rule.origin}: {unknown('suite', excludes.prefix_of(rule) or pattern, suites)}"


class Checker:
    def __init__(
        self, read: Callable[[Path], tuple[Recipe, dict[str, Any]]], tree: Path | None, python: str | None
    ) -> None:
        self._read = functools.lru_cache(maxsize=None)(read)
        self._folder = pytorch.PyTorch().folder(tree) if tree else None
        self._python = python
        self.doubts: list[str] = []  # what could not be checked
        self._catalogue = files.catalogue().rules

    @functools.cached_property
    def _facts(self) -> Facts | None:
        """Those of the built torch, if there is one."""
        if not self._python:
            return None
        if readiness.ask(self._python, os.environ, ["torch"]).missing:
            self.doubts.append(f"{self._python} has no torch, so the names of tests are not checked")
            return None
        return gate.plan(self._request([], [])).facts

    def check(self, path: Path) -> list[str]:
        kinds = {".eb": self._easyconfig, ".toml": self._rule_file, ".patch": self._patch}
        if not path.exists():
            raise UsageError(f"there is no {path}{file_hint(path)}")
        if path.suffix.lower() not in kinds or not path.is_file():
            raise UsageError(f"{path} is not an easyconfig (.eb), a rule file (.toml) or a patch (.patch)")
        findings: list[str] = []
        try:
            findings.extend(kinds[path.suffix.lower()](path))
        except UsageError as error:
            findings.append(str(error))
        return [finding if finding.startswith(str(path)) else f"{path}: {finding}" for finding in findings]

    def _easyconfig(self, path: Path) -> Iterator[str]:
        recipe, values = self._read(path)
        if not recipe.is_pytorch:  # another project's tests can be called anything
            yield from self._skip_patches(recipe, path.parent)
            return
        excluded = values.get("excluded_tests")
        for names in excluded.values() if isinstance(excluded, dict) else ():
            for name in names if isinstance(names, (list, tuple)) else ():
                if not SUITE_NAME.fullmatch(name):
                    yield f"excluded_tests: invalid suite name {name!r}"
        for rule in recipe.rules:
            if not excludes.prefix_of(rule) and rule.when.unknowns(Facts(pytorch=recipe.facts.pytorch)) is None:
                yield f"{rule.origin}: the rule never applies, because it is not for PyTorch {recipe.facts.pytorch}"
        if self._release() in (None, (recipe.facts.pytorch or "").split(".")[:2]):
            yield from self._packages(path, recipe, values)
            yield from self._rules(recipe.rules)
            yield from self._skip_patches(recipe, path.parent)
        yield from self._listed_patches(path, values["listed_patches"])
        # An easyconfig that names torchgate's easyblock gets the catalogue anyway, and a bundle runs no such tests.
        if values.get("easyblock") in (None, "EB_PyTorch"):
            yield from gaps.find(recipe, dict(self._siblings(path, recipe)), self._catalogue)

    def _packages(self, path: Path, recipe: Recipe, values: dict[str, Any]) -> Iterator[str]:
        command = " ".join(str(values.get(name) or "") for name in ("pretestopts", "runtest", "testopts"))
        if not self._folder or not self._python or recipe.from_wheel or readiness.ADDS_PACKAGES.search(command):
            return
        tests = readiness.Tests(self._folder, recipe.add_to(files.load(os.environ)), recipe.facts, values["arguments"])
        try:
            self.doubts += [f"{path}: {warning}" for warning in tests.check_packages(self._python, os.environ)]
        except UsageError as error:
            yield str(error)

    def _siblings(self, path: Path, recipe: Recipe) -> Iterator[tuple[str, Recipe]]:
        for other in sorted(path.parent.glob(f"PyTorch-{recipe.facts.pytorch}-*.eb")):
            with contextlib.suppress(UsageError):  # that file's own finding
                sibling, values = self._read(other)
                if other != path and values.get("easyblock") in (None, "EB_PyTorch"):
                    yield other.name, sibling

    def _listed_patches(self, path: Path, listed: list[patches.Listed]) -> Iterator[str]:
        for each in fit.of_all(listed, path.parent, self._folder.parent) if self._folder and listed else ():
            line = ": ".join(filter(None, ["patches", *each]))
            if each.state == fit.UNKNOWN:
                self.doubts.append(f"{path}: {line}")
            elif each.state != fit.APPLIES:
                yield line

    def _skip_patches(self, recipe: Recipe, folder: Path) -> Iterator[str]:
        for patch in patches.select(recipe.skip_patches, recipe.facts, recipe.patches):
            # EasyBuild finds a missing one elsewhere, or says so before the build.
            if (path := folder / patch.location).exists():
                if patch.checksum != (checksum := patches.read(path).checksum):
                    yield f"skip_patches: the checksum of {patch.name} should be {checksum}"
                yield from (f"{patch.name}: {finding}" for finding in self._patch(path))

    def _rule_file(self, path: Path) -> Iterator[str]:
        configuration = files.Configuration()
        configuration.read(path, Layer.SITE)
        yield from self._rules(configuration.rules)

    def _rules(self, rules: list[Rule]) -> Iterator[str]:
        for rule in rules:
            for name in () if excludes.prefix_of(rule) else rule.suites:
                if not SUITE_NAME.fullmatch(name):
                    yield f"{rule.origin}: invalid suite name {name!r}"
            for test in (test for test in rule.tests if not re.match(r"[^.]*\*|\w+\.|test\w*(\[|$)", test)):
                yield f"{rule.origin}: the rule never applies, because {test!r} is not written as Class.test_name"
        if self._folder is None:
            return
        here = self._facts
        known = Facts(pytorch=here.pytorch if here else pytorch.tree_version(self._folder))
        in_range = [rule for rule in rules if rule.when.unknowns(known) is not None]
        if here is None:
            yield from _unknown_suites(in_range, self._folder)
            return
        yield from self._dead_when_listed(
            [rule if rule.when.holds(here) else _without_tests_in_source(rule, self._folder) for rule in in_range]
        )

    def _dead_when_listed(self, rules: list[Rule]) -> Iterator[str]:
        """List the suites that the rules name, whichever machine the rules are for, and run none of their tests."""
        neutral = [replace(rule, when=Condition(), action="flaky", value=0) for rule in rules]
        plan = gate.plan(self._request(neutral, []))
        named = [each.name for each in plan.suites if any(r.tests for r in plan.policy.for_suite(each.name).rules)]
        if named:
            plan = gate.list_tests(self._request(neutral, named))
        yield from plan.policy.dead_rules()

    def _request(self, rules: list[Rule], suites: list[str]) -> Request:
        assert self._folder and self._python
        return Request(self._folder, self._python, os.environ, files.Configuration(rules), suites, tests=[""])

    def _patch(self, path: Path) -> Iterator[str]:
        if not re.sub(r"(?im)^ *(author|when|replaces) *:.*", "", patches.header(path)).strip():
            yield "the patch has no header that says why it is needed"
        when = patches.read(path).when
        if self._folder and when.unknowns(Facts(pytorch=pytorch.tree_version(self._folder))) is not None:
            tree = self._folder.parent
            if fit.of_file(path, tree) not in (fit.APPLIES, fit.UPSTREAM):
                yield f"the patch does not apply to {tree}"

    def _release(self) -> list[str] | None:
        version = self._folder and pytorch.tree_version(self._folder)
        return version.split(".")[:2] if version else None
