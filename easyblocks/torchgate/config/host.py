"""Facts about this machine and the tested PyTorch."""

from __future__ import annotations

import os
import platform
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import archspec.cpu

from torchgate.worker import cpu

DRIVER_PATIENCE = 120  # seconds; a node without persistence mode takes many to wake its GPUs
VISIBLE_DEVICES = {
    "cpu": (),
    "cuda": ("CUDA_VISIBLE_DEVICES",),
    "rocm": ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"),
}
CPU_VENDORS = {"GenuineIntel": "intel", "AuthenticAMD": "amd", "IBM": "ibm"}


@dataclass(frozen=True)
class Facts:
    """What rules can depend on. None is "not known", which meets no condition."""

    # What the build is for
    pytorch: str | None = None
    python: str | None = None
    accelerator: str | None = None
    toolkit: str | None = None
    features: list[str] | None = None
    packages: dict[str, str] | None = None
    # What is present here
    cpu_arch: str | None = None
    cpu_vendor: str | None = None
    cpu_microarch: str | None = None
    cpu_features: list[str] | None = None
    gpus: int | None = None
    gpu_arch: list[str] | None = None
    gpu_model: list[str] | None = None
    # Recorded only, so that a comparison can say what has changed
    os: str | None = None
    kernel: str | None = None
    libc: str | None = None
    gpu_driver: str | None = None
    blas: str | None = None  # with its version and kernel
    openmp: str | None = None
    vector_level: str | None = None
    compiler: str | None = None
    compiler_flags: list[str] | None = None
    # What is being installed
    software: str | None = None
    toolchain: str | None = None  # as foss/2024a
    # The features of which torch cannot tell whether it has them
    unknown_features: list[str] | None = None


def cpu_facts(seen: cpu.Cpu | None = None) -> dict[str, Any]:
    """Of the CPU that another Python has seen, or else of our own. archspec can only look at our own."""
    arch, flags = seen or cpu.seen()
    known = archspec.cpu.host() if arch == platform.machine() else archspec.cpu.generic_microarchitecture(arch)
    return {
        "cpu_arch": arch,
        "cpu_vendor": "arm" if arch == "aarch64" else CPU_VENDORS.get(known.vendor),
        "cpu_microarch": known.name,
        "cpu_features": sorted({*known.features, *flags}),  # archspec has only those that define a microarchitecture
    }


def system_facts(root: Path = Path("/")) -> dict[str, Any]:
    release = re.search(r"\bPRETTY_NAME=[\"']?(.*?)[\"']?(?= \w+=|$)", " ".join(_words(root / "etc/os-release")))
    drivers = ((name, _words(root / "sys/module" / name / "version")) for name in ("nvidia", "amdgpu"))
    return {
        "os": release and release[1],
        "kernel": platform.release(),
        "libc": " ".join(platform.libc_ver()).strip() or None,
        "gpu_driver": ", ".join(" ".join([name, *version]) for name, version in drivers if version) or None,
    }


def gpu_is_visible(accelerator: str, environ: Mapping[str, str], root: Path = Path("/")) -> bool:
    """Whether this job has been given a GPU of that kind, judged without PyTorch's help."""
    if any(environ.get(name, "0").strip() in ("", "-1", "NoDevFiles") for name in VISIBLE_DEVICES[accelerator]):
        return False
    if accelerator == "cuda":
        return any(map(_can_open, root.glob("dev/nvidia[0-9]*"))) or _nvidia_smi_lists_a_gpu(environ)
    return accelerator == "rocm" and _can_open(root / "dev/kfd") and any(map(_can_open, root.glob("dev/dri/renderD*")))


def _can_open(device: Path) -> bool:
    """A batch system leaves the files of other jobs' GPUs in place, and denies access."""
    return os.access(device, os.R_OK | os.W_OK)


def _nvidia_smi_lists_a_gpu(environ: Mapping[str, str]) -> bool:
    program = shutil.which("nvidia-smi", path=environ.get("PATH"))
    if program is None:
        return False
    query = subprocess.Popen([program, "-L"], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    try:
        return query.communicate(timeout=DRIVER_PATIENCE)[0].startswith(b"GPU ")
    except subprocess.TimeoutExpired:
        query.kill()  # and no wait: a process that is stuck in the driver does not die
        return True


def cores(root: Path = Path("/")) -> int:
    """The cores that the affinity mask and the cgroups allow."""
    limits = [len(os.sched_getaffinity(0))]
    for folder in _cgroups("cpu", root):
        words = _words(folder / "cpu.max") or _words(folder / "cpu.cfs_quota_us") + _words(folder / "cpu.cfs_period_us")
        if len(words) == 2 and words[0].isdigit():
            limits.append(max(1, round(int(words[0]) / int(words[1]))))
    return min(limits)


def memory(root: Path = Path("/")) -> int:
    """The bytes that are free on the machine and that the cgroups allow."""
    files = [folder / name for folder in _cgroups("memory", root) for name in ("memory.max", "memory.limit_in_bytes")]
    limits = [int(word) for path in files for word in _words(path) if word.isdigit()]
    sizes = Path("/proc/meminfo").read_text().split()
    return min([1024 * int(sizes[sizes.index("MemAvailable:") + 1]), *limits])


def _cgroups(controller: str, root: Path) -> Iterator[Path]:
    """Our cgroup and those above it, in version 1 or 2."""
    for line in _words(root / "proc/self/cgroup"):
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            yield from (root / "sys/fs/cgroup" / controllers / folder for folder in (own, *own.parents))


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []
