"""What a run's results depend on, in a form that a later run can compare with its own."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from torchgate import disk

SOURCES = (".py", ".expect", ".json", ".yaml", ".ini", ".toml", ".cfg", ".cpp", ".cu", ".h", ".cmake", ".sh")
MADE_BY_TESTS = re.compile(r"\..*|__pycache__|build|install|dist|test-reports|Testing|.*\.egg-info")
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


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def survey(folder: Path, out: Path) -> Survey:
    found = Survey({}, set())
    for path in disk.walk(folder, lambda name: bool(MADE_BY_TESTS.fullmatch(name))):
        if path.name.endswith(SOURCES) and path.is_file() and not path.is_relative_to(out):
            content = path.read_bytes()
            found.files[str(path.relative_to(folder))] = hashlib.sha256(content).hexdigest()[:16]
            if b"environ" in content or b"getenv" in content:
                found.variables.update(name.decode() for name in NAMED.findall(content))
    return found


def of_variables(env: Mapping[str, str], named: set[str], temporary: Sequence[Path]) -> dict[str, str]:
    digests = {}
    for name, value in env.items():
        if (name in named or READ_BY_LIBRARIES.fullmatch(name)) and not OF_THE_SESSION.fullmatch(name):
            for folder in temporary:
                value = value.replace(str(folder), "")
            digests[name] = digest(value)
    return digests
