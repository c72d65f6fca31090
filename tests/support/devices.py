"""A suite whose tests depend on the GPU in different ways. Each test counts its name, and whether it saw a GPU."""

BY_DEVICE = """
from torch.testing._internal.common_utils import TEST_CUDA
HAS_TWO = TEST_CUDA and False

def ran(name):
    count(f"{name}:{'cpu' if os.environ.get('CUDA_VISIBLE_DEVICES') == '-1' else 'gpu'}")

def helper():
    return "cuda" if TEST_CUDA else "cpu"

class GenericCPU(TestCase):
    def test_plain_cpu(self):
        ran("plain")
    def test_fails_cpu(self):
        ran("fails")
        raise OSError
    @unittest.skipIf(not TEST_CUDA, "Needs a GPU")
    def test_skips_without_cpu(self):
        ran("skips_without")
    @unittest.skip("Always")
    def test_skips_cpu(self):
        pass
    def test_asks_cpu(self):
        assert not torch.cuda.is_available(), "broken on the GPU"
    def test_helper_asks_cpu(self):
        assert helper() == "cpu", "broken on the GPU"
    def test_constant_cpu(self):
        if not HAS_TWO:
            ran("constant")
    def test_needs_cpu(self):
        assert torch.cuda.is_available()
    def test_child_cpu(self):
        asks = "import os, sys; sys.exit(os.environ.get('CUDA_VISIBLE_DEVICES') != '-1')"
        subprocess.run([sys.executable, "-c", asks], check=True)

class GenericCUDA(TestCase):
    def test_plain_cuda(self):
        ran("variant")

class Other(TestCase):
    def test_other(self):
        ran("other")
"""
FAILING = ["test_asks_cpu", "test_child_cpu", "test_fails_cpu", "test_helper_asks_cpu"]


def check_parted_run(tree, **env):
    tree.add(BY_DEVICE)
    parted = tree.run("--jobs", 32, "--retries", 1, **env)
    on_gpu = [f"{name}:gpu" for name in ("constant", "fails", "other", "skips_without", "variant")]
    calls = tree.calls()
    assert calls == sorted(["constant:cpu", "fails:cpu", "plain:cpu", *on_gpu]), calls
    failing = [test for test, outcome in parted.outcomes().items() if outcome in ("failed", "error")]
    assert sorted(failing) == [f"GenericCPU.{name}" for name in FAILING]

    plain = tree.run("--jobs", 32, "--retries", 0, **env)
    assert not [call for call in tree.calls() if call.endswith(":cpu")]
    assert parted.outcomes() == plain.outcomes()
