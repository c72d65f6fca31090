"""What a run's results depend on, in a form that a later run can compare with its own."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from torchgate import disk

SOURCES = (".py", ".expect", ".json", ".yaml", ".ini", ".toml", ".cfg", ".cpp", ".cu", ".h", ".cmake", ".sh")
MADE_BY_TESTS = re.compile(r"\..*|__pycache__|build|install|CMakeFiles|dist|test-reports|Testing|.*\.egg-info")
# A variable matters if the tests name it, or if a library is known to read it; unless it only describes a session.
NAMED = re.compile(rb"""["']([A-Z][A-Z0-9_]+)["']""")
READ_BY_LIBRARIES = re.compile(
    r"(PYTORCH|TORCH|ATEN|C10|OMP|KMP|GOMP|MKL|OPENBLAS|FLEXIBLAS|ONEDNN|DNNL|NCCL|GLOO|UCX|CUDA|CUBLAS|CUDNN|NVIDIA"
    r"|HIP|HSA|ROCM|ROCBLAS|MIOPEN|TRITON|PYTEST)\w*|LD_PRELOAD|LOADEDMODULES"
)
OF_THE_SESSION = re.compile(
    r"HOME|USER(NAME)?|LOGNAME|SHELL|TERM|DISPLAY|HOST(NAME)?|(OLD)?PWD|TE?MP(DIR)?|(PYTHON|LD_LIBRARY_)?PATH"
    r"|MAX_JOBS|XDG_\w+|\w+_VISIBLE_DEVICES|\w*(KEY|TOKEN|SECRET|PASSW)\w*"
)


class Survey(NamedTuple):
    files: dict[str, str]  # the digest of each, by its name below the tests' folder
    variables: set[str]  # that the files name


def of_text(text: str, temporary: Sequence[Path]) -> str:
    for folder in temporary:
        text = text.replace(str(folder), "")
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]


def survey(folder: Path, out: Path, programs: bool) -> Survey:
    """Programs and libraries are known by their size and time, since a build can have gigabytes of them."""
    found = Survey({}, set())
    for path in disk.walk(folder, lambda name: bool(MADE_BY_TESTS.fullmatch(name))):
        if path.name.endswith(SOURCES) and path.is_file() and not path.is_relative_to(out):
            content = path.read_bytes()
            found.files[str(path.relative_to(folder))] = hashlib.sha256(content).hexdigest()[:16]
            if b"environ" in content or b"getenv" in content:
                found.variables.update(name.decode() for name in NAMED.findall(content))
        elif programs and path.is_file() and (".so" in path.suffixes or os.access(path, os.X_OK)):
            found.files[str(path.relative_to(folder))] = f"{path.stat().st_size} {path.stat().st_mtime_ns}"
    return found


def of_variables(env: Mapping[str, str], named: set[str], temporary: Sequence[Path]) -> dict[str, str]:
    read = (name for name in env if name in named or READ_BY_LIBRARIES.fullmatch(name))
    return {name: of_text(env[name], temporary) for name in read if not OF_THE_SESSION.fullmatch(name)}
