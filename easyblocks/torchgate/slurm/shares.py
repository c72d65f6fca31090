"""Deals suites out to tasks. Pure."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from torchgate.runner.model import Launch, Suite
from torchgate.runner.schedule import PORT, Machine, cut_to, part_of_gpus

LEAST_PART = 300  # seconds of tests, for which another listing pays
Share = dict[str, tuple[int, int]]  # for each suite: which part, of how many


class Load(NamedTuple):
    seconds: float  # of a whole node
    lock: str | None  # what it shares with suites on any node, such as the tree
    most_parts: int = 1


def load(suite: Suite, node: Machine, may_split: bool = True) -> Load:
    """A suite weighs as much as the largest part that it holds of the node's cores or GPUs."""
    need = cut_to(node, suite.need)
    lock = None if (need.lock or "").startswith(PORT) else need.lock
    gpus = suite.gpu_part * part_of_gpus(node, need)
    may_split &= suite.divisible and isinstance(suite.start, Launch)
    parts = max(1, int(suite.seconds // LEAST_PART)) if may_split else 1
    return Load(suite.seconds * max(need.cores / node.cores, gpus, bool(lock)), lock, parts)


def deal(loads: Mapping[str, Load], tasks: int) -> list[Share]:
    """The longest first, each to the lightest share; in parts, if it is more than half a share.

    Only one runner can make the holders of a lock take turns.
    """
    groups = defaultdict(list)
    for name, load in loads.items():
        groups[(load.lock, "") if load.lock else ("", name)].append(name)
    weighed = sorted(((sum(loads[name].seconds for name in group), group) for group in groups.values()), reverse=True)
    half = sum(load.seconds for load in loads.values()) / tasks / 2
    shares: list[Share] = [{} for _ in range(tasks)]
    weights = [0.0] * tasks
    for seconds, group in weighed:
        count = min(tasks, math.ceil(seconds / half), *(loads[name].most_parts for name in group))
        for part, lightest in enumerate(sorted(range(tasks), key=weights.__getitem__)[:count]):
            shares[lightest].update(dict.fromkeys(group, (part, count)))
            weights[lightest] += seconds / count
    return list(filter(None, shares))
