"""A fault of each sort, and the skips of device-generic tests. ``make real`` has all the faults."""

from tests.real.wheels import WAS_FORKED
from tests.support import faults

SORTS = [
    *("assertion_and_exception", "first_time_only", "segfault", "abort_at_exit"),
    *("setupclass_skips", "import_error", "declines_by_skip"),
]
SHORT_WAIT = 'rule = [{suite = "test_a", tests = "T.test_hangs", action = "timeout", timeout = 3, reason = "Hangs"}]'


def test_a_fault_of_each_sort_is_counted_right_in_forked_workers(tree):
    for name in SORTS:
        tree.add(f"{faults.EARLIER}{faults.FAULTS[name].code}\n{faults.LATER}", f"test_{name}")
    tree.add(before=WAS_FORKED, test_forked="assert WAS_FORKED", test_hangs="time.sleep(9999)")
    run = tree.run("--retries", 1, "--rules", tree.rules(SHORT_WAIT))
    for name in SORTS:
        faults.check(run, name)
    assert run.outcomes() == {"T.test_forked": "passed", "T.test_hangs": "timeout"}
    assert (run.code, run.json["verdict"], run.json["failed"]) == (1, "rejected", 5)
    assert not [note for note in run.notes if "fork server" in note or "started in a new interpreter" in note]
    assert not tree.survivors()


# As test_compare_cpu is, which some operators are expected to fail.
DEVICE_GENERIC = """
from torch.testing._internal.common_device_type import instantiate_device_type_tests, onlyCUDA, ops
from torch.testing._internal.common_dtype import floating_types
from torch.testing._internal.opinfo.core import DecorateInfo, OpInfo

FAILS = DecorateInfo(unittest.expectedFailure, "T", "test_on_gpu")
OPERATORS = [
    OpInfo(name, dtypes=floating_types(), sample_inputs_func=lambda *_, **__: [], skips=skips)
    for name, skips in [("sin", ()), ("cos", (FAILS,))]
]

class T(TestCase):
    @onlyCUDA
    @ops(OPERATORS, allowed_dtypes=[torch.float32])
    def test_on_gpu(self, device, dtype, op):
        self.fail("not on a GPU")
    def test_anywhere(self, device):
        self.assertEqual(torch.ones(2, device=device).sum().item(), 2)

instantiate_device_type_tests(T, globals())
"""


def test_tests_for_a_gpu_are_skipped_on_the_cpu_even_if_they_are_expected_to_fail(tree):
    tree.add(DEVICE_GENERIC)
    run = tree.run()
    assert run.outcomes() == {
        "TCPU.test_anywhere_cpu": "passed",
        "TCPU.test_on_gpu_cos_cpu_float32": "skipped",
        "TCPU.test_on_gpu_sin_cpu_float32": "skipped",
    }
    assert (run.code, run.json["verdict"], run.json["failed"]) == (0, "accepted", 0)
