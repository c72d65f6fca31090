import json
import subprocess

import pytest
from torchgate.model import causes
from torchgate.model.failures import diagnose
from torchgate.model.results import Outcome, Result
from torchgate.store import any_results

# Each is compared with `ones`, or with 1 if it is a number.
CASES = {
    "ones + 3e-5": "near",
    "ones + 999": "wrong",
    "ones * float('nan')": "wrong",
    "ones * float('inf')": "wrong",
    "ones.long() + 1": "wrong",
    "ones.bool().logical_not()": "wrong",
    "ones.bfloat16() + 0.05": "near",
    "ones.cfloat() + 1j": "wrong",
    "(ones * 2).to_sparse()": "wrong",
    "ones.sum() / 4 + 3e-5": "near",
    "1.5": "wrong",
    "2": "wrong",
    "ones[:2]": "other",
}
SCRIPT = """
import json, sys, traceback, numpy, torch
from torch.testing._internal.common_utils import TestCase
ones, found = torch.ones(4), []
for source in json.load(sys.stdin):
    actual = eval(source)
    expected = (ones if actual.dim() else ones[0]).to(actual.dtype) if torch.is_tensor(actual) else type(actual)(1)
    expected = expected.to_sparse() if "sparse" in source else expected
    checks = [TestCase().assertEqual, torch.testing.assert_close]
    for check in checks + [numpy.testing.assert_allclose] * source.startswith(("ones +", "ones *")):
        try:
            check(actual, expected)
        except AssertionError:
            found.append([source, traceback.format_exc()])
print(json.dumps(found))
"""


@pytest.mark.parametrize("version", ["1.12.0", "1.13.1", "2.1.2", "2.6.0", "2.8.0", "2.13.0"])
def test_each_releases_comparison_errors_are_read(release, version):
    output = subprocess.check_output([release(version).python, "-c", SCRIPT], input=json.dumps(list(CASES)), text=True)
    found = json.loads(output.splitlines()[-1])
    kinds = [(source, diagnose("T.test", Result(Outcome.FAILED, 0, text)).kind.value) for source, text in found]
    assert len(kinds) == 2 * len(CASES) + 4 and set(kinds) == set(CASES.items())


OPERATOR_SUITE = """
import torch
from torch.testing._internal.common_device_type import instantiate_device_type_tests, ops
from torch.testing._internal.common_dtype import floating_types
from torch.testing._internal.common_utils import TestCase
from torch.testing._internal.opinfo.core import OpInfo, SampleInput

def samples(op, device, dtype, requires_grad, **kwargs):
    yield SampleInput(torch.ones(4, dtype=dtype))

class TestOps(TestCase):
    @ops([OpInfo("special.i0", dtypes=floating_types(), sample_inputs_func=samples)])
    def test_near_zero(self, device, dtype, op):
        for sample in op.sample_inputs(device, dtype):
            self.assertEqual(op(sample.input), sample.input)

instantiate_device_type_tests(TestOps, globals())
"""


@pytest.mark.parametrize("runner", ["unittest -v", "pytest", "pytest --full-trace"])
@pytest.mark.parametrize("version", ["2.6.0", "2.13.0"])
def test_a_generated_test_is_listed_under_its_operator(release, version, runner, tmp_path):
    (tmp_path / "test_ops.py").write_text(OPERATOR_SUITE)
    with (tmp_path / "log").open("w") as log:
        command = [release(version).python, "-m", *runner.split(), "test_ops.py"]
        subprocess.run(command, cwd=tmp_path, stdout=log, stderr=log)
    assert "Caused by sample input" in (tmp_path / "log").read_text()
    lines = [cause.line for cause in causes.group(any_results.load(tmp_path / "log"))]
    assert lines == ["special_i0 is wrong for float32, float64 on the CPU"]
