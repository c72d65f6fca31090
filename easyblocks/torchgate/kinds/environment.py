"""The environment that tests get."""

from __future__ import annotations

import os
import re
import resource
from collections.abc import Iterator, Mapping
from pathlib import Path

from torchgate.config.host import VISIBLE_DEVICES, Facts
from torchgate.config.settings import PREFIX, Settings
from torchgate.runner.schedule import GPU_SHARES, Grant

OUR_SITE = Path(__file__).resolve().parents[2]  # the folder that has this package
HASH_SEED = "1"
# Fewer change the order of floating-point sums. With 2, inductor's matrix kernels do not compile before PyTorch 2.9.
LEAST_THREADS = 4
THREAD_COUNTS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS")  # PyTorch prefers the second, even if it has no MKL
# With these, tests take themselves for a rank of the batch job, or for a part of PyTorch's own CI.
HIDDEN_PREFIXES = ("SLURM", "SRUN_", "SBATCH_", "PMI_", "PMIX_", PREFIX)
HIDDEN = ("CI", "IN_CI", "PYTEST_CURRENT_TEST")
# With these, each worker would bind its threads to the same first cores of the job.
BINDINGS = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY", "KMP_HW_SUBSET", "KMP_PLACE_THREADS")
# With these, oneDNN and OpenBLAS wait for ever for threads that they were promised.
THREAD_LIMITS = ("OMP_DYNAMIC", "OMP_THREAD_LIMIT", "OMP_MAX_ACTIVE_LEVELS", "KMP_LIBRARY")
SHARED_CACHES = (
    *("TRITON_CACHE_DIR", "TRITON_DUMP_DIR", "TRITON_OVERRIDE_DIR", "TORCH_HOME", "TORCH_EXTENSIONS_DIR"),
    *("PYTORCH_KERNEL_CACHE_PATH", "CUDA_CACHE_PATH", "XDG_CONFIG_HOME", "XDG_DATA_HOME"),
)
PRIVATE_FOLDERS = {
    "HOME": "home",
    "XDG_CACHE_HOME": "home/.cache",
    "TRITON_HOME": "home",
    "TORCHINDUCTOR_CACHE_DIR": "inductor",
    "MIOPEN_CUSTOM_CACHE_DIR": "miopen",
    "MIOPEN_USER_DB_PATH": "miopen",
}


def private(inherited: Mapping[str, str], scratch: Path) -> dict[str, str]:
    """Apart from the user's caches, and from the batch job."""
    env = {
        name: value
        for name, value in without_torchgate(inherited).items()
        if name not in HIDDEN + BINDINGS + THREAD_LIMITS + SHARED_CACHES and not name.startswith(HIDDEN_PREFIXES)
    }
    env.setdefault("PYTHONUSERBASE", os.path.expanduser("~/.local"))  # so that the new HOME hides no package
    for name, folder in PRIVATE_FOLDERS.items():
        (scratch / folder).mkdir(parents=True, exist_ok=True)
        env[name] = str(scratch / folder)
    # Idle threads must leave their cores to the other workers.
    env.setdefault("OMP_NUM_THREADS", str(LEAST_THREADS))
    env.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    return {**env, "PYTHONHASHSEED": hash_seed(inherited)}


def with_enough_threads(inherited: Mapping[str, str]) -> dict[str, str]:
    """An environment in which PyTorch has at least LEAST_THREADS threads."""
    env = {name: value for name, value in inherited.items() if name != "MKL_DOMAIN_NUM_THREADS"}
    for name in env.keys() & THREAD_COUNTS:
        count = env[name].partition(",")[0].strip()  # further numbers are for nested loops
        if not count.isdecimal() or int(count) < LEAST_THREADS:
            env[name] = str(LEAST_THREADS)
    # MKL lowers the count to the physical cores of the whole machine, each of which may show as two CPUs.
    if (os.cpu_count() or 1) < 2 * LEAST_THREADS:
        env["MKL_DYNAMIC"] = "FALSE"
    return env


def without_torchgate(inherited: Mapping[str, str]) -> dict[str, str]:
    """Its dependencies may lie beside it on the search path, and would hide those of the tested Python."""
    env, ours = dict(inherited), {"PYTHONPATH": [OUR_SITE], "EBPYTHONPREFIXES": list(OUR_SITE.parents)[2:3]}
    for name in ours.keys() & env.keys() if not (OUR_SITE / "torch").exists() else ():
        entries = env[name].split(":")
        env[name] = ":".join(each for each in entries if not each or Path(each).resolve() not in ours[name])
    return env


def remarks(inherited: Mapping[str, str]) -> Iterator[str]:
    """What the job asks for and the tests do not get."""
    if bindings := [name for name in BINDINGS if name in inherited]:
        yield f"the tests run without {', '.join(bindings)}, which would bind all workers to the same cores"
    if resource.getrlimit(resource.RLIMIT_CORE)[0]:
        yield "the tests write no core files, which could fill the disk; a crash keeps its stacks"


def hash_seed(inherited: Mapping[str, str]) -> str:
    """One for all processes, so that parameters that come from a set keep their order."""
    seed = inherited.get("PYTHONHASHSEED", "").strip()
    return seed if seed.isdecimal() else HASH_SEED


def for_build(facts: Facts, jobs: int) -> dict[str, str]:
    """Other projects use PyTorch's test helpers too."""
    rocm = facts.accelerator == "rocm" and facts.pytorch
    return {"MAX_JOBS": str(jobs), **({"PYTORCH_TEST_WITH_ROCM": "1"} if rocm else {})}


def gpu_shares(facts: Facts) -> float:
    """What an ordinary suite holds of a GPU, as in PyTorch's own runs: a third, or a half before Ampere."""
    if facts.accelerator == "rocm":
        return GPU_SHARES  # sharing a GPU has hung AMD's driver
    is_old = any(re.fullmatch("sm_[1-7][0-9]", arch) for arch in facts.gpu_arch or ())
    return GPU_SHARES / 2 if is_old else 1


def may_part(facts: Facts, settings: Settings, env: Mapping[str, str]) -> bool:
    """Whether tests for the CPU run as guests. That pays only if there are more cores than the GPUs have room for.

    Like any shortcut, it needs a retry without it.
    """
    if facts.accelerator == "rocm" or checks_leaks(env):  # neither bears a second process on a GPU
        return False
    workers_on_gpus = (facts.gpus or 0) * GPU_SHARES / gpu_shares(facts)
    return 0 < workers_on_gpus < (settings.jobs or 1) and settings.shortcuts and settings.retries > 0


def checks_leaks(env: Mapping[str, str]) -> bool:
    """Whether PyTorch's tests watch the GPU's free memory."""
    return env.get("PYTORCH_TEST_CUDA_MEM_LEAK_CHECK") == "1"


def for_gpus(facts: Facts, inherited: Mapping[str, str], grant: Grant) -> dict[str, str]:
    """Put a worker's own GPUs first. On CUDA the others stay visible, or tests that need two would quietly skip."""
    if not grant.gpus or (grant.need.gpus > 1 and len(grant.gpus) == facts.gpus):
        return {}
    # ROCR_VISIBLE_DEVICES acts below HIP, whose own numbers start again at 0.
    accelerator, count = facts.accelerator or "cpu", facts.gpus or 0
    variables = [name for name in VISIBLE_DEVICES[accelerator] if name != "ROCR_VISIBLE_DEVICES"]
    listed = next((inherited[name].split(",") for name in variables if name in inherited), None)
    devices = [name.strip() for name in listed[:count]] if listed else [str(index) for index in range(count)]
    own, first = [devices[gpu] for gpu in grant.gpus], grant.gpus[0]
    order = own if accelerator == "rocm" else list(dict.fromkeys([*own, *devices[first:], *devices[:first]]))
    env = {name: ",".join(order) for name in variables if name in inherited or name == variables[0]}
    # PyTorch's helpers then keep the process to its share of the GPU's memory.
    sharers = 1 if grant.need.is_guest else round(GPU_SHARES / grant.need.gpu_shares)
    return {**env, "NUM_PARALLEL_PROCS": str(sharers)} if sharers > 1 else env
