"""The findings of ``upgrade``, as text."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from torchgate.config.host import Facts
from torchgate.config.rules import excludes, files, patches
from torchgate.config.rules.conditions import Condition
from torchgate.config.rules.model import Layer, Rule
from torchgate.formats.reports.wording import printable
from torchgate.model.verdict import some
from torchgate.tools.gaps import without_release
from torchgate.tools.upgrade import fit, needs


def asks_for_changes(fits: Sequence[fit.Fit], found: Sequence[needs.Need]) -> bool:
    own = (need for need in found if need.rule.layer is not Layer.CATALOGUE)
    stale = any(need.state in (needs.DEAD, needs.PASSES) for need in own)
    return stale or any(each.state in (fit.CONFLICTS, fit.UPSTREAM) for each in fits)


def render(fits: Sequence[fit.Fit], found: Sequence[needs.Need], release: str) -> Iterator[str]:
    facts = Facts(pytorch=release)
    covers = {each.name: list(_covers(each.name, facts)) for each in fits}
    groups = {
        "Patches": [(each.state, each.name, [each.detail, *covers[each.name]]) for each in fits],
        "Excludes and rules": [_entry(need, facts) for need in found if need.rule.layer is not Layer.CATALOGUE],
        "Shipped rules": [_entry(need, facts) for need in found if need.rule.layer is Layer.CATALOGUE],
    }
    lines, totals = [], []
    for (title, entries), states in zip(groups.items(), (fit.STATES, needs.STATES, needs.STATES)):
        counts = Counter(state for state, _, _ in entries)
        for state in filter(counts.get, states):
            lines.append(f"{title}: {state} ({counts[state]})")
            is_counted_only = (title, state) == ("Shipped rules", needs.ALIVE)
            for _, name, details in (entry for entry in entries if entry[0] == state and not is_counted_only):
                lines += [f"  {name}", *(f"      {detail}" for detail in details if detail)]
            lines.append("")
        totals.append(", ".join(f"{state}: {counts[state]}" for state in states if counts[state]) or "none")
    totals[0] += f"; of these, covered: {sum(map(bool, covers.values()))}"
    lines += [f"torchgate: {title.lower()} for {release}: {total}" for title, total in zip(groups, totals)]
    return (f"{printable(line)}\n" for line in lines)


def _covers(patch: str, facts: Facts) -> Iterator[str]:
    """What torchgate ships for the new release in place of the patch."""
    key = without_release(patch)
    for rule in files.catalogue().rules:
        sources = (without_release(name) for text in rule.sources for name in re.findall(r"\S+\.patch", text))
        if key in sources and rule.when.unknowns(facts) is not None:
            yield f"covered by a shipped rule{_where(rule.when)}: {_names(rule)}"
    for ours in patches.shipped():
        if key in map(without_release, ours.replaces) and ours.when.unknowns(facts) is not None:
            yield f"covered by a shipped patch{_where(ours.when)}: {ours.name}"


def _entry(need: needs.Need, facts: Facts) -> tuple[str, str, list[str]]:
    rule, has_ended = need.rule, need.rule.when.unknowns(facts) is None
    ended = f"its version range does not include {facts.pytorch}" if has_ended else ""
    return need.state, f"{_names(rule)}{_where(rule.when)} ({rule.origin})", [need.detail, ended]


def _names(rule: Rule) -> str:
    if prefix := excludes.prefix_of(rule):
        return f"exclude {prefix}"
    return f"{rule.action} {some(list(rule.suites))} {some(list(rule.tests))}".strip()


def _where(when: Condition) -> str:
    pairs = [f"{key} = {value}" for key, value in when.written.items() if key != "pytorch"]
    return f", where {', '.join(pairs)}" if pairs else ""
