"""The features that an easyconfig asks for, and those of them that a build lacks. Pure."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence

from torchgate.config.host import Facts
from torchgate.worker.pytorch.facts import ANY_GPU_ARCH, GPU_ARCH

Promises = dict[str, str]  # each feature, and what asked for it
# What brings a feature along, if the build finds it.
DEPENDENCIES = {
    "cuda": "CUDA fosscuda gcccuda gompic intelcuda",
    "rocm": "ROCm ROCm-LLVM rocm-compilers rompi rfbf rfoss",
    "cudnn": "cuDNN",
    "nccl": "NCCL RCCL",
}
ONLY_FROM_SOURCE = {
    "magma": "magma",  # a wheel has its own, or none
    "lapack": "FlexiBLAS OpenBLAS imkl foss fosscuda gfbf intel intelcuda iimkl rfbf rfoss",
    "mkl": "imkl intel intelcuda iimkl",
    "mpi": "OpenMPI MPICH impi foss fosscuda gompi gompic intel intelcuda iimpi rompi rfoss",
}
# Each is switched by USE_NAME. A feature is off unless one of those behind it is on.
OPTIONS = ("lapack", "mkl", "mkldnn", "openmp", "distributed", "gloo", "mpi", "nccl", "cuda", "rocm", "cudnn", "magma")
NEEDS = {"cudnn": ["cuda"], "nccl": ["cuda", "rocm"], "magma": ["cuda", "rocm"]}
LAST_SURE_OF_MAGMA = [2, 14]  # which says that a later release will do without it
BACKENDS = ("gloo", "mpi", "nccl")
# What a CPU needs for PyTorch to use each level. Before 2.1 AVX-512 was not always used.
VECTOR_LEVELS = {"avx2": {"avx2", "fma"}, "avx512": {"avx512vl", "avx512bw", "avx512dq", "fma"}}
_CAPABILITY = re.compile(r"(?<![(0-9])([0-9]+)\.([0-9])")  # "8.6(8.0)" gives code for 8.6 alone
_ASSIGNMENT = re.compile(r"""\b(USE_\w+|TORCH_CUDA_ARCH_LIST|PYTORCH_ROCM_ARCH)=("[^"]*"|'[^']*'|[^\s;&|]*)""")


def of_easyconfig(
    software: Collection[str], commands: str, environ: Mapping[str, str], facts: Facts, from_wheel: bool
) -> Promises:
    """The software is the toolchain, and then the dependencies. The commands are those before the build."""
    own = {name: text.strip("\"'") for name, text in _ASSIGNMENT.findall(commands)}
    options = own if from_wheel else {**environ, **own}
    said = {name: options.get(f"USE_{name.upper()}", "").upper() for name in OPTIONS}
    on = (
        name for name, text in said.items() if text in ("1", "ON", "TRUE", "YES", "Y") and f"USE_{name.upper()}" in own
    )
    promises = {name: f"USE_{name.upper()}={said[name]}" for name in on}
    toolchain = next(iter(software))
    for name, providers in {**DEPENDENCIES, **({} if from_wheel else ONLY_FROM_SOURCE)}.items():
        for each in (each for each in software if each in providers.split()):
            promises[name] = f"the {'toolchain' if each == toolchain else 'dependency'} {each}"
    if not from_wheel and toolchain.lower() != "system":  # whose compiler and libraries are anyone's guess
        promises = {**dict.fromkeys(_defaults(facts), f"a source build with {toolchain}"), **promises}
    off = {name for name, text in said.items() if text in ("0", "OFF", "FALSE", "NO", "N")}
    if _release(facts)[:2] > LAST_SURE_OF_MAGMA:
        off.add("magma")
    off.update(BACKENDS if "distributed" in off else ())
    off.update(name for name, needs in NEEDS.items() if not (promises.keys() - off).intersection(needs))
    promises = {name: source for name, source in promises.items() if name not in off}
    return promises if from_wheel else {**promises, **_architectures(promises, options)}


def _release(facts: Facts) -> list[int]:
    return [int(part) for part in (facts.pytorch or "0").split(".")]


def _defaults(facts: Facts) -> list[str]:
    features = ["lapack", "openmp", "distributed", "gloo"]
    if facts.cpu_arch == "x86_64":
        features += ["mkldnn", "avx2", "avx512"] if _release(facts) >= [2, 1] else ["mkldnn", "avx2"]
    return features


def _architectures(promises: Promises, options: Mapping[str, str]) -> Promises:
    nvidia = _CAPABILITY.findall(options.get("TORCH_CUDA_ARCH_LIST", "")) if "cuda" in promises else []
    amd = re.findall(r"gfx[0-9a-f]{3,4}\b", options.get("PYTORCH_ROCM_ARCH", "")) if "rocm" in promises else []
    return {
        **{f"sm_{major}{minor}": f"the compute capability {major}.{minor}" for major, minor in nvidia},
        **dict.fromkeys(amd, "PYTORCH_ROCM_ARCH"),
    }


def missing(promises: Mapping[str, str], expect: Sequence[str], facts: Facts, environ: Mapping[str, str]) -> list[str]:
    """Those that the build is known to lack, each with what promised it."""
    unseen = _unseen(promises, expect, facts, environ)
    return [text for name, text in unseen.items() if not _is_unknown(name, facts)]


def remarks(promises: Mapping[str, str], expect: Sequence[str], facts: Facts, environ: Mapping[str, str]) -> list[str]:
    """A note on those that could not be checked."""
    unseen = _unseen(promises, expect, facts, environ)
    unknown = ", ".join(text for name, text in unseen.items() if _is_unknown(name, facts))
    return [f"these features were not checked, because this torch does not report them: {unknown}"] if unknown else []


def _unseen(
    promises: Mapping[str, str], expect: Sequence[str], facts: Facts, environ: Mapping[str, str]
) -> dict[str, str]:
    """The features that are wanted and were not found, with words for each. In the setting, no-NAME takes one back."""
    cpu = set() if "ATEN_CPU_CAPABILITY" in environ else set(facts.cpu_features or ())
    wanted = {name: source for name, source in promises.items() if VECTOR_LEVELS.get(name, cpu) <= cpu}
    wanted = {**{name: "the setting expect" for name in expect if not name.startswith("no-")}, **wanted}
    unseen = (name for name in wanted if name not in (facts.features or ()) and f"no-{name}" not in expect)
    return {name: f"{name} (asked for by {wanted[name]})" for name in unseen}


def _is_unknown(feature: str, facts: Facts) -> bool:
    return (ANY_GPU_ARCH if re.fullmatch(GPU_ARCH, feature) else feature) in (facts.unknown_features or ())
