"""What differs between the machines, packages, rules and selections of runs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from torchgate.model.matrix import FACTS, SETS, Trait
from torchgate.model.results import Fingerprint, Limits, Results, Status
from torchgate.model.verdict import some
from torchgate.worker.contents import PACKAGE
from torchgate.worker.speeds import OPERATIONS

TOPICS = ("Machine", "Build", "Speed", "Packages", "Rules", "Selection")
MACHINE, BUILD, SPEED, PACKAGES, RULES, SELECTION = TOPICS
OF_BUILD = ("pytorch", "python", "accelerator", "toolkit", "features", "blas", "openmp", "compiler", "compiler_flags")
UNKNOWN = "not recorded"
NOISE = 1.3  # times, in a speed


class Difference(NamedTuple):
    topic: str
    name: str
    values: list[str]  # one for each run


def find(runs: Sequence[Results]) -> list[Difference]:
    found = [
        Difference(topic, name, _shown(values))
        for topic, name, values in _values(runs)
        if any(a != b for a in values for b in values if a is not None and b is not None)
    ]
    return sorted(found, key=lambda each: TOPICS.index(each.topic))


def unrecorded(results: Results) -> str:
    """What cannot be compared, so that no difference does not read as sameness."""
    known = {"machine": results.origin.facts.get("cpu_arch"), "packages": results.origin.facts.get("packages")}
    known |= {"rules": results.origin.rules is not None, "test files and variables": results.fingerprint.environment}
    return ", ".join(topic for topic, is_known in known.items() if not is_known)


def traits(found: Sequence[Trait]) -> str:
    """cpu_vendor = amd; cpu_features: without avx512f; packages: numpy 2.3"""
    facts = {trait.fact: [each for each in found if each.fact == trait.fact] for trait in found}
    return "; ".join(
        f"{fact}: {some(list(map(_member, each)))}" if each[0].member else f"{fact} = {_text(each[0].value)}"
        for fact, each in facts.items()
    )


def _member(trait: Trait) -> str:
    if isinstance(trait.value, bool):
        return f"{'with' if trait.value else 'without'} {trait.member}"
    return f"{trait.member} {trait.value}"


def _values(runs: Sequence[Results]) -> Iterator[tuple[str, str, list[Any]]]:
    """None stands for what a run does not record."""
    for fact in (fact for fact in FACTS if fact != "packages"):
        values = [run.origin.facts.get(fact) for run in runs]
        as_sets = [None if value is None else set(value) for value in values] if fact in SETS else values
        yield BUILD if fact in OF_BUILD else MACHINE, fact, as_sets
    # Digests can be compared only if one release has made them.
    prints = [run.fingerprint if run.origin.version == runs[0].origin.version else Fingerprint() for run in runs]
    yield BUILD, "the digest of torch's files", [each.build[:12] or None for each in prints]
    yield from _speeds(runs)
    yield from _members(PACKAGES, [run.origin.facts.get("packages") for run in runs], "absent")
    yield from _members(
        RULES, [None if run.origin.rules is None else dict.fromkeys(run.origin.rules, "yes") for run in runs], "no"
    )
    for name in Limits().reported():
        yield RULES, name, [_text(getattr(run.limits, name)) if run.origin.facts else None for run in runs]
    had = [{suite.name for suite in run.suites.values() if suite.status is not Status.EXCLUDED} for run in runs]
    yield SELECTION, "suites", [names if run.origin.facts else None for run, names in zip(runs, had)]
    yield SELECTION, "seed of the sample", [run.sample["seed"] if run.sample else "no sample" for run in runs]
    yield SELECTION, "--test", [run.selection.tests for run in runs]
    yield SELECTION, "arguments that filter", [run.selection.filter for run in runs]
    yield SELECTION, "tests left out by a budget", [sum(each.unchosen for each in run.suites.values()) for run in runs]
    yield _digests(SELECTION, "test files", [set(run.fingerprint.files.items()) for run in runs])
    others = [{item for item in each.environment.items() if not item[0].startswith(PACKAGE)} for each in prints]
    yield _digests(MACHINE, "variables and the like", others)


def _speeds(runs: Sequence[Results]) -> Iterator[tuple[str, str, list[Any]]]:
    """Only those that differ by more than noise."""
    tables = [
        {(name, check["name"]): rate for check in run.smoke for name, rate in check["speeds"].items()} for run in runs
    ]
    for key in dict.fromkeys(key for table in tables for key in table):
        rates = [table[key] for table in tables if key in table]
        if key[0] in OPERATIONS and max(rates) > NOISE * min(rates):
            yield SPEED, " in ".join(key), [table.get(key) for table in tables]


def _digests(topic: str, what: str, sets: list[set[tuple[str, str]]]) -> tuple[str, str, list[Any]]:
    """Only digests are recorded, so it can say which differ, and which runs are alike."""
    known = [each for each in sets if each]
    names = sorted({name for each in known for other in known for name, _ in each - other})
    versions = [f"as in run {sets.index(each) + 1}" if each else None for each in sets]
    return topic, f"{what} ({len(names)} differ: {some(names)})", versions


def _members(topic: str, tables: Sequence[dict[str, str] | None], lacking: str) -> Iterator[tuple[str, str, list[Any]]]:
    for name in sorted({name for table in tables for name in table or ()}):
        yield topic, name, [None if table is None else table.get(name, lacking) for table in tables]


def _shown(values: list[Any]) -> list[str]:
    """Of sets, only the members that not all have."""
    if not (sets := [value for value in values if isinstance(value, set)]):
        return [UNKNOWN if value is None else _text(value) for value in values]
    common = set.intersection(*sets)
    return [UNKNOWN if value is None else _extra(value - common) for value in values]


def _extra(members: set[str]) -> str:
    names = sorted(members)
    count = f" ({len(names)})" if len(names) > 5 else ""
    return f"with {some(names)}{count}" if names else "nothing extra"


def _text(value: object) -> str:
    return (", ".join(map(str, value)) if isinstance(value, list) else "" if value is None else str(value)) or "none"
