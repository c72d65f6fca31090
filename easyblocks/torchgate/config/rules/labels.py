"""Turns rules that select by label into rules that select by name."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from torchgate.config.rules.model import FOR_SUITES, Rule
from torchgate.config.rules.names import matches

Labels = Mapping[str, Mapping[str, Sequence[str]]]  # by suite and test


def resolve(rule: Rule, labels: Labels) -> list[Rule]:
    if not rule.labels:
        return [rule]
    whole, partial = [], []
    for suite, tests in labels.items():
        named = [test for test, own in tests.items() if any(matches(glob, x) for glob in rule.labels for x in own)]
        if not named or not any(matches(glob, suite) for glob in rule.suites):
            continue
        if len(named) == len(tests) or rule.action in FOR_SUITES:
            whole.append(suite)
        else:
            partial.append(replace(rule, suites=(suite,), tests=tuple(named)))
    dead = [] if partial else [f"the label {glob}" for glob in rule.labels]  # to be reported as matching nothing
    return [replace(rule, suites=tuple(whole or dead)), *partial] if whole or dead else partial
