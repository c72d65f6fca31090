"""A suite whose tests for the CPU depend on the GPU in different ways."""

LONG = "#" * 40_000 + "\n"  # a suite that was never timed is expected to take long if its file is large
BY_DEVICE = """
import functools
from torch.testing._internal.common_utils import TEST_CUDA
DEVICES = ["cpu", "cuda"] if TEST_CUDA else ["cpu"]
device = functools.lru_cache(None)(lambda: "cuda" if torch.cuda.is_available() else "cpu")

def ran(name):
    count(f"{name}:{'share' if 'NUM_PARALLEL_PROCS' in os.environ else 'guest'}")

class GenericCPU(TestCase):
    def test_plain_cpu(self):
        ran("plain")
    def test_fails_cpu(self):
        ran("fails")
        raise OSError
    @unittest.skipIf(not TEST_CUDA, "Needs a GPU")
    def test_skips_without_cpu(self):
        pass
    @unittest.skipIf(TEST_CUDA, "Only without a GPU")
    def test_skips_with_cpu(self):
        raise OSError
    def test_asks_1_cpu(self):
        assert device() == "cpu", "broken on the GPU"
    def test_asks_2_cpu(self):
        assert device() == "cpu", "broken on the GPU"
    def test_constant_cpu(self):
        assert DEVICES == ["cpu"], "broken on the GPU"

class GenericCUDA(TestCase):
    def test_plain_cuda(self):
        ran("variant")

class Other(TestCase):
    def test_other(self):
        ran("other")
"""
NOT_PASSED = {
    **dict.fromkeys(["test_asks_1_cpu", "test_asks_2_cpu", "test_constant_cpu"], "failed"),
    "test_skips_with_cpu": "skipped",
}


def check_parted_run(tree, **env):
    tree.add(LONG + BY_DEVICE)
    outcomes = tree.run("--jobs", 32, "--retries", 1, **env).outcomes()
    calls = tree.calls()
    assert calls == ["fails:guest", "fails:share", "other:share", "plain:guest", "variant:share"], calls
    assert outcomes.pop("GenericCPU.test_fails_cpu") in ("failed", "error")
    not_passed = {test.partition(".")[2]: outcome for test, outcome in outcomes.items() if outcome != "passed"}
    assert not_passed == NOT_PASSED, outcomes
