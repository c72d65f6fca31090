"""Results with the sizes of a real run of PyTorch's tests under a budget."""

from dataclasses import replace

from torchgate.model import smoke, untested
from torchgate.model.results import Origin, Selection, Span, Status, SuiteResult
from torchgate.worker.kernel_faults import KERNELS, Fault, Kernel

from tests.support.messages import NEAR, WRONG, results, traceback

PASSED = ("passed", "")
FACTS = {"pytorch": "2.8.0", "python": "3.11.5", "accelerator": "cpu", "gpus": 0, "blas": "OpenBLAS"}
FACTS |= {"cpu_arch": "x86_64", "cpu_microarch": "zen3", "vector_level": "AVX2"}
FAULTY = {"sin": "float32", "layer_norm": "bfloat16", "softmax": "float64"}


def _fault(name, dtype):
    size, evidence = "wrong in 48% of elements", "right on the scalar path"
    fault = Fault(Kernel(name, "cpu", dtype), "AVX2", size, evidence, f"{name}({dtype}[9])", "at element 1", ())
    return f"AssertionError: {fault.message}"


def large_run(seed=0):
    """It has three faulty kernels, a missing package, 30 suites that ran and 600 that did not."""
    kernels = {f"Kernels.test_{name}_cpu_{dtype}": _fault(name, dtype) for name, dtype in FAULTY.items()}
    ops = {"TestCommonCPU.test_out_sin_cpu_float32": WRONG}
    ops["TestCommonCPU.test_out_cos_cpu_float32"] = NEAR
    ops["TestCommonCPU.test_plot"] = "error", traceback("ModuleNotFoundError: No module named 'matplotlib'")
    ops |= {f"TestCommonCPU.test_skip_{n}": ("skipped", f"Needs feature {n % 45}" * bool(n % 7)) for n in range(250)}
    others = {f"test_part{seed + n}": {f"T.test_{at}": PASSED for at in range(n + 1)} for n in range(28)}
    made = results(**{KERNELS: {**kernels, "Kernels.test_abs_cpu_int8": PASSED}}, test_ops=ops, **others)
    for number, suite in enumerate(made.suites.values()):
        suite.spans = [Span(number // 4 * 36 + number % 4, 33, 0, 0)]
        suite.tests = {test: result._replace(node="node17", seconds=0.25) for test, result in suite.tests.items()}

    left_out = [SuiteResult(f"test_part{n}", None, Status.EXCLUDED, "not in the sample") for n in range(600)]
    left_out = [replace(suite, is_partial=True, unchosen=100) for suite in left_out if suite.key not in made.suites]
    left_out += [SuiteResult(f"test_cuda{n}", None, Status.EXCLUDED, "It needs a GPU.") for n in range(26)]
    left_out += [SuiteResult(f"test_mps{n}", None, Status.DECLINED, "MPS is not available") for n in range(2)]
    broken = SuiteResult("test_onnx", None, Status.BROKEN, traceback("ModuleNotFoundError: No module named 'onnx'"))
    made.suites |= {suite.key: replace(suite, done=True) for suite in (*left_out, broken)}

    made.origin = Origin("0.3.0", started="2026-03-04T05:06:07+01:00", node="node17", folder="results", facts=FACTS)
    made.selection = Selection(names=[*made.by_name(), "test_xpu", "test_xla"])
    made.smoke = [smoke.outcome("blas", smoke.PASSED, ""), smoke.outcome("conv2d:gpu0", smoke.SKIPPED, "no GPU")]
    made.sample = untested.of_sample(made, 300, seed)
    return made
