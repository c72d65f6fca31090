"""Gets a request to the nodes: copies what is only on this one, and writes the script that starts a task."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import sys
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Callable

from torchgate.config.request import Request
from torchgate.store.fingerprint import WRAPPERS

ARRIVED, REMARK = "torchgate: task on", "torchgate: note: "
REFUSED = 2  # the script's exit code if its node lacks something
SEARCHED = ("PATH", "LD_LIBRARY_PATH", "LIBRARY_PATH", "CPATH")
SCRIPT = """#!/bin/sh
folder={prefix}-${{1:-$SLURM_ARRAY_TASK_ID}}
test -w "$folder/log" || exit {refused}
exec >> "$folder/log" 2>&1
echo "{arrived} $SLURMD_NODENAME"
for path in {paths}; do
    test -e "$path" && continue
    echo "$SLURMD_NODENAME cannot see $path. Put it on a shared file system, or give its folder with --stage"
    exit {refused}
done
for path in {searched}; do
    test -e "$path" || echo "{remark}$SLURMD_NODENAME cannot see $path, which is on a search path of the tests"
done
exec {python} -I -c {code} "$folder" "$@"
"""


def copy(request: Request, stage: Path) -> Request:
    """Returns the request with its paths in the copies."""
    shutil.rmtree(stage, ignore_errors=True)
    on_the_path = (Path(folder).parent for folder in request.environ.get("PATH", "").split(":"))
    wrappers = sorted({folder for folder in on_the_path if folder.name == WRAPPERS and folder.is_dir()})
    copies = {str(folder): str(stage / str(number)) for number, folder in enumerate(request.temporary)}
    # Under their own name, by which EasyBuild knows them.
    copies.update({str(folder): str(stage / f"w{number}" / WRAPPERS) for number, folder in enumerate(wrappers)})
    for old, new in copies.items():
        shutil.copytree(old, new, symlinks=True, ignore=_unwanted(stage))
    pattern = re.compile(
        "|".join(rf"{re.escape(old)}(?![\w-]|\.(?!\*))" for old in sorted(copies, reverse=True)) or "(?!)"
    )

    def moved(text: str) -> str:
        return pattern.sub(lambda match: copies[match[0]], text)

    # A wrapper names its own folder, those to keep out of the RPATH, and under --debug a log on this node.
    for wrapper in (path for folder in wrappers for path in Path(copies[str(folder)]).glob("*_wrapper/*")):
        text = re.sub(r">> '[^'\n]*/rpath_wrapper_[^'\n]*\.log'", ">> /dev/null", os.fsdecode(wrapper.read_bytes()))
        wrapper.write_bytes(os.fsencode(moved(text)))
    return replace(
        request,
        source=Path(moved(str(request.source.resolve()))),
        python=moved(request.python),
        environ={name: moved(text) for name, text in request.environ.items()},
        args=list(map(moved, request.args)),
        temporary=list(map(Path, copies.values())),
    )


def _unwanted(stage: Path) -> Callable[[str, list[str]], list[str]]:
    """Object files, history, and the results folder if it lies in what is copied."""
    return lambda folder, names: [n for n in names if n in ("CMakeFiles", ".git") or Path(folder, n) == stage.parent]


def script(request: Request, prefix: Path) -> str:
    """The task's folder is the prefix and its number."""
    env = request.environ
    modules = [text for name, text in env.items() if name.startswith("EBROOT")]
    needed = [
        str(request.source),
        request.python,
        *modules,
        *env.get("PYTHONPATH", "").split(":"),
        sys.executable,
        __file__,
    ]
    # Our own path, since the environment's is that of the tests.
    own_path = [os.path.abspath(folder) for folder in sys.path]
    return SCRIPT.format(
        prefix=shlex.quote(str(prefix)),
        arrived=ARRIVED,
        remark=REMARK,
        refused=REFUSED,
        paths=_existing(needed),
        searched=_existing(path for name in SEARCHED for path in env.get(name, "").split(":")),
        python=shlex.quote(sys.executable),
        code=shlex.quote(f"import sys; sys.path[:] = {own_path!r}; from torchgate import task; task.main()"),
    )


def _existing(paths: Iterable[str]) -> str:
    return shlex.join(path for path in dict.fromkeys(paths) if os.path.isabs(path) and os.path.exists(path))


def remarks(log: str) -> list[str]:
    return [line.removeprefix(REMARK) for line in log.splitlines() if line.startswith(REMARK)]
