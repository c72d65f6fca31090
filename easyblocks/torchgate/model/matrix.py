"""Several runs side by side: where each test fails, and which facts of the machines go with that. Pure."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from torchgate.model.results import EXIT, LISTING, Outcome, Result, Results, Status, SuiteResult

# In the order in which they are offered as the reason for a difference.
FACTS = (
    *("pytorch", "accelerator", "cpu_arch", "gpu_arch", "gpu_model", "gpus", "features", "toolkit", "cpu_vendor"),
    *("vector_level", "blas", "cpu_microarch", "compiler", "python", "cpu_features", "packages", "compiler_flags"),
    *("openmp", "gpu_driver", "os", "libc", "kernel"),
)
SETS = ("features", "cpu_features", "packages", "compiler_flags")  # each of their members is a trait
ABSENT, UNNAMED = (
    Result(Outcome.NOT_RUN),
    Result(Outcome.NOT_RUN, message="It may be among those that are only counted."),
)
Runs = tuple[int, ...]  # by their places


class Trait(NamedTuple):
    fact: str
    member: str  # of a set
    value: Any  # for a member: whether it is there, or a package's version


class Row(NamedTuple):
    suite: str
    test: str
    cells: list[Result]


def fails(result: Result) -> bool:
    return result.outcome.counts and result.outcome is not Outcome.NOT_RUN


def passes(result: Result) -> bool:
    return result.outcome in (Outcome.PASSED, Outcome.FLAKY)


def cell(suite: SuiteResult | None, test: str, lacking: Result = ABSENT) -> Result:
    """A test that a run does not name has not passed there, for all that can be known."""
    if suite and test == EXIT and suite.status is Status.RAN and suite.done and suite.tests:
        return suite.tests.get(EXIT, Result(Outcome.PASSED))
    return suite.tests.get(test, lacking) if suite else lacking


def listing(variants: Sequence[SuiteResult]) -> Result:
    """Whether a suite could be started, as if that were a test."""
    for suite in variants:
        if suite.status is Status.BROKEN:
            return Result(Outcome.ERROR, message=suite.reason)
    return Result(Outcome.PASSED) if any(suite.status is Status.RAN for suite in variants) else ABSENT


def patterns(runs: Sequence[Results]) -> dict[tuple[Runs, Runs], list[Row]]:
    """What fails anywhere, by the runs in which it fails and those in which it passes. The widest come first."""
    variants = [run.by_name() for run in runs]
    names = sorted({name for each in variants for name in each})
    rows = [Row(name, LISTING, [listing(each.get(name, ())) for each in variants]) for name in names]
    failing = {
        (suite.label, test): key for run in runs for key, suite in run.suites.items() for test in suite.failures()
    }
    lacking = [UNNAMED if any(suite.unnamed for suite in run.suites.values()) else ABSENT for run in runs]
    for (label, test), key in sorted(failing.items()):
        rows.append(Row(label, test, [cell(run.suites.get(key), test, each) for run, each in zip(runs, lacking)]))
    found = defaultdict(list)
    for row in rows:
        if bad := tuple(place for place, each in enumerate(row.cells) if fails(each)):
            found[bad, tuple(place for place, each in enumerate(row.cells) if passes(each))].append(row)
    return dict(sorted(found.items(), key=lambda item: (bool(item[0][1]), -len(item[0][0]), item[0])))


def shared_traits(runs: Sequence[Results], chosen: Runs) -> list[Trait]:
    """What the chosen runs are known to have in common."""
    traits = []
    for fact in FACTS:
        members = {name for run in runs for name in run.origin.facts.get(fact) or ()} if fact in SETS else {""}
        for member in sorted(members, key=_plainest_first):
            first, *rest = (_value(runs[place].origin.facts, fact, member) for place in chosen)
            if first is not None and all(each == first for each in rest):
                traits.append(Trait(fact, member, first))
    return traits


def telling_traits(runs: Sequence[Results], bad: Runs, good: Runs) -> list[Trait]:
    """What all the bad runs have, and each good one is known to lack."""
    return [
        trait
        for trait in (shared_traits(runs, bad) if good else ())
        if all(_value(runs[place].origin.facts, trait.fact, trait.member) not in (None, trait.value) for place in good)
    ]


def _value(facts: Mapping[str, Any], fact: str, member: str) -> Any:
    value = facts.get(fact)
    if value is None or fact not in SETS:
        return value
    return value.get(member, False) if isinstance(value, Mapping) else member in value


def _plainest_first(member: str) -> tuple[bool, int, str]:
    """Vector instructions and numerical packages are what results usually depend on."""
    is_likely = member.startswith(("avx", "amx", "sve", "vsx", "numpy", "scipy", "sympy", "triton"))
    return not is_likely, len(member) if is_likely else 0, member
