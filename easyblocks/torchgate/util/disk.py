"""Walking, hashing and measuring files."""

from __future__ import annotations

import hashlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Callable


def walk(root: Path, leave_out: Callable[[str], bool] = lambda _: False) -> Iterator[Path]:
    """The files below a folder, always in the same order, less the files and folders with certain names."""
    for folder, folders, names in os.walk(root):
        folders[:] = sorted(name for name in folders if not leave_out(name))
        yield from (Path(folder, name) for name in sorted(names) if not leave_out(name))


def digest(path: Path) -> str:
    total = hashlib.sha256()
    with path.open("rb") as file:
        while data := file.read(1 << 20):
            total.update(data)
    return total.hexdigest()


def size(root: Path) -> int:
    return sum(path.lstat().st_size for path in walk(root))


def nearest_existing(path: Path) -> Path:
    return next(each for each in (path, *path.absolute().parents) if each.exists())


def free(path: Path) -> int:
    """The bytes that are free where a folder is, or will be."""
    return shutil.disk_usage(nearest_existing(path)).free
