"""What a source build needs beyond the stock easyblock: ROCm, scikit-build-core, and a wheel that can be kept."""

from __future__ import annotations

import os
import re
import shlex
import tempfile
from pathlib import Path
from typing import Any

from easybuild.tools import environment
from easybuild.tools.config import build_option, source_paths
from easybuild.tools.modules import get_software_root
from easybuild.tools.run import run_shell_cmd
from packaging.version import Version

from torchgate.config.recipe import Recipe
from torchgate.util.errors import UsageError

HIPIFY = "tools/amd_build/build_amd.py"
_FOR_BACKEND = re.compile(r"""(?:--config-settings|--global-option|-C)[= ]?(?:[^\s'"]|'[^']*'|"[^"]*")+""")


def has_setup_py(recipe: Recipe) -> bool:
    """Later releases are built with scikit-build-core, which takes the same variables."""
    return Version(recipe.facts.pytorch or "0") < Version("2.14")


def prepare_rocm(block: Any, recipe: Recipe) -> None:
    """The stock easyblock neither recognises ROCm, nor names the GPUs, nor converts the CUDA sources."""
    cfg = block.cfg
    given = dict(option.partition("=")[::2] for option in cfg["custom_opts"])
    if given.get("USE_ROCM") == "0" or not (recipe.facts.accelerator == "rocm" or get_software_root("ROCm-LLVM")):
        return
    if get_software_root("CUDA"):
        raise UsageError("PyTorch cannot be built for both CUDA and ROCm, and modules of both are loaded")
    archs = build_option("amdgcn_capabilities") or cfg["amdgcn_capabilities"]
    if not archs and "PYTORCH_ROCM_ARCH" not in given:
        raise UsageError("a ROCm build needs its GPUs, such as gfx90a: set --amdgcn-capabilities or that parameter")
    roots = [given.get("ROCM_PATH"), os.environ.get("ROCM_PATH"), *map(get_software_root, ("ROCm", "HIP", "ROCm-LLVM"))]
    if not any(roots):
        raise UsageError("a ROCm build needs ROCM_PATH, and none of its modules sets that")
    # In the environment, since the tests compile extensions too.
    environment.setvar("ROCM_PATH", next(filter(None, roots)))
    if archs:
        environment.setvar("PYTORCH_ROCM_ARCH", ";".join(archs))
    if "USE_ROCM" not in given:
        cfg["custom_opts"] = [*cfg.get_ref("custom_opts"), "USE_ROCM=1"]
    if HIPIFY not in cfg.get_ref("prebuildopts"):
        run_shell_cmd(f"{block.python_cmd} {HIPIFY}", work_dir=block.start_dir)


def use_local_packages(block: Any) -> None:
    """If a source folder has torch's wheel, pip takes all packages from there."""
    folders = (Path(root, below) for root in source_paths() for below in ("p/PyTorch", "PyTorch", "."))
    has_wheel = any(each["name"].endswith(".whl") for each in block.src)
    if not has_wheel and (
        local := next((each for each in folders if any(each.glob(f"torch-{block.version}*.whl"))), None)
    ):
        environment.setvar("PIP_FIND_LINKS", local.absolute().as_uri())
        environment.setvar("PIP_NO_INDEX", "1")


def build_wheel(block: Any, parameter: str) -> Path:
    """The parameter holds what comes before the command. In a dry run the wheel does not exist."""
    folder = Path(tempfile.mkdtemp(suffix="-wheel"))
    options = ["--verbose --no-deps --no-index --no-build-isolation", *_FOR_BACKEND.findall(block.cfg["installopts"])]
    pip = f"{block.python_cmd} -m pip wheel {' '.join(options)} --wheel-dir {shlex.quote(str(folder))}"
    block.install_cmd_output += run_shell_cmd(f"{block.cfg[parameter]} {pip} {block.cfg['install_src'] or '.'}").output
    return next(folder.glob("*.whl"), folder / "torch.whl")


def install_from(block: Any, wheel: Path) -> None:
    cfg = block.cfg
    cfg["install_src"], cfg["preinstallopts"], cfg["use_pip"] = shlex.quote(str(wheel)), "", True
    block.determine_install_command()
