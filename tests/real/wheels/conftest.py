import pytest

from tests.real.wheels import WHEELS
from tests.support.harness import Tree


@pytest.fixture(autouse=True)
def no_real_gpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


@pytest.fixture(params=WHEELS)
def version(request):
    return request.param


@pytest.fixture
def tree(no_real_gpu, release, version, tmp_path):
    """For suites of our own, which run under pytest as PyTorch's do."""
    tree = Tree(tmp_path, "pytest", python=release(version).python)
    tree.env["PYTEST_ADDOPTS"] = "-p no:xdist"  # as run_test.py has it, or a plugin's thread would prevent forks
    return tree
