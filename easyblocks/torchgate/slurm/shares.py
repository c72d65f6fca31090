"""Deals suites out to tasks. Pure."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from torchgate.runner.model import Suite
from torchgate.runner.schedule import PORTS


class Load(NamedTuple):
    seconds: float
    lock: str | None  # what it shares with suites on any node, such as the tree


def loads(suites: Iterable[Suite]) -> dict[str, Load]:
    """Each node has ports of its own."""
    return {each.name: Load(each.seconds, None if each.need.lock == PORTS else each.need.lock) for each in suites}


def deal(loads: Mapping[str, Load], tasks: int) -> list[list[str]]:
    """The longest first, each to the lightest share. Only one runner can make the holders of a lock take turns."""
    groups = defaultdict(list)
    for name, load in loads.items():
        groups[(load.lock, "") if load.lock else ("", name)].append(name)
    weighed = sorted(((sum(loads[name].seconds for name in group), group) for group in groups.values()), reverse=True)
    shares: list[list[str]] = [[] for _ in weighed[:tasks]]
    weights = [0.0] * len(shares)
    for seconds, group in weighed:
        lightest = weights.index(min(weights))
        shares[lightest] += group
        weights[lightest] += seconds
    return shares
