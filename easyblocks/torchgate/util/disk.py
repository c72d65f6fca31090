"""Walking, hashing and locking files."""

from __future__ import annotations

import errno
import fcntl
import hashlib
import io
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Callable

from torchgate.util.errors import UsageError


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


def open_locked(path: Path) -> io.FileIO:
    """For reading and appending, unbuffered. The lock ends with the process, however that ends."""
    file = io.FileIO(path, "a+")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.ENOLCK):  # Lustre can be mounted without locks
            file.close()
            raise UsageError(f"{path.parent} is in use by another run") from None
    return file
