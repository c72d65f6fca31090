"""What a run's results depend on, in a form that a later run can compare with its own."""

from __future__ import annotations

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from torchgate import disk

LARGE = 4 << 20  # a file above this is known by its size and time, since a build can have gigabytes of them
NO_INPUT = re.compile(r"\..*|__pycache__|build|install|CMakeFiles|dist|test-reports|Testing|.*\.(egg-info|log|orig)")
# Import statements, and the ends of quoted names of modules and scripts.
USES = re.compile(rb"""\bimport +(?:\([^)]*|[^\n#]*)|\bfrom +[\w.]+(?= +import)|\b\w+(?:\.py)?["']""")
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


def survey(folders: Sequence[Path], scripts: Mapping[str, Path], out: Path) -> Survey:
    """Files are named from the first folder. The suites' own scripts are taken wherever they lie."""
    paths = (path for folder in folders for path in disk.walk(folder, lambda name: bool(NO_INPUT.fullmatch(name))))
    found = Survey({}, set())
    for name, path in {**{os.path.relpath(path, folders[0]): path for path in paths}, **scripts}.items():
        if path.is_file() and not path.is_relative_to(out):
            status = path.stat()
            is_read = status.st_size <= LARGE and os.access(path, os.R_OK)
            content = path.read_bytes() if is_read else f"{status.st_size} {status.st_mtime_ns}".encode()
            found.files[name] = hashlib.sha256(content).hexdigest()[:16]
            if b"environ" in content or b"getenv" in content:
                found.variables.update(name.decode() for name in NAMED.findall(content))
    return found


def with_importers(folder: Path, names: Iterable[str], changed: Collection[str]) -> set[str]:
    """Adds the files that may use a changed one. A listing does not show what a test imports or starts as it runs."""
    importers = defaultdict(set)
    for name in (name for name in names if changed and name.endswith(".py") and (folder / name).is_file()):
        for word in re.findall(rb"\w+", b" ".join(USES.findall((folder / name).read_bytes()))):
            importers[word.decode()].add(name)
    found, fresh = set(), set(changed)
    while fresh:
        found |= fresh
        modules = (Path(name.removesuffix("/__init__.py")).stem for name in fresh)
        fresh = {name for module in modules for name in importers[module]} - found
    return found


def of_variables(env: Mapping[str, str], named: set[str], temporary: Sequence[Path]) -> dict[str, str]:
    read = (name for name in env if name in named or READ_BY_LIBRARIES.fullmatch(name))
    return {name: of_text(env[name], temporary) for name in read if not OF_THE_SESSION.fullmatch(name)}
