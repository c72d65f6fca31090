"""Deals suites out to tasks. Pure."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from torchgate.runner.model import Suite
from torchgate.runner.schedule import GPU_SHARES, PORTS, Machine, choose


class Load(NamedTuple):
    seconds: float  # of a whole node
    lock: str | None  # what it shares with suites on any node, such as the tree


def load(suite: Suite, node: Machine) -> Load:
    """A suite weighs as much as the largest part that it holds of the node's cores, GPUs or ports."""
    ((_, grant),) = choose(node, [], [suite.need])
    need = grant.need
    gpus = need.gpu_shares * len(grant.gpus) / (GPU_SHARES * node.gpus or 1)
    part = max(need.cores / node.cores, gpus, bool(need.lock))
    return Load(suite.seconds * part, None if need.lock == PORTS else need.lock)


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
