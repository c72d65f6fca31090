"""What a run's results depend on, in a form that a later run can compare with its own."""

from __future__ import annotations

import hashlib
import itertools
import os
import re
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from torchgate.util.secrets import is_secret

LARGE = 4 << 20  # a file above this is known by its size and time, since a build can have gigabytes of them
MOST_FILES = 500_000  # past this no result is kept
CACHES = ("__pycache__", ".git", ".hg", ".svn", ".hypothesis", ".mypy_cache", ".pytest_cache", ".ruff_cache")
# What marks a folder of packages, which have records, or of results.
NOT_INPUTS = ({"pyvenv.cfg"}, {"conda-meta"}, {"journal.jsonl", "summary.txt"})
EXECUTABLE = " (executable)"
CODE = (".py", ".ini", ".toml", ".cfg", ".cmake")  # if such a file appears during a run, someone has edited the tests
# A variable matters if the tests name it, or if a library is known to read it; unless it only describes a session.
QUOTED_NAME = re.compile(rb"""["']([A-Z][A-Z0-9_]+)["']""")
SHELL_NAME = re.compile(rb"\$(?:ENV)?\{?([A-Z][A-Z0-9_]+)")
READ_BY_LIBRARIES = re.compile(
    r"(PYTORCH|TORCH|ATEN|C10|OMP_|KMP|GOMP|MKL|OPENBLAS|FLEXIBLAS|ONEDNN|DNNL|NCCL|GLOO|UCX|CUDA|CUBLAS|CUDNN|NVIDIA"
    r"|HIP|HSA|ROCM|ROCBLAS|MIOPEN|TRITON|PYTEST)\w*|LD_PRELOAD|LOADEDMODULES"
    r"|PYTHON(OPTIMIZE|WARNINGS|DEVMODE|UTF8|IOENCODING|MALLOC|SAFEPATH|NOUSERSITE)"
)
SESSION_VARIABLES = re.compile(
    r"HOME|USER(NAME)?|LOGNAME|SHELL|TERM|DISPLAY|HOST(NAME)?|(OLD)?PWD|TE?MP(DIR)?|(PYTHON|LD_LIBRARY_)?PATH"
    r"|MAX_JOBS|SHLVL|PYTHONHASHSEED|XDG_\w+|\w+_VISIBLE_DEVICES"
)


@dataclass(frozen=True)
class Inputs:
    """The files that a project's results depend on. They are named from the first path, which holds the tests."""

    paths: Sequence[Path]
    outputs: str = "(?!)"  # a regular expression for the names of what the tests' own runner writes

    def files(self, ours: Sequence[Path]) -> Iterator[tuple[str, Path]]:
        """Follows symbolic links. A link to a folder that was already walked is yielded as a file."""
        outputs, left_out, seen = re.compile(self.outputs), {path.resolve() for path in ours}, set()
        waiting = [(os.path.relpath(path, self.paths[0]), path) for path in reversed(self.paths)]
        while waiting:
            name, path = waiting.pop()
            if outputs.fullmatch(name) or path.name in CACHES:
                continue
            if not path.is_dir() or (real := path.resolve()) in seen:
                yield from [(name, path)] if path.is_file() or path.is_symlink() else []
            elif real not in left_out and os.access(path, os.R_OK):
                seen.add(real)
                members, prefix = sorted(os.listdir(path), reverse=True), "" if name == "." else f"{name}/"
                if name == "." or not any(marks.issubset(members) for marks in NOT_INPUTS):
                    waiting += [(prefix + member, path / member) for member in members]


def of_text(text: str, temporary: Sequence[Path]) -> str:
    for folder in temporary:
        text = text.replace(str(folder), "")
    return _digest(os.fsencode(text))


def of_files(files: Iterator[tuple[str, Path]]) -> tuple[dict[str, str], set[str]]:
    """The digest of each, and the variables that they name."""
    digests, variables = {}, set[str]()
    for name, path in itertools.islice(files, MOST_FILES):
        digests[name] = _digest(content := _content(path))
        if b"environ" in content or b"getenv" in content:
            variables.update(name.decode() for name in QUOTED_NAME.findall(content))
        if content.startswith(b"#!/") or name.endswith((".sh", "CTestTestfile.cmake")):
            variables.update(name.decode() for name in SHELL_NAME.findall(content))
        if os.access(path, os.X_OK):
            digests[name + EXECUTABLE] = ""
    if next(files, None):
        digests[f"one of more than {MOST_FILES} files"] = uuid.uuid4().hex
    return digests, variables


def written(files: Iterator[tuple[str, Path]], before: Mapping[str, str]) -> dict[str, str]:
    """What the tests have added, so that a later run does not take it for a change."""
    new = ((name, path) for name, path in itertools.islice(files, MOST_FILES) if name not in before)
    return of_files((name, path) for name, path in new if not name.endswith(CODE))[0]


def of_variables(env: Mapping[str, str], named: set[str], temporary: Sequence[Path]) -> dict[str, str]:
    read = (name for name in env if name in named or READ_BY_LIBRARIES.fullmatch(name))
    lasting = (name for name in read if not SESSION_VARIABLES.fullmatch(name) and not is_secret(name, env[name]))
    return {name: of_text(env[name], temporary) for name in lasting}


def _content(path: Path) -> bytes:
    if not path.is_file():
        return os.fsencode(os.path.relpath(path.resolve(), path.parent))
    status = path.stat()
    is_read = status.st_size <= LARGE and os.access(path, os.R_OK)
    return path.read_bytes() if is_read else f"{status.st_size} {status.st_mtime_ns}".encode()


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
