"""The faulty kernels of a run, and the failures that each of them explains. Pure."""

from __future__ import annotations

from torchgate.model.failures import diagnose
from torchgate.model.results import Results, SuiteResult
from torchgate.worker.kernel_faults import Fault, Kernel

# Besides its own dtype, a kernel may call another in these.
_WORKS_IN = {"float16": "float32", "bfloat16": "float32", "complex64": "float32", "complex128": "float64"}


class Faults:
    def __init__(self, results: Results) -> None:
        self._all: dict[Kernel, Fault] = {}
        check = results.kernel_check
        for test, result in check.tests.items() if check else ():
            is_certain = result.outcome.counts or result.evidence.confirms
            for fault in diagnose(test, result).faults if is_certain else ():
                self._all.setdefault(fault.kernel, fault)
        # Those that call no other faulty kernel
        self.causes = {kernel: fault for kernel, fault in self._all.items() if self._cause(kernel) == kernel}

    def _cause(self, kernel: Kernel) -> Kernel:
        path = [kernel]
        while callee := next((each for each in self._callees(path[-1]) if each in self._all), None):
            if callee in path:
                return min(path[path.index(callee) :])
            path.append(callee)
        return path[-1]

    def _callees(self, kernel: Kernel) -> list[Kernel]:
        dtypes = [kernel.dtype, _WORKS_IN.get(kernel.dtype, "")]
        return [Kernel(name, kernel.device, dtype) for dtype in dtypes for name in self._all[kernel].callees]

    def callers(self, cause: Kernel) -> list[str]:
        """The names of the other kernels that are wrong through it."""
        return sorted({kernel.name for kernel in self._all if self._cause(kernel) == cause} - {cause.name})

    def behind(self, suite: SuiteResult, test: str) -> list[Kernel]:
        """The causes of a wrong result: what it has found, or else the first faulty kernel that it calls."""
        diagnosis = diagnose(test, suite.tests[test])
        found = [fault.kernel for fault in diagnosis.faults if fault.kernel in self._all]
        if not found:
            operator, dtype, device = diagnosis.subject
            by_name = Kernel(operator.removeprefix("nn_functional_"), device, dtype)
            called = [by_name, *(Kernel(*each.split()) for each in suite.kernels.get(test, ()))]
            found = [kernel for kernel in called if kernel in self._all][:1]
        return list(dict.fromkeys(map(self._cause, found)))
