"""What a source build is made from, to tell whether a kept one still holds."""

from __future__ import annotations

import os
import re
import tempfile
from pathlib import Path
from typing import Any

from easybuild.tools import systemtools
from easybuild.tools.config import build_option
from easybuild.tools.run import run_shell_cmd

from torchgate.config import host
from torchgate.util import disk

OPTIONS = ("prebuildopts", "buildcmd", "buildopts", "preinstallopts", "installopts", "install_src")
# The variables that the compilers and each release's build read, and those that tell which modules are loaded.
VARIABLES = re.compile(
    r"(USE|NVCC)_.*|CMAKE_(?!BUILD_PARALLEL).*|(?!MAKEFLAGS|MFLAGS).*FLAGS|CC|CXX|BLAS|DEBUG|REL_WITH_DEB_INFO"
    r"|BUILD_(TEST|TYPE|SHARED_LIBS)|TORCH_CUDA_ARCH_LIST|PYTORCH_(BUILD_.*|ROCM_ARCH)|ATEN_THREADING"
    r"|_GLIBCXX_.*|CUDA(HOST)?CXX|(CUDA|CUDNN|NCCL|MAGMA|ROCM|HIP|MKL|MKLDNN)_(HOME|PATH|ROOT|LIBRARY|\w+_DIR)"
    r"|MKL_THREADING|MKLDNN_CPU_RUNTIME|EB(ROOT|VERSION)(?!EASYBUILD|TORCHGATE).*"
)
SEARCH_PATHS = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH", "LD_RUN_PATH")
# Any other variable counts if one of these files reads it, unless it only says where and how fast the build runs.
BUILD_FILES = (
    "setup.py",
    "pyproject.toml",
    "CMakeLists.txt",
    "*/CMakeLists.txt",
    "cmake/**/*.cmake",
    "tools/setup_helpers/*.py",
)
READ = re.compile(r"""\bENV[{ ](\w+)|["'](\w+)["']|\b((?:BUILD|TORCH|PYTORCH)_\w+)""")
OF_THE_JOB = re.compile(
    r"(LD_LIBRARY_|PYTHON)?PATH|MAX_JOBS|CMAKE_BUILD_PARALLEL_LEVEL|VERBOSE|HOME|USER|TE?MP(DIR)?|CI|_"
)
LARGEST_SCRIPT = 1 << 20
_WRITTEN = re.compile(r"(>|\btee( -\S+)*)\s*[^\s;&|>]+")
_WITHOUT_EFFECT = re.compile(r"\b(MAX_JOBS|VERBOSE)=[0-9]+ ")


def key(block: Any, sources: str) -> dict[str, Any]:
    """Which build is asked for. A new entry must be absent by default, or the builds that are kept would be lost."""
    cfg, cpu = block.cfg, host.cpu_facts()
    of_easybuild = {name: build_option(name) for name in ("optarch", "rpath", "rpath_filter", "sysroot")}
    if overrides := build_option("rpath_override_dirs"):
        of_easybuild["rpath_override_dirs"] = overrides
    return {
        "sources": sources,
        "options": {name: _steady(block, text) for name, text in _options(block).items()},
        "variables": {name: _steady(block, text) for name, text in os.environ.items() if VARIABLES.fullmatch(name)},
        "toolchain": [cfg["toolchain"], cfg["toolchainopts"]],
        "dependencies": [dependency["full_mod_name"] for dependency in cfg.dependencies()],
        "python": [block.python_cmd, block.pylibdir],
        "installation": block.installdir,  # it is in the RPATH
        "easybuild": of_easybuild,
        "machine": [cpu["cpu_arch"], cpu["cpu_microarch"], systemtools.get_os_name(), systemtools.get_os_version()],
    }


def surroundings(block: Any) -> dict[str, str]:
    """What can change while the same build is asked for."""
    compiler = run_shell_cmd("${CXX:-c++} --version", fail_on_error=False, hidden=True).output.partition("\n")[0]
    return {**_other_variables(block), **_scripts(block), **_installations(), "the compiler": compiler}


def _options(block: Any) -> dict[str, str]:
    with block.cfg.allow_unresolved_templates():
        return {name: str(block.cfg[name]) for name in OPTIONS}


def _steady(block: Any, text: str) -> str:
    """Without what changes from job to job."""
    return _WITHOUT_EFFECT.sub("", text.replace(block.builddir, "BUILDDIR").replace(tempfile.gettempdir(), "TMPDIR"))


def _other_variables(block: Any) -> dict[str, str]:
    texts = (path.read_text(errors="replace") for glob in BUILD_FILES for path in Path(block.start_dir).glob(glob))
    read = {"".join(groups) for text in texts for groups in READ.findall(text)}
    names = [name for name in os.environ if name in SEARCH_PATHS or (name in read and not OF_THE_JOB.fullmatch(name))]
    return {name: re.sub("TMPDIR/[^/:]*", "", _steady(block, os.environ[name])) for name in names}


def _scripts(block: Any) -> dict[str, str]:
    """The files that the build's commands name, apart from those that they write and those of this job."""
    commands = _WRITTEN.sub("", " ".join(_options(block).values()))
    words = re.split(r"""[\s;&|='"]+""", os.path.expandvars(commands))
    paths = [Path(word) for word in map(os.path.expanduser, words) if os.path.isabs(word) and os.path.isfile(word)]
    lasting = [path for path in paths if _steady(block, str(path)) == str(path) and os.access(path, os.R_OK)]
    return {str(path): disk.digest(path) for path in lasting if path.stat().st_size < LARGEST_SCRIPT}


def _installations() -> dict[str, str]:
    """A module may be installed again under its name. The names of its logs have the date."""
    found = {}
    for name, root in os.environ.items():
        if name.startswith("EBROOT") and VARIABLES.fullmatch(name):
            logs = sorted(path.name.partition(".log")[0] for path in Path(root).glob("easybuild/easybuild-*.log*"))
            found[f"the installation in ${name}"] = " ".join(logs)
    return found
