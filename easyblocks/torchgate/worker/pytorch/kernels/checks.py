"""One test of the kernel check: an operator, forward or backward, on one sort of device and in one dtype."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from . import arrays, calls, operators, samples, ways
from .arrays import INEXACT
from .blame import Case, Finding
from .calls import Call
from .operators import Attempts, Operator
from .samples import Random, Sample
from .ways import Way, Ways

FEW_CALLS = 12
FRESH_DRAWS = 3  # of which one must show a fault again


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

    def run(self, check: Check) -> Outcome:
        """Without the faults that a kernel's own test has too."""
        compared, findings = self._confirmed(check)
        return Outcome(compared, [each for each in findings if not self._belongs_elsewhere(each, check)])

    def _belongs_elsewhere(self, finding: Finding, check: Check) -> bool:
        owners = [(operators.load().get(finding.call.kernel), False), (check.operator, check.backward)]
        for operator, backward in owners:
            if operator and finding.dtype in operator.dtypes(check.device, backward):
                if (own := Check(operator, backward, check.device, finding.dtype)) == check:
                    return False
                if _kernel(finding) in map(_kernel, self._confirmed(own).findings):
                    return True
        return False

    def _confirmed(self, check: Check) -> Outcome:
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
        cases = [Case(call, self.machine) for call in self._calls(check, draw) if not only or call.kernel in only]
        Case.prepare(cases, self.machine, check.device)
        findings: dict[str, Finding] = {}
        for case in cases:
            if case.call.kernel in findings:
                continue
            if finding := case.check() if check.device == "cpu" else _on_each_gpu(case):
                findings[case.call.kernel] = finding
        return Outcome(sum(case.was_compared for case in cases), list(findings.values()))

    def _calls(self, check: Check, draw: int) -> Iterator[Call]:
        """Kernels that have tests of their own are checked here only once, and a sample with no other is the last."""
        operator, seen = check.operator, set[str]()
        random = operator.random(check.dtype, self._seed, draw)
        if not check.backward:
            yield from (recipe.call(random, check.dtype) for recipe in operator.recipes if check.dtype in recipe.dtypes)
        for attempts in operator.attempts(check.dtype, self._seed, draw):
            recorded, has_news = _first_accepted(attempts, check, random), False
            for call in recorded:
                is_own = call.kernel not in operators.load() or (call.kernel == operator.name and not check.backward)
                signature = str(call) if is_own else call.function
                if signature not in seen or (is_own and len(recorded) <= FEW_CALLS):
                    seen.add(signature)
                    has_news = True
                    yield call
            if check.backward and recorded and not has_news:
                return


def _kernel(finding: Finding) -> tuple[str, str]:
    return finding.call.kernel, finding.dtype


def _on_each_gpu(case: Case) -> Finding | None:
    for gpu in range(torch.cuda.device_count()):
        if finding := case.check_on(f"cuda:{gpu}"):
            return finding
        torch.cuda.synchronize(gpu)  # which raises if a kernel has faulted
    return None


def _first_accepted(attempts: Attempts, check: Check, random: Random) -> list[Call]:
    """A GPU gets only what the CPU has accepted, since a wrong index would spoil it for the rest of the process."""
    ways.switch_to(Way(device=check.device))
    for sample in attempts:
        with contextlib.suppress(Exception):
            if check.device != "cpu":
                widest = "float64" if check.dtype in INEXACT else "int64"
                _forward(Sample(sample.function, *arrays.converted(sample[1:], check.dtype, widest)), "cpu")
            return _backward(sample, check.device, random) if check.backward else _forward(sample, check.device)
    return []


def _forward(sample: Sample, device: str) -> list[Call]:
    args, kwargs = arrays.for_torch([sample.args, sample.kwargs], device)
    return calls.record(functools.partial(sample.function, *args, **kwargs))


def _backward(sample: Sample, device: str, random: Random) -> list[Call]:
    """The gradients of all arguments, or else, if the operator has none for one of them, that of the first."""
    for most in (None, 1):
        args, kwargs = arrays.for_torch([sample.args, sample.kwargs], device)
        inputs = [each.requires_grad_() for each in _inexact([args, kwargs])[:most]]
        try:
            outputs = [each for each in _inexact(sample.function(*args, **kwargs)) if each.requires_grad]
            if not outputs or any(each.numel() > calls.MOST_ELEMENTS for each in outputs):
                return []
            weights = [_gradient_for(each, random) for each in outputs]
            return calls.record(functools.partial(torch.autograd.grad, outputs, inputs, weights, allow_unused=True))
        except RuntimeError:
            if most or len(inputs) < 2:
                raise
    return []


def _inexact(value: Any) -> list[Any]:
    tensors = [leaf for leaf in arrays.leaves(value) if isinstance(leaf, torch.Tensor)]
    return [each for each in tensors if str(each.dtype).removeprefix("torch.") in INEXACT]


def _gradient_for(output: Any, random: Random) -> Any:
    array = samples.uniform(random, output.shape, str(output.dtype).removeprefix("torch."), -2, 2)
    is_channels_last = output.dim() in (4, 5) and output.stride(1) == 1
    return (samples.permuted(array) if is_channels_last else array).tensor(str(output.device))
