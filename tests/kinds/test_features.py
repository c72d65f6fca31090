"""What the probe makes of builds that cannot be had as wheels. tests/real holds it against those that can."""

import sys
from types import SimpleNamespace

import pytest
from torchgate.worker.pytorch import facts


@pytest.fixture
def torch(monkeypatch):
    """A CUDA build from before 2.1 that answers next to nothing."""
    torch = SimpleNamespace(__version__="1.13.1", __file__=__file__, _C=SimpleNamespace(has_lapack=False))
    torch.version = SimpleNamespace(cuda="11.7", hip=None)
    torch.__config__ = SimpleNamespace(show=lambda: "  - CPU capability usage: AVX2\n  - Build settings: -DAVX512")
    monkeypatch.setitem(sys.modules, "torch", torch)
    monkeypatch.setattr(facts, "of_python", dict)
    return torch


def answer(feature):
    found = facts.build()
    return None if feature in found["unknown_features"] else feature in found["features"]


@pytest.mark.parametrize(
    "error, has_magma",
    [
        (None, True),
        ("Cannot set preferred backend to MAGMA if PyTorch has not been compiled with MAGMA.", False),
        ("Unknown input value", None),
    ],
)
def test_an_old_build_has_magma_if_it_can_prefer_it_and_the_preference_is_restored(torch, error, has_magma):
    preferred = ["default"]

    def prefer(backend=None):
        preferred.extend([backend] if backend else [])
        if backend == "magma" and error:
            raise RuntimeError(error)
        return preferred[-1]

    torch.backends = SimpleNamespace(cuda=SimpleNamespace(preferred_linalg_library=prefer))
    assert (answer("magma"), preferred) == (has_magma, ["default", "magma", "default"])


def test_a_question_that_is_gone_or_raises_leaves_only_its_own_feature_unknown(torch):
    torch._nnpack_available = lambda: 1 / 0
    assert [*map(answer, ["nnpack", "mkl", "lapack", "cuda", "rocm"])] == [None, None, False, True, False]


def test_an_old_builds_vector_level_is_known_only_where_asking_starts_no_driver(torch):
    assert answer("avx2") is None
    torch.version.cuda = None
    assert (answer("avx2"), answer("avx512")) == (True, False)


@pytest.mark.parametrize(
    "flags, archs",
    [
        ("sm_80 sm_90a sm_100f compute_120", ["sm_80", "sm_90", "sm_100"]),
        ("gfx90a:xnack+ gfx942 gfx1100", ["gfx90a", "gfx942", "gfx1100"]),
        (None, []),
    ],
)
def test_gpu_architectures_in_each_spelling(torch, flags, archs):
    torch._C._cuda_getArchFlags = lambda: flags
    found = facts.build()
    assert (found["features"], facts.ANY_GPU_ARCH in found["unknown_features"]) == (["cuda", *archs], not archs)
