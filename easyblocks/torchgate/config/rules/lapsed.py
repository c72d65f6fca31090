"""Finds rules that ended at an earlier release, and that name what has failed in this one."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from packaging.version import Version

from torchgate.config.host import Facts
from torchgate.config.rules.conditions import release
from torchgate.config.rules.model import Rule
from torchgate.config.rules.names import Names
from torchgate.model.results import Status, SuiteResult
from torchgate.model.verdict import some


def notes(rules: Iterable[Rule], facts: Facts, suites: Iterable[SuiteResult]) -> Iterator[str]:
    bad = [(suite, list(suite.failures())) for suite in suites]
    bad = [(suite, failures) for suite, failures in bad if failures or suite.status is Status.BROKEN]
    names = Names({suite.name for suite, _ in bad})
    for rule in (rule for rule in rules if bad and rule.action != "run" and has_lapsed(rule, facts)):
        named = {name for pattern in rule.suites for name in names.select(pattern)}
        failed = [each for suite, failures in bad if suite.name in named for each in _named(rule, suite, failures)]
        if failed:
            yield f"{some(failed)} failed; a rule covers that only for releases before PyTorch {facts.pytorch}: {rule}"


def _named(rule: Rule, suite: SuiteResult, failures: list[str]) -> list[str]:
    if not rule.tests:
        return [suite.label]
    names = Names(failures)
    return sorted({f"{suite.label} {test}" for pattern in rule.tests for test in names.select(pattern)})


def has_lapsed(rule: Rule, facts: Facts) -> bool:
    """Whether it does not hold, but would on this machine for an earlier release."""
    if not release(facts.pytorch) or rule.when.holds(facts):
        return False
    edges = re.findall(r"[0-9]+(?:\.[0-9]+)*", str(rule.when.written.get("pytorch", "")))
    trials = ["0", *edges, *(f"{edge}.0.0.1" for edge in edges)]
    earlier = (each for each in trials if Version(each) < Version(release(facts.pytorch)))
    return any(rule.when.holds(replace(facts, pytorch=each)) for each in earlier)
