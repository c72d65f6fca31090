"""Puts a suite's tests in the order in which they tell the most about a build, and finds a test's relatives. Pure.

A cell is an operator, or else a test function, in one family of dtypes on one device. The order takes the best test of
every cell, then the second best, and so on. A cell goes through its dtypes before it repeats one.
"""

from __future__ import annotations

import hashlib
import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Callable, NamedTuple

from torchgate.model.operators import parts

# The four main types have kernels and BLAS routines of their own. A test without a dtype mostly uses the first.
FAMILIES = ("float32|$", "float64", "complex64", "complex128", "b?float", "q?u?int", "bool")
# By the words in a test function's name, the best first: a reference from outside on inputs of every size; one on
# special inputs; another implementation in PyTorch, such as the scalar loop or finite differences.
_REFERENCE = r"(?<!python_)ref(erence)?(_|$)|numpy|scipy|compare"
_SPECIAL = r"small|large(?!_input)|extremal|values|scalar|size1|empty|half|masked|64bit"
MERITS = (rf"^(?!.*({_SPECIAL})).*({_REFERENCE})", _REFERENCE, r"python_ref$|_vs_|noncontig|non_contig$|fn_grad$", "")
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


def references(source: str) -> int:
    """How many of its functions hold each operator against a reference."""
    found = functions_in(source).items()
    return sum("@ops(" in above and bool(re.search(_REFERENCE, name)) for name, above in found)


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
    merits = {function: _first(MERITS, function) for function in {each.function for each in tests.values()}}
    delays = {function: 2 if _NO_VALUES.search(function) else 0 for function in merits}
    families = {
        dtype: _first([f"^({each})" for each in FAMILIES], dtype) for dtype in {t.dtype for t in tests.values()}
    }

    def worth(test: str) -> tuple[int, float, float]:
        its = tests[test]
        is_copy = "__refs_" in test and "python_ref" not in its.function  # in Python, so it need not reach the kernel
        merit = merits[its.function] + (3 if is_copy else 0) + math.log(slowness(test), 4)
        return NEVER if its.goes_last else delays[its.function], merit, draw(seed, test)

    seen: Counter[tuple[str, str, str]] = Counter()
    ranked = []
    for (delay, merit, luck), test in sorted((worth(test), test) for test in tests):
        exactly = tests[test].subject, tests[test].dtype, tests[test].device
        ranked.append((delay, seen[exactly], merit, luck, test))
        seen[exactly] += 1

    taken: Counter[tuple[str, int, str]] = Counter()
    places = {}
    for delay, _, merit, luck, test in sorted(ranked):
        its = tests[test]
        cell = its.subject, families[its.dtype], its.device
        turn = taken[cell] + int(math.log(slowness(test), 4)) + delay
        places[test] = turn, families[its.dtype], int(merit), luck
        taken[cell] += 1
    return sorted(places, key=places.__getitem__)


def _first(patterns: Iterable[str], text: str) -> int:
    return next((at for at, pattern in enumerate(patterns) if re.search(pattern, text)), len(FAMILIES))


def relatives(failed: Traits, candidates: Mapping[str, Traits]) -> list[str]:
    """The nearest first, and otherwise in the order of the candidates."""
    subject = [test for test, its in candidates.items() if its.subject == failed.subject and not its.goes_last]
    subject.sort(key=lambda test: candidates[test].dtype != failed.dtype)
    cls = [test for test, its in candidates.items() if its.cls == failed.cls and its.subject != failed.subject]
    dtype = [test for test in cls if failed.dtype and candidates[test].dtype == failed.dtype]
    return [*subject[:SAME_SUBJECT], *dtype[:SAME_DTYPE], *cls[:SAME_CLASS]]
