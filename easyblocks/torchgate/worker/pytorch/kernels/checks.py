"""One test of the kernel check: an operator, forward or backward, on one sort of device and in one dtype."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from typing import Any, Callable, NamedTuple

import torch

from . import arrays, calls, operators, samples
from .arrays import INEXACT
from .blame import Case, Finding
from .calls import Call
from .operators import Attempts, Operator
from .samples import Random, Sample
from .ways import SCALAR, USUAL, Way, Ways

MOST_IDLE = 3  # samples in a row with nothing to check, after which a backward test ends
FRESH_DRAWS = 3  # of which one must show a fault again
Wanted = Callable[[str, str], bool]
Work = Callable[[], object]


class Check(NamedTuple):
    operator: Operator
    backward: bool
    device: str
    dtype: str

    @property
    def name(self) -> str:
        return f"test_{self.operator.name}{'_backward' if self.backward else ''}_{self.device}_{self.dtype}"


class Outcome(NamedTuple):
    compared: int  # calls
    findings: list[Finding]  # one for each faulty kernel


def all_checks(devices: list[str]) -> Iterator[Check]:
    for operator in operators.load().values():
        for device in devices:
            for backward in (False, True):
                yield from (Check(operator, backward, device, dtype) for dtype in operator.dtypes(device, backward))


class Checker:
    def __init__(self, machine: Ways, seed: int) -> None:
        self.machine, self._seed = machine, seed
        self._faulty: dict[Check, Outcome] = {}

    def owner(self, finding: Finding, check: Check) -> tuple[Check, Finding]:
        """The test of the kernel itself, or of the dtype in which it computes, if that has the fault too."""
        kernel, result = finding.call.kernel, finding.actual[finding.difference.result]
        may_be_promoted = finding.dtype not in INEXACT and result and result.dtype != "bool"
        dtypes = [result.dtype, finding.dtype] if result and may_be_promoted else [finding.dtype]
        owners = [(operators.load().get(kernel), False), (check.operator, check.backward)]
        for dtype, (operator, backward) in itertools.product(dtypes, owners):
            if operator and dtype in operator.dtypes(check.device, backward):
                own = Check(operator, backward, check.device, dtype)
                for each in self.run(own).findings:
                    if (each.call.kernel, each.dtype) == (kernel, dtype):
                        return own, each
        return check, finding

    def run(self, check: Check) -> Outcome:
        """A fault counts if it shows on other values too."""
        if check in self._faulty:
            return self._faulty[check]
        compared, suspected = self._look(check, 0)
        confirmed = []
        for draw in range(1, FRESH_DRAWS + 1):
            if not suspected:
                break
            again = {each.call.kernel for each in self._look(check, draw, {f.call.kernel for f in suspected}).findings}
            confirmed += [each for each in suspected if each.call.kernel in again]
            suspected = [each for each in suspected if each.call.kernel not in again]
        if confirmed:
            self._faulty[check] = Outcome(compared, confirmed)
        return Outcome(compared, confirmed)

    def _look(self, check: Check, draw: int, only: set[str] | None = None) -> Outcome:
        wanted = [call for call in self.calls(check, draw) if not only or call.kernel in only]
        if check.device == "cpu":
            self._check_refusals([call for call in wanted if call.was_refused])
        cases = [Case(call, self.machine) for call in wanted if not call.was_refused]
        Case.prepare(cases, self.machine, check.device)
        findings: dict[str, Finding] = {}
        for case in cases:
            if case.call.kernel in findings:
                continue
            if finding := case.check() if check.device == "cpu" else _on_each_gpu(case):
                findings[case.call.kernel] = finding
        return Outcome(sum(case.was_compared for case in cases), list(findings.values()))

    def _check_refusals(self, refused: list[Call]) -> None:
        """Most are for inputs that do not fit the operator, and then the scalar copy refuses them too."""
        scalar = Way(SCALAR)
        for call, answers in zip(refused, self.machine.compute([(call, [scalar]) for call in refused])):
            if not isinstance(answers[scalar], str):
                (again,) = self.machine.compute([(call, [USUAL])])
                if isinstance(again[USUAL], str):
                    raise AssertionError(f"{call} works only on the scalar path. Otherwise it raises {again[USUAL]}")

    def calls(self, check: Check, draw: int) -> Iterator[Call]:
        operator, seen = check.operator, set[str]()
        random = operator.random(check.dtype, self._seed, draw)

        def is_wanted(kernel: str, function: str) -> bool:
            """A kernel that has a test of its own is checked here only once."""
            is_ours = kernel not in operators.load() or (kernel == operator.name and not check.backward)
            is_new = function not in seen
            seen.add(function)
            return is_ours or is_new

        if not check.backward:
            yield from (recipe.call(random, check.dtype) for recipe in operator.recipes if check.dtype in recipe.dtypes)
        idle = 0
        for attempts in operator.attempts(check.dtype, self._seed, draw):
            recorded = _first_accepted(attempts, check, random, is_wanted)
            yield from recorded
            idle = 0 if recorded else idle + 1
            if check.backward and idle == MOST_IDLE and not operator.models:
                return


def _on_each_gpu(case: Case) -> Finding | None:
    for gpu in range(torch.cuda.device_count()):
        if finding := case.check_on(f"cuda:{gpu}"):
            return finding
        torch.cuda.synchronize(gpu)  # which raises if a kernel has faulted
    return None


def _first_accepted(attempts: Attempts, check: Check, random: Random, is_wanted: Wanted) -> list[Call]:
    """Its calls, after those at which the earlier attempts were refused.

    A GPU gets only what the CPU has accepted, since a wrong index would spoil it for the rest of the process.
    """
    refused: list[Call] = []
    for sample in attempts:
        try:
            if check.device != "cpu":
                widest = "float64" if check.dtype in INEXACT else "int64"
                _forward(Sample(sample.function, *arrays.converted(sample[1:], check.dtype, widest)), "cpu")()
            work = _backward(sample, check.device, random) if check.backward else _forward(sample, check.device)
            return [*refused, *calls.record(work, is_wanted)]
        except calls.Refused as refusal:
            refused.append(refusal.call)
        except Exception:
            continue
    return refused


def _forward(sample: Sample, device: str) -> Work:
    args, kwargs = arrays.for_torch([sample.args, sample.kwargs], device)
    return functools.partial(sample.function, *args, **kwargs)


def _backward(sample: Sample, device: str, random: Random) -> Work:
    """The gradients of all arguments, or else, if the operator has none for one of them, that of the first."""
    try:
        work = _gradients(sample, device, random, None)
        if sum(array.dtype in INEXACT for array in sample.arrays) > 1:
            work()
        return work
    except RuntimeError:
        return _gradients(sample, device, random, 1)


def _gradients(sample: Sample, device: str, random: Random, most: int | None) -> Work:
    args, kwargs = arrays.for_torch([sample.args, sample.kwargs], device)
    inputs = [each.requires_grad_() for each in _inexact([args, kwargs])[:most]]
    outputs = [each for each in _inexact(sample.function(*args, **kwargs)) if each.requires_grad]
    if any(each.numel() > calls.MOST_ELEMENTS for each in outputs):
        raise calls.TooLarge
    weights = [_gradient_for(each, random) for each in outputs]
    return functools.partial(torch.autograd.grad, outputs, inputs, weights, retain_graph=True, allow_unused=True)


def _inexact(value: Any) -> list[Any]:
    tensors = [leaf for leaf in arrays.leaves(value) if isinstance(leaf, torch.Tensor)]
    return [each for each in tensors if str(each.dtype).removeprefix("torch.") in INEXACT]


def _gradient_for(output: Any, random: Random) -> Any:
    array = samples.uniform(random, output.shape, str(output.dtype).removeprefix("torch."), -2, 2)
    is_channels_last = output.dim() in (4, 5) and output.stride(1) == 1
    return (samples.permuted(array) if is_channels_last else array).tensor(str(output.device))
