"""The smoke checks on real wheels, whole and broken on purpose."""

import subprocess

import pytest
from torchgate.pipeline.smoke import CHECKS

from tests.support.harness import smoke

CPU_CHECKS = [
    *["import", "libraries", "versions", "conv2d:cpu", "linalg:cpu", "autograd:cpu", "compile:cpu", "all-reduce:cpu"],
    *["shipped", "numpy", "torchvision", "torchaudio", "jax:before-torch", "jax:after-torch"],
    *["blas", "threads", "floats", "extension:setuptools", "speed:cpu", "speed:threads"],
]
# C functions for LD_PRELOAD
WRONG_BLAS = "void dgemm_() {}"
OLD_NCCL = "int ncclGetVersion(int *version) { *version = 2708; return 0; }"


class Installation:
    """Links to a real one's files, so that any of them can be replaced."""

    def __init__(self, release, folder):
        self.python, self.folder, self.packages = release.python, folder, folder / "packages"
        (own,) = release.tree.parent.glob("env/lib/python*/site-packages")
        self.packages.mkdir()
        real = [path for glob in ("torch", "torch-*", "nvidia", "cusparselt") for path in own.glob(glob)]
        real += release.tree.with_name("company").iterdir()
        if subprocess.run(["cp", "-al", *real, self.packages], capture_output=True).returncode:
            subprocess.run(["cp", "-a", "--remove-destination", *real, self.packages], check=True)
        self.env = {**release.env, "PYTHONPATH": str(self.packages)}

    def edit(self, name, change):
        (path,) = self.packages.glob(name)
        text = change(path.read_text())
        path.unlink()
        path.write_text(text)

    def extend(self, name, code):
        self.edit(name, lambda text: f"{text}\n{code}\n")

    def library(self, name, code, *options):
        subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", name, *options], input=code, text=True, check=True)

    def check(self, *wanted, state="failed"):
        """Returns what the last of them says."""
        others = [name for name in CPU_CHECKS[1:] if name not in wanted]
        code, found = smoke(self.python, "--neighbour=jax", f"--skip={','.join(others)}", env=self.env)
        assert ([found[name][0] for name in wanted], code) == ([state] * len(wanted), state == "failed"), found
        return found[wanted[-1]][1]


@pytest.fixture(params=["2.6.0", "2.13.0"])
def installation(release, tmp_path, request):
    return Installation(release(request.param), tmp_path)


def test_a_whole_installation_passes_beside_jax(installation):
    code, found = smoke(installation.python, "--neighbour=jax", env=installation.env)
    assert (code, {name for name, (state, _) in found.items() if state == "passed"}) == (0, set(CPU_CHECKS)), found
    assert all(state == "skipped" and why for name, (state, why) in found.items() if name not in CPU_CHECKS)
    assert "NCCL built with" in found["versions"][1] and "sm_80" in found["gpu-code"][1]


# 2.13 would find NVIDIA's libraries again in the real installation.
@pytest.mark.parametrize("version, name", [("2.6.0", "libnccl.so.2"), ("2.13.0", "libc10.so")])
def test_a_missing_library_is_named(release, tmp_path, version, name):
    installation = Installation(release(version), tmp_path)
    next(installation.packages.rglob(name)).unlink()
    assert f"{name} is missing" in installation.check("import", "libraries")


def test_files_of_another_release_are_caught(installation):
    installation.extend("torch/version.py", "__version__ = '2.3.0'")
    assert "but it says that it is 2.3.0" in installation.check("versions")


def test_an_older_library_from_elsewhere_is_named(installation):
    path = installation.folder / "libnccl.so.2"
    real = installation.packages / "nvidia/nccl/lib/libnccl.so.2"
    listed = subprocess.check_output(["nm", "-D", "--defined-only", "--just-symbols", real], text=True).split()
    others = "".join(f"void {name}() {{}}" for name in listed if name.startswith("nccl") and name != "ncclGetVersion")
    installation.library(path, OLD_NCCL + others, "-Wl,-soname,libnccl.so.2")
    installation.env["LD_PRELOAD"] = str(path)
    assert f"loaded 2.7.8 from {path}" in installation.check("versions")
    assert f"libnccl.so.2 comes from {path} instead of {real}" in installation.check("libraries", state="warning")


def test_a_blas_that_computes_nothing_is_caught(installation):
    installation.library(installation.folder / "libblas.so", WRONG_BLAS)
    installation.env["LD_PRELOAD"] = str(installation.folder / "libblas.so")
    assert "mm for float64 is wrong" in installation.check("conv2d:cpu", "linalg:cpu")


def test_an_installation_that_nothing_can_be_built_against_gets_a_warning(installation):
    (installation.packages / "torch/include/torch/extension.h").unlink()
    assert "torch/extension.h" in installation.check("extension:setuptools", state="warning")
    (installation.packages / "torch/share/cmake/Torch/TorchConfig.cmake").unlink()
    assert "lacks Torch/TorchConfig.cmake" in installation.check("extension:cmake", state="warning")


def test_a_cmake_project_builds_against_a_build_for_the_cpu(release):
    build = release("2.1.2")
    _, found = smoke(
        build.python, "--skip", f"{','.join(set(CHECKS) - {'extension'})},extension:setuptools", env=build.env
    )
    assert found["extension:cmake"] == ("passed", "a CMake project builds and runs")


def test_wrong_gradients_sums_and_compiled_code_are_caught(installation):
    installation.extend("torch/autograd/__init__.py", "_real = backward\nbackward = lambda x, *_, **__: _real(2 * x)")
    installation.extend("torch/distributed/__init__.py", "all_reduce = lambda *_: None")
    installation.extend("torch/_inductor/lowering.py", "lowerings[aten.relu.default] = lowerings[aten.neg.default]")
    assert "gave 10, not 5" in installation.check("autograd:cpu")
    assert "the sum gave 1, not 3" in installation.check("all-reduce:cpu")
    assert "the compiled function gave -12, not 12" in installation.check("compile:cpu")


def test_company_that_does_not_fit_is_caught(installation):
    installation.extend("torchvision/version.py", "cuda = 11080")
    assert "built for CUDA 11.8" in installation.check("torchvision")
    installation.extend("torchvision/ops/__init__.py", "nms = lambda boxes, scores, _: scores.argsort()")
    assert "nms kept" in installation.check("torchvision")
    installation.extend("torchaudio/functional/__init__.py", "lfilter = lambda waveform, *_: waveform")
    assert "lfilter gave" in installation.check("torchaudio")
    installation.extend("jax/__init__.py", "import sys\nif 'torch' in sys.modules: raise OSError('undefined symbol')")
    assert "undefined symbol" in installation.check("jax:after-torch")
    installation.check("jax:before-torch", state="passed")


def test_what_torch_needs_only_later_is_missed_now(installation):
    torch = installation.packages / "torch"
    (manager := torch / "bin/torch_shm_manager").rename(torch / "manager")
    manager.write_bytes((torch / "manager").read_bytes())
    assert "Permission denied" in installation.check("shipped")
    (torch / "manager").replace(manager)
    (lazy := torch / "lib/libtorch_cuda_linalg.so").unlink()
    assert "libtorch_cuda_linalg.so is missing" in installation.check("shipped")
    installation.library(gone := installation.folder / "libgone.so", "void gone() {}", "-Wl,-soname,libgone.so")
    installation.library(lazy, "void gone(); void f() { gone(); }", "-xnone", gone)
    assert "cannot be loaded: libgone.so" in installation.check("shipped")


def test_a_numpy_that_torch_cannot_use_fails(installation):
    hide = "import numpy\nvars(numpy._core._multiarray_umath).pop('_ARRAY_API')"
    (installation.packages / "sitecustomize.py").write_text(hide)
    assert "cannot exchange data with NumPy" in installation.check("numpy")
