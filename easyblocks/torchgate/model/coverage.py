"""Puts a suite's tests in the order in which they tell the most about a build, and finds a test's relatives. Pure.

The order takes one test of every operator, or else of every test function, on each device. Then it takes a second one,
in another dtype, and so on.
"""

from __future__ import annotations

import hashlib
import math
import re
from collections import Counter
from collections.abc import Mapping
from typing import Callable, NamedTuple

from torchgate.model.operators import parts

_NO_VALUES = re.compile(r"error|warn|invalid|deprecat|unsupported|meta(_|$)|fake|empty|_tags")
_FUNCTION = re.compile(r"\bdef (test\w*)")
_FOR_EACH = re.compile(r"@(ops|modules|optims)\(")
_HEAVY = re.compile(r"@(slowTest|largeTensorTest|serialTest)")
_ONLY_ELSEWHERE = {"cpu": re.compile(r"@onlyCUDA\b"), "cuda": re.compile(r"@onlyCPU\b")}
NEVER = 1 << 30  # rounds
SAME_SUBJECT, SAME_DTYPE, SAME_CLASS = 40, 5, 5  # relatives for one failure; those that fail bring their own


class Traits(NamedTuple):
    cls: str
    function: str
    operator: str
    dtype: str
    device: str
    goes_last: bool = False  # by its decorators it skips, or takes gigabytes or minutes

    @property
    def subject(self) -> str:
        return self.operator or self.function


def functions_in(source: str) -> dict[str, str]:
    """Each test function, with its decorators."""
    pieces = _FUNCTION.split(source)
    decorators = (before.rpartition("\n\n")[2] for before in pieces[::2])
    return dict(zip(pieces[1::2], decorators))


def traits(test: str, functions: Mapping[str, str]) -> Traits:
    """A generated name is FUNCTION_OPERATOR_DEVICE_DTYPE."""
    name, device, dtype = parts(test)
    function = name
    while function and function not in functions:
        function = function.rpartition("_")[0]
    above = functions.get(function, "")
    operator = name[len(function) + 1 :].removeprefix("_refs_") if _FOR_EACH.search(above) else ""
    is_elsewhere = device in _ONLY_ELSEWHERE and _ONLY_ELSEWHERE[device].search(above)
    goes_last = bool(is_elsewhere or _HEAVY.search(above))
    return Traits(test.partition("[")[0].rpartition(".")[0], function or name, operator, dtype, device, goes_last)


def draw(seed: int, name: str) -> float:
    """A number above 0 and up to 1, the same on any machine."""
    digest = hashlib.blake2s(f"{seed} {name}".encode(errors="backslashreplace"), digest_size=6).digest()
    return (int.from_bytes(digest, "big") + 1) / (1 << 48)


def order(tests: Mapping[str, Traits], seed: int, slowness: Callable[[str], float]) -> list[str]:
    """A test that takes four times as long as the usual one waits for one more round, and so on."""
    delays = {}
    for test, its in tests.items():
        delay = NEVER if its.goes_last else 2 if _NO_VALUES.search(its.function) else 0
        delays[test] = delay + int(math.log(slowness(test), 4))

    same_dtype: Counter[tuple[str, str, str]] = Counter()
    ranked = []
    for delay, luck, test in sorted((delays[test], draw(seed, test), test) for test in tests):
        exactly = tests[test].subject, tests[test].device, tests[test].dtype
        ranked.append((delay, same_dtype[exactly], luck, test))
        same_dtype[exactly] += 1

    taken: Counter[tuple[str, str]] = Counter()
    places = {}
    for delay, _, luck, test in sorted(ranked):
        cell = tests[test].subject, tests[test].device
        places[test] = taken[cell] + delay, luck
        taken[cell] += 1
    return sorted(places, key=places.__getitem__)


def relatives(failed: Traits, candidates: Mapping[str, Traits]) -> list[str]:
    """The nearest first, and otherwise in the order of the candidates."""
    subject = [test for test, its in candidates.items() if its.subject == failed.subject and not its.goes_last]
    subject.sort(key=lambda test: candidates[test].dtype != failed.dtype)
    cls = [test for test, its in candidates.items() if its.cls == failed.cls and its.subject != failed.subject]
    dtype = [test for test in cls if failed.dtype and candidates[test].dtype == failed.dtype]
    return [*subject[:SAME_SUBJECT], *dtype[:SAME_DTYPE], *cls[:SAME_CLASS]]
