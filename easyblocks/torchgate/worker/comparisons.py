"""Reads the figures of a failed comparison, as PyTorch and NumPy word it, and measures the miss. Pure."""

from __future__ import annotations

import math
import re
from typing import NamedTuple

WRONG_FROM = 30  # times the tolerance; docs/judging.rst has the evidence
COARSEST_STEP = 2**-6  # between two bfloat16 numbers from 2 to 4
GRADCHECK_TOLERANCES = (1e-5, 1e-3)
# atol and rtol of torch.testing, for a comparison that gives 0 or nothing. Other types get those of float32.
DEFAULT_TOLERANCES = {
    "float16": (1e-5, 1e-3),
    "bfloat16": (1e-5, 1.6e-2),
    "float32": (1e-5, 1.3e-6),
    "float64": (1e-7, 1e-7),
    "complex32": (1e-5, 1e-3),
    "complex128": (1e-7, 1e-7),
}
LONGEST_ERROR = 1500  # characters, within which its figures stand

_NUMBER = r"([-+]?(?:[0-9]+(?:\.[0-9]+|\.(?= |$))?(?:e[-+]?[0-9]+)?|nan|inf))(?![0-9]|\.?\[)"
_ALLOWED = rf"(?:.*\(up to {_NUMBER} allowed\))?"
_HEADING = re.compile(
    r" are not '?(?:close|equal)'?!| failed to compare as equal!"
    r"|Jacobian (?:computed with forward mode )?mismatch"
    r"|\A\s*(?:Not equal to tolerance|(?:Arrays|Items) are not .*equal)"
)
_RAISED = re.compile(r"\n(?:E +)?(?:\w+\.)*\w*(?:Error|Exception):")
_MARGIN = re.compile(r"\n(?:E(?= |\n))? *")
_SIGNS = (" are not ", "Not equal to tolerance", "failed to compare", "Jacobian ")
_OUTPUT = re.compile(r"\n(?:-+ Captured |Its output ended with:|Stdout:\n|Stderr:\n)")


class Mismatch(NamedTuple):
    absolute: float  # the greatest difference among the elements that differ
    relative: float | None = None
    atol: float = 0.0
    rtol: float = 0.0
    elements: tuple[int, int] | None = None  # how many differ, and of how many
    integers: bool = False

    def excess(self, dtype: str = "") -> float:
        """How many times its tolerance the worst element is off, at most.

        An element may differ by atol + rtol * |expected|, and |expected| is its absolute over its relative difference.
        """
        if self.integers or not math.isfinite(self.absolute):
            return math.inf
        atol, rtol = DEFAULT_TOLERANCES.get(dtype, DEFAULT_TOLERANCES["float32"])
        if not self.absolute:
            return 0.0
        share = (self.atol or atol) / self.absolute
        if self.relative and math.isfinite(self.relative):
            share += (self.rtol or rtol) / self.relative
        return 1 / share if share > 0 else math.inf

    def is_gross(self, dtype: str = "") -> bool:
        """Whether it is more than rounding can explain.

        A small result may be the difference of larger numbers, and then has their rounding error. So the absolute
        tolerance is taken as at least that of a number from 1 to 4, which matters only where rtol is coarse.
        """
        atol, rtol = DEFAULT_TOLERANCES.get(dtype, DEFAULT_TOLERANCES["float32"])
        step = min(2 * (self.rtol or rtol), COARSEST_STEP)
        return self._replace(atol=max(self.atol or atol, step)).excess(dtype) >= WRONG_FROM

    @property
    def is_absurd(self) -> bool:
        """Whether the figures lie well within the stated tolerance, so that the comparison itself went wrong."""
        return bool(self.atol and self.rtol) and self.excess() < 0.5

    def describe(self, dtype: str = "") -> str:
        """off by 1.9, 190000 times the tolerance, in 3 of 20 elements"""
        if not math.isfinite(self.absolute):
            size = "NaN" if math.isnan(self.absolute) else "off by infinity"
        elif self.integers:
            size = f"integers off by {abs(self.absolute):g}"
        elif self.is_absurd:
            size = f"called unequal at {self.absolute:.3g} apart, where {self.atol:g} is allowed"
        elif (self.atol or self.rtol) and self.excess(dtype) >= 1:
            size = f"off by {self.absolute:.3g}, {float(f'{self.excess(dtype):.2g}'):g} times the tolerance"
        else:
            size = f"off by {self.absolute:.3g}"
        return size + (", in {} of {} elements".format(*self.elements) if self.elements else "")


def error(message: str) -> str:
    """The text of the comparison error that ended a test, or directly caused what did. Empty if there is none.

    What a test prints, what it has caught, and source code that a traceback quotes may all look like one.
    """
    if not any(sign in message for sign in _SIGNS):
        return ""
    own = _OUTPUT.split(message, maxsplit=1)[0].rpartition("\nDuring handling of the above exception")[2]
    for raised in reversed(list(_RAISED.finditer(f"\n{own}"))):
        text = _MARGIN.sub("\n", own[raised.end() - 1 :][:LONGEST_ERROR].partition("\nThe above exception")[0])
        if _HEADING.search("\n".join(text.split("\n", 4)[:4])):
            return text
    return ""


def figures(text: str) -> Mismatch | None:
    """Of an error's text."""
    return _of_torch(text) or _of_numpy(text) or _of_old_torch(text) or _of_gradcheck(text)


def _of_torch(text: str) -> Mismatch | None:
    """torch.testing, and assertEqual from 1.12."""
    absolute = re.search(rf"^(?:Greatest a|A)bsolute difference: {_NUMBER}{_ALLOWED}", text, re.MULTILINE)
    relative = re.search(rf"^(?:Greatest r|R)elative difference: {_NUMBER}{_ALLOWED}", text, re.MULTILINE)
    if not absolute or not (relative or _is_whole(absolute[1])):
        return None
    atol, rtol = float(absolute[2] or 0), float(relative and relative[2] or 0)
    integers = _is_whole(absolute[1])
    return Mismatch(float(absolute[1]), relative and float(relative[1]), atol, rtol, _elements(text), integers)


def _of_numpy(text: str) -> Mismatch | None:
    atol = rtol = 0.0
    if stated := re.search(rf"to tolerance rtol={_NUMBER}, atol={_NUMBER}", text):
        rtol, atol = float(stated[1]), float(stated[2])
    elif decimals := re.search(r"almost equal to ([0-9]{1,2}) decimals", text):
        atol = 1.5 * 10 ** -int(decimals[1])
    if odd := re.search(r"^(?:x and y )?[-+]?(nan|inf) location mismatch", text, re.MULTILINE):
        return Mismatch(float(odd[1]))
    found = dict(re.findall(rf"^Max (absolute|relative) difference[a-z ]*: {_NUMBER}", text, re.MULTILINE))
    if values := re.search(rf"^ACTUAL: {_NUMBER}\nDESIRED: {_NUMBER}$", text, re.MULTILINE):
        difference, expected = abs(float(values[1]) - float(values[2])), abs(float(values[2]))
        whole = _is_whole(values[1]) and _is_whole(values[2])
        return Mismatch(difference, difference / expected if expected else math.inf, atol, rtol, None, whole)
    if "absolute" not in found:
        of_truths = re.search(r"array\(\[+ *(True|False)", text) and _elements(text)
        return Mismatch(1, elements=of_truths, integers=True) if of_truths else None
    integers = _is_whole(found["absolute"])
    relative = float(found["relative"]) if "relative" in found else None
    return Mismatch(float(found["absolute"]), relative, atol, rtol, _elements(text), integers)


def _of_old_torch(text: str) -> Mismatch | None:
    """assertEqual up to 1.11, which gives the two values in place of a relative difference."""
    if "is nan and the other isn't" in text or re.search(r"including [1-9][0-9]* nan comparisons", text):
        return Mismatch(math.nan)
    counted = re.search(r"ound ([0-9]{1,18}) (?:different )?element\(s\) \(out of ([0-9]{1,18})\)", text)
    elements = (int(counted[1]), int(counted[2])) if counted else None
    if whole := re.search(rf"with the greatest difference of {_NUMBER}", text):
        return Mismatch(float(whole[1]), elements=elements, integers=True)
    stated = re.search(rf"ith rtol={_NUMBER} and atol={_NUMBER}", text)
    if tensors := re.search(rf"greatest difference was {_NUMBER} \(\S+ vs\. {_NUMBER}\)", text):
        difference, expected = tensors.groups()
    elif scalars := re.search(rf" and {_NUMBER} gives a difference of {_NUMBER}", text):
        expected, difference = scalars.groups()
    if not stated or not (tensors or scalars):
        return None
    relative = float(difference) / abs(float(expected)) if float(expected) else math.inf
    return Mismatch(float(difference), relative, float(stated[2]), float(stated[1]), elements, _is_whole(difference))


def _of_gradcheck(text: str) -> Mismatch | None:
    """In its fast mode, which PyTorch's tests use, it compares two numbers."""
    found = re.findall(r"^(?:numerical|analytical):(?:tensor)?\(?([-+.0-9ejnaif]{1,60})(?:[,)]|$)", text, re.MULTILINE)
    try:
        numerical, analytical = map(complex, found)
        difference = abs(numerical - analytical)
        relative = difference / abs(numerical) if numerical else math.inf
    except (ValueError, OverflowError):
        return None
    mismatch = Mismatch(difference, relative, *GRADCHECK_TOLERANCES)
    return None if mismatch.is_absurd else mismatch  # it prints only four decimals


def _is_whole(number: str) -> bool:
    """Python writes every float with a point or an exponent."""
    return number.lstrip("-").isdigit()


def _elements(text: str) -> tuple[int, int] | None:
    found = re.search(r"^Mismatched elements: ([0-9]{1,18}) / ([0-9]{1,18})", text, re.MULTILINE)
    return (int(found[1]), int(found[2])) if found else None
