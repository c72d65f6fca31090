"""Decides which suites run, and keeps the reason for each one that does not."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from torchgate.errors import UsageError, unknown
from torchgate.host import Facts
from torchgate.rules.names import Names
from torchgate.rules.policy import Policy
from torchgate.settings import Settings
from torchgate.suites import pytorch
from torchgate.suites.model import Suite
from torchgate.worker.channel import Message


@dataclass(frozen=True)
class Plan:
    facts: Facts
    settings: Settings
    policy: Policy
    suites: list[Suite]
    excluded: dict[str, str]  # suite: reason


def wanted(tree: Message, profile: str, globs: Sequence[str]) -> set[str]:
    """The suites that were asked for: by name if any are named, and otherwise by profile."""
    everything = names_in(tree)
    if globs:
        return {name for glob in globs for name in _select(glob, everything)}
    if profile == "core":
        core = {suite["name"] for suite in tree["suites"] if suite["core"]}
        if not core:
            raise UsageError("this tree's run_test.py selects no core suites; use another profile")
        return core
    return set(everything) & set(pytorch.QUICK) if profile == "quick" else set(everything)


def names_in(tree: Message) -> list[str]:
    return [suite["name"] for suite in tree["suites"]] + list(tree["unselected"])


def exclusions(tree: Message, asked: set[str], policy: Policy) -> dict[str, str]:
    excluded = {name: "run_test.py leaves it out for this build" for name in tree["unselected"] if name in asked}
    for name in sorted(asked - excluded.keys()):
        if rule := policy.for_suite(name).skip:
            excluded[name] = str(rule)
    return excluded


def _select(glob: str, suites: list[str]) -> list[str]:
    selected = Names(suites).select(glob.strip().removeprefix("test/").removesuffix(".py"))
    if not selected:
        raise unknown("suite", glob, suites)
    return selected
