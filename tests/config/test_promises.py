import pytest
from torchgate.config import promises
from torchgate.config.host import Facts

ALWAYS = "lapack openmp distributed gloo"
X86 = f"{ALWAYS} mkldnn avx2 avx512"


@pytest.mark.parametrize(
    "software, commands, machine, wanted",
    [
        ("foss", "", "x86_64 2.6.0", f"{X86} mpi"),
        ("gfbf magma", "USE_CUDA=0 USE_MAGMA=1", "x86_64 1.13.1", f"{ALWAYS} mkldnn avx2"),
        ("intel", "", "aarch64 2.10.0", f"{ALWAYS} mkl mpi"),
        ("foss", "export USE_DISTRIBUTED='OFF' && USE_MKLDNN=ON", "aarch64 2.6.0", "lapack openmp mkldnn"),
        ("gfbf CUDA cuDNN NCCL magma", "", "ppc64le 2.6.0", f"{ALWAYS} cuda cudnn nccl magma sm_80 sm_90 sm_120"),
        (
            "gfbf ROCm RCCL cuDNN",
            'PYTORCH_ROCM_ARCH="gfx90a;gfx1100"',
            "ppc64le 2.6.0",
            f"{ALWAYS} rocm nccl gfx90a gfx1100",
        ),
        ("gompi", "export USE_MPI=N; USE_GLOO=0&& true", "aarch64 2.6.0", "lapack openmp distributed"),
        ("system", "USE_MPI=1", "x86_64 2.6.0", "mpi"),
        ("foss CUDA NCCL", "wheel", "x86_64 2.6.0", "cuda nccl"),
        ("foss CUDA magma", "wheel", "x86_64 2.6.0", "cuda"),
        ("system CUDA magma", "TORCH_CUDA_ARCH_LIST='8.6(8.0) 10.0f'", "x86_64 2.14.1", "cuda magma sm_86 sm_100"),
        ("system CUDA magma", "TORCH_CUDA_ARCH_LIST=Ampere", "x86_64 2.15.0", "cuda"),
    ],
)
def test_what_an_easyconfig_asks_for(software, commands, machine, wanted):
    facts = Facts(**dict(zip(["cpu_arch", "pytorch"], machine.split())))
    environ = {"TORCH_CUDA_ARCH_LIST": "8.0;9.0a;12.0+PTX"}
    found = promises.of_easyconfig(software.split(), commands, environ, facts, from_wheel=commands == "wheel")
    assert sorted(found) == sorted(wanted.split())


def test_what_is_missing_is_named_with_what_asked_for_it():
    asked = promises.of_easyconfig(["foss", "CUDA"], "USE_CUDA=1", {}, Facts("2.6.0", cpu_arch="x86_64"), False)
    facts = Facts(features=["lapack", "openmp", "distributed", "mkldnn"], cpu_features=["avx2", "fma"])
    assert promises.missing(asked, ["ucc", "no-gloo"], facts, {}) == [
        "ucc (asked for by the setting expect)",
        "avx2 (asked for by a source build with foss)",
        "cuda (asked for by the dependency CUDA)",
        "mpi (asked for by the toolchain foss)",
    ]
    assert not promises.missing({"avx2": "it"}, [], facts, {"ATEN_CPU_CAPABILITY": "default"})


def test_a_feature_that_cannot_be_known_gives_a_note_and_is_not_missing():
    facts = Facts(features=["cuda"], unknown_features=["magma", "avx2", "gpu_archs"], cpu_features=[])
    question = {"cuda": "it", "cudnn": "it", "magma": "it"}, ["sm_80"], facts, {}
    assert promises.missing(*question) == ["cudnn (asked for by it)"]
    (note,) = promises.remarks(*question)
    assert note.endswith(": sm_80 (asked for by the setting expect), magma (asked for by it)")
    assert not promises.remarks({"cuda": "it"}, [], facts, {})
