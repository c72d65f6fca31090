"""Rules for the failures of several runs, on conditions that hold where a test fails and not where it passes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from torchgate.config.host import Facts
from torchgate.config.rules import conditions
from torchgate.formats.reports import differences
from torchgate.formats.reports.wording import printable
from torchgate.model import matrix
from torchgate.model.matrix import Runs, Trait
from torchgate.model.results import LISTING, Results, SuiteResult
from torchgate.tools.suggest import remedies, rules
from torchgate.tools.suggest.remedies import Remedy
from torchgate.util.errors import UsageError

When = dict[str, Any]


def render(named: Mapping[str, Results]) -> Iterator[str]:
    names, runs = list(named), list(named.values())
    yield rules.HEAD
    for name in (name for name, run in named.items() if not rules.conditions(run)):
        yield f"# {printable(name)} does not say which machine it comes from. Add a `when` condition to its rules.\n"
    for (suite, remedy, bad, good), tests in _groups(runs).items():
        for when, failing, spared in _conditions(runs, bad, good):
            alike = ", ".join(names[place] for place in spared)
            objection = alike and f"This rule would also apply on {alike}, which does not have this failure"
            objected = remedy._replace(objection=". ".join(filter(None, [remedy.objection, objection])))
            yield "\n" + "\n".join(f"# {printable(line)}" for line in _evidence(named, failing, bad, good))
            yield from rules.rules_for(suite, tests, when, objected)
    for name, run in named.items():
        yield from (f"\n# No rule for {printable(f'{line} (on {name})')}\n" for line in rules.unskippable(run))


def _groups(runs: Sequence[Results]) -> dict[tuple[str, Remedy, Runs, Runs], list[str]]:
    """The tests of each suite and remedy, by the runs that need it and those that must not get it.

    Those are where it passes, and where it needs another remedy: an xfail must not hide a wrong result elsewhere.
    """
    found: dict[tuple[str, str], dict[int, Remedy]] = defaultdict(dict)
    for place, run in enumerate(runs):
        for (suite, remedy), tests in remedies.of_tests(run).items():
            for test in tests:
                found[suite, test][place] = remedy
        for suite, remedy in remedies.of_broken(run).items():
            found[suite, LISTING][place] = remedy
    groups: dict[tuple[str, Remedy, Runs, Runs], list[str]] = defaultdict(list)
    variants = [run.by_name() for run in runs]
    for (suite, test), needed in found.items():
        passing = {place for place, each in enumerate(variants) if _passes(each.get(suite, []), test)}
        for kind in dict.fromkeys(map(_kind, needed.values())):
            bad = tuple(place for place in needed if _kind(needed[place]) == kind)
            remedy = max((needed[place] for place in bad), key=lambda each: each.timeout)
            good = tuple(sorted((passing | needed.keys()) - set(bad)))
            groups[suite, remedy, bad, good] += [] if test == LISTING else [test]
    return groups


def _kind(remedy: Remedy) -> Remedy:
    return remedy._replace(reason="", timeout=0)


def _passes(variants: list[SuiteResult], test: str) -> bool:
    cells = [matrix.listing(variants)] if test == LISTING else [matrix.cell(suite, test) for suite in variants]
    return any(map(matrix.passes, cells))


def _conditions(runs: Sequence[Results], bad: Runs, good: Runs) -> list[tuple[When, Runs, Runs]]:
    """One for all the bad runs if there is one, or else one for each. With the good runs that it does not spare."""
    when, left = _narrowest(runs, bad, good)
    if not left or len(bad) == 1:
        return [(when, bad, left)]
    each = [(place, *_narrowest(runs, (place,), good)) for place in bad]
    alike = {repr(when): (when, tuple(p for p, other, _ in each if other == when), left) for _, when, left in each}
    return list(alike.values())


def _narrowest(runs: Sequence[Results], bad: Runs, good: Runs) -> tuple[When, Runs]:
    """What a single run would get, and then as few more facts as it takes."""
    when = _joined([rules.conditions(runs[place]) for place in bad])
    options = [*filter(None, map(_condition, matrix.shared_traits(runs, bad)))]
    options = [option for option in options if _reaches(option, runs, bad) == bad]
    left = _reaches(when, runs, good)
    while left and options:
        best = min(options, key=lambda option: len(_reaches(option, runs, left)))
        if (fewer := _reaches(best, runs, left)) == left:
            break
        when, left = _with(when, best), fewer
    return when, left


def _joined(whens: list[When]) -> When:
    """The keys that all have, each with all its values."""
    joined = {}
    for key in (key for key in whens[0] if all(key in when for when in whens)):
        values = sorted({value for when in whens for value in conditions.strings(when[key])})
        joined[key] = values[0] if len(values) == 1 else values
    return joined


def _with(when: When, more: When) -> When:
    ((key, value),) = more.items()
    if key in when and key in matrix.SETS:
        value = {**when[key], **value} if key == "packages" else [*when[key], *value]
    return {**when, key: value}


def _condition(trait: Trait) -> When | None:
    """None for what no rule can name."""
    fact, member, value = trait
    if fact == "packages":
        value = {member: f"=={conditions.release(value)}" if value else "absent"}
    elif member:
        value = [member if value else f"!{member}"]
    elif fact in ("pytorch", "python", "toolkit", "gpus"):
        value = f"=={conditions.release(value)}"
    try:
        return dict(conditions.parse({fact: value}).written)
    except UsageError:
        return None


def _reaches(when: When, runs: Sequence[Results], among: Runs) -> Runs:
    """Those on whose machines it may hold."""
    condition = conditions.parse(when)
    facts = {place: Facts(**{key: runs[place].origin.facts.get(key) for key in conditions.KEYS}) for place in among}
    return tuple(place for place in among if condition.unknowns(facts[place]) is not None)


def _evidence(named: Mapping[str, Results], failing: Runs, bad: Runs, good: Runs) -> Iterator[str]:
    names = list(named)
    rest = [place for place in range(len(names)) if place not in (*bad, *good)]
    parts = {"Fails on": failing, "does not fail in this way on": good, "has no result on": rest}
    yield "; ".join(f"{words} {', '.join(names[p] for p in places)}" for words, places in parts.items() if places)
    if traits := matrix.telling_traits(list(named.values()), failing, good):
        yield f"What the failing machines have in common: {differences.traits(traits)}"
