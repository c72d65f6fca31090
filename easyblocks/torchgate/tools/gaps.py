"""Finds a skip that an easyconfig lacks, although its siblings have it or the catalogue knows that it is needed."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence

from torchgate.config.recipe import Recipe
from torchgate.config.rules import excludes
from torchgate.config.rules.conditions import release
from torchgate.config.rules.model import Rule

_SKIPS = re.compile(r"skip|xfail|disable.*test|remove.*test", re.IGNORECASE)


def find(recipe: Recipe, siblings: Mapping[str, Recipe], catalogue: Sequence[Rule]) -> Iterator[str]:
    own = _skips(recipe)
    theirs = {name: _skips(sibling) for name, sibling in siblings.items()}
    reported = set()
    for key, skip in {key: skip for skips in theirs.values() for key, skip in skips.items()}.items():
        holders = [name for name in theirs if key in theirs[name]]
        # A skip that only the builds for another accelerator have may be specific to that accelerator.
        same_accelerator = any(siblings[name].facts.accelerator == recipe.facts.accelerator for name in holders)
        if key not in own and same_accelerator:
            reported.add(key)
            yield f"lacks {skip}, which {len(holders)} of {len(siblings)} other easyconfigs have, such as {holders[0]}"
    applied = {without_release(name) for name in recipe.patches}
    excluded = tuple(filter(None, map(excludes.prefix_of, recipe.rules)))
    for rule in sorted(catalogue, key=lambda rule: rule.action != "skip"):
        known = [name for source in rule.sources for name in re.findall(r"\S+\.patch", source)]
        covered = {*map(without_release, known)} & (applied | reported) or all(
            name.startswith(excluded) for name in rule.suites
        )
        unknowns = rule.when.unknowns(recipe.facts)  # an easyconfig does not tell the versions of all its packages
        if known and not covered and unknowns is not None and "packages" not in unknowns:
            reported.update(map(without_release, known))
            fitting = [name for name in known if _release(name) <= _release(f"-{recipe.facts.pytorch}")] or known
            what = " ".join([*rule.suites, *rule.tests])
            yield f"lacks {max(fitting, key=_release)}, which the stock easyblock needs for {what}: {rule}"


def _skips(recipe: Recipe) -> dict[str, str]:
    skips = {without_release(name): name for name in recipe.patches if _SKIPS.search(name)}
    return {**skips, **{name: f"the exclusion of {name}" for name in map(excludes.prefix_of, recipe.rules) if name}}


def without_release(patch: str) -> str:
    """The same skip is often a file for each release."""
    return re.sub(r"^pytorch-[0-9.]+[_-]", "", patch.lower()).replace("_", "-")


def _release(patch: str) -> list[int]:
    return [int(number) for number in re.findall("[0-9]+", release(patch.partition("-")[2]))]
