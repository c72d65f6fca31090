"""Checks one call, and finds out which copy of its kernel is at fault."""

from __future__ import annotations

import functools
import itertools
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from . import arrays, calls, differences, exceptions, ways
from .arrays import HALVES, Array
from .calls import Call
from .differences import Difference, Rules
from .ways import HERE, PLAIN, REFERENCE, SCALAR, USUAL, Answer, Results, Way, Ways

# The dtypes whose copies of a kernel can stand in for each other. The first is asked first.
# The half types compute in float32, so they are no second opinion on it.
WITNESSES = {
    "float64": ("float32",),
    **dict.fromkeys(["float32", *HALVES], ("float64",)),
    "complex128": ("complex64",),
    "complex64": ("complex128",),
    "int64": ("int32", "int16"),
    "int32": ("int64", "int16"),
    **dict.fromkeys(["int16", "int8", "uint8", "bool"], ("int64", "int32")),
}
# A dtype must hold the product of two inputs.
LARGEST_INPUT = {"float32": 1e15, "complex64": 1e15, "int32": 40_000, "int16": 180}
SERIAL = 2048  # elements of a vector, up to which no kernel takes threads
MOST_FOR_FORMULAS = 9_000  # elements; on larger inputs they are slow, and are asked only to settle a difference
WIDEST = ("float64", "complex128", "int64", "bool")
_MAY_USE_ONEDNN = re.compile(r"conv|mm|mv|dot|gelu|linear|attention|relu")


class Finding(NamedTuple):
    call: Call
    wrong: Way
    right: Way
    actual: Results
    expected: Results
    difference: Difference

    @property
    def dtype(self) -> str:
        return self.wrong.dtype or self.call.dtype

    @property
    def pair(self) -> tuple[Any, Any]:
        """The actual and the expected values of the result that differs, flat."""
        actual, expected = self.actual[self.difference.result], self.expected[self.difference.result]
        assert actual and expected
        return actual.values.ravel(), expected.values.ravel()


class Case:
    """One call, with what each way has given so far."""

    def __init__(self, call: Call, machine: Ways) -> None:
        self.call, self._machine, self._dtype = call, machine, call.dtype
        self._answers: dict[Way, Answer] = {}
        self._differences: dict[tuple[Way, Way], Difference | None] = {}
        self._witnesses = self._find_witnesses()
        self._widest = self._witnesses[0] if self._witnesses and self._dtype not in WIDEST else PLAIN
        self._formula = self._widest._replace(formula=True)
        if call.formula.startswith("decomposed"):  # a helper would take seconds to import them
            self._formula = self._formula._replace(process=HERE, threads=ways.THREADS)
        self.was_compared = False

    @staticmethod
    def prepare(cases: Sequence[Case], machine: Ways, device: str) -> None:
        """Compute at once what their checks start with."""
        wanted = [each._pairs() if device == "cpu" else [[each._widest]] for each in cases]
        jobs = [(case.call, list(dict.fromkeys(itertools.chain(*pairs)))) for case, pairs in zip(cases, wanted)]
        for case, answers in zip(cases, machine.compute(jobs, is_tested=device == "cpu")):
            case._answers.update(answers)

    def _find_witnesses(self) -> list[Way]:
        """The other dtypes that can hold the inputs."""
        call, dtype = self.call, self._dtype
        numbers = [leaf for leaf in arrays.leaves([call.args, call.kwargs]) if not isinstance(leaf, Array)]
        if exceptions.depends_on_dtype(call.kernel, dtype, numbers):
            return []
        data = [np.abs(array.values * 1.0) for array in call.arrays if not array.is_index]
        largest = max((float(each.max(initial=0, where=np.isfinite(each))) for each in data), default=0)
        fitting = [each for each in WITNESSES[dtype] if largest < LARGEST_INPUT.get(each, math.inf)]
        return [PLAIN._replace(dtype=each) for each in fitting]

    def check(self) -> Finding | None:
        for one, other in self._pairs():
            if self._difference(one, other) and (finding := self._blame(one, other)):
                return finding
        return None

    def _pairs(self) -> Iterator[tuple[Way, Way]]:
        yield USUAL, PLAIN
        if any(array.values.ndim > 1 or array.values.size > SERIAL for array in self.call.arrays):
            yield Way(threads=1), PLAIN  # the compiler makes a second copy of a parallel loop for that
        for level in self._machine.lower_levels:
            yield Way(level), PLAIN
        if _MAY_USE_ONEDNN.search(self.call.kernel):
            yield Way(onednn=False), PLAIN
        for witness in self._witnesses[:1]:
            yield PLAIN, witness
        is_small = all(array.values.size <= MOST_FOR_FORMULAS for array in self.call.arrays)
        if self.call.is_recipe or (self.call.formula and is_small and self._dtype in WIDEST):
            yield PLAIN, self._formula
        if self._machine.reference:
            yield USUAL, Way(REFERENCE)

    def check_on(self, device: str) -> Finding | None:
        """A GPU has conventions of its own, as for ties. So a difference counts only if another dtype has none."""
        gpu = Way(device=device)
        if not self._difference(gpu, self._widest):
            return None
        for other in self._witnesses:
            on_gpu = gpu._replace(dtype=other.dtype)
            if self._agree(on_gpu, other) and self._difference(gpu, other):
                return self.finding(gpu, other)
        return None

    def _results(self, way: Way) -> Results | None:
        if way not in self._answers:
            self._answers.update(*self._machine.compute([(self.call, [way])]))
        answer = self._answers[way]
        return None if isinstance(answer, str) else answer

    def _agree(self, one: Way, other: Way) -> bool:
        return bool(self._results(one) and self._results(other)) and not self._difference(one, other)

    def _difference(self, one: Way, other: Way) -> Difference | None:
        if (one, other) not in self._differences:
            self._differences[one, other] = self._compare(one, other)
        return self._differences[one, other]

    def _compare(self, one: Way, other: Way) -> Difference | None:
        """A way that refuses the call, as for a dtype that it lacks, differs from none."""
        actual, expected = self._results(one), self._results(other)
        if not actual or not expected:
            return None
        self.was_compared = True
        rules = self._rules(one, other)
        if not differences.find(actual, expected, rules):
            return None
        dtypes = [result.dtype for result in (*actual, *expected) if result]
        nudged = list(differences.nudged(self.call, differences.coarsest([rules.precision, *dtypes])))
        # The smaller of the two, since a faulty kernel may be far too sensitive.
        both = zip(self._spreads(one, actual, nudged), self._spreads(other, expected, nudged))
        return differences.find(actual, expected, rules, [_smaller(*pair) for pair in both])

    def _rules(self, one: Way, other: Way) -> Rules:
        dtypes = [one.dtype, other.dtype, *(array.dtype for array in self.call.arrays)]
        if other.formula and not self.call.formula.startswith("in_numpy"):
            dtypes.append("float32")  # some kernels have constants of that type
        precision, on_gpu = differences.coarsest(dtypes), one.device != other.device
        is_rough = precision in HALVES and (one.dtype != other.dtype or on_gpu)
        return Rules(precision, self.call.slack + exceptions.slack(self.call.kernel, self._dtype), is_rough, on_gpu)

    def _spreads(self, way: Way, results: Results, nudged: list[Call]) -> list[object]:
        answers = [each[way] for each in self._machine.compute([(call, [way]) for call in nudged])]
        return differences.spreads(results, [each for each in answers if not isinstance(each, str)])

    def _blame(self, one: Way, other: Way) -> Finding | None:
        """The first is taken to be wrong, unless the other dtypes and the formula side with it."""
        if other.formula and self._formula_has_faulty_parts():
            return None
        if other.process == REFERENCE:
            return None if self._reference_is_in_doubt() else self.finding(one, other)
        judges = [PLAIN, *self._witnesses, *([self._formula] if self.call.formula else [])]
        judges = [way for way in judges if way.formula or way.dtype not in (one.dtype, other.dtype)]
        votes = sum(self._agree(one, way) - self._agree(other, way) for way in judges if way != other)
        if votes > 0 and not other.formula:
            one, other = other, one
        return self.finding(*self._narrowed(one, other))

    def _narrowed(self, wrong: Way, right: Way) -> tuple[Way, Way]:
        """Where they differ in several things, find one change that makes the wrong way right."""
        if right != PLAIN or wrong.dtype:
            return wrong, right
        for change in ({"threads": 1}, {"onednn": False}, {"process": SCALAR}, {"contiguous": True}):
            closer = wrong._replace(**change)
            if self._agree(closer, right) and self._difference(wrong, closer):
                return wrong, closer
        return wrong, right

    def _reference_is_in_doubt(self) -> bool:
        """Whether the formula sides with this build, or the reference disagrees with itself in another dtype."""
        if self.call.formula and self._agree(USUAL, self._formula):
            return True
        return any(self._difference(Way(REFERENCE), Way(REFERENCE, each.dtype)) for each in self._witnesses[:1])

    def _formula_has_faulty_parts(self) -> bool:
        work = functools.partial(ways.run, self.call, self._formula)
        try:
            parts = calls.record(work, lambda kernel, _: kernel != self.call.kernel, most=math.inf)
        except (calls.TooLarge, calls.Refused):
            return True
        return any(Case(part, self._machine).check() for part in parts)

    def finding(self, wrong: Way, right: Way) -> Finding | None:
        actual, expected, difference = self._results(wrong), self._results(right), self._difference(wrong, right)
        if actual and expected and difference:
            return Finding(self.call, wrong, right, actual, expected, difference)
        return None


def _smaller(one: object, other: object) -> object:
    if one is None or other is None:
        return None
    return np.minimum(one, other) if np.shape(one) == np.shape(other) else one
