"""Temporary folders that are removed also when their run is killed."""

from __future__ import annotations

import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from torchgate.store import pulse

PREFIX, OWNER = "tg-", ".owner"
LONGEST_TMPDIR = 32  # a Unix socket's path has 107 bytes, and multiprocessing adds about 40 to ours
SHORT_PLACES = ("/tmp", "/dev/shm", "/var/tmp")
# It waits for a word, or for our death. The workers then need a moment to end. Tests may leave read-only folders.
REMOVER = """
trap '' HUP INT TERM
read -r word || sleep 2
[ "$word" = keep ] || { rm -rf -- "$@" || { chmod -R u+rwX -- "$1"; rm -rf -- "$@"; }; }
"""


class Scratch:
    """A small process removes the folder. If the whole job is killed, the next run on this node does."""

    def __init__(self) -> None:
        _remove_abandoned()
        self.folder = Path(tempfile.mkdtemp(prefix=PREFIX))
        pulse.write(self.folder, pulse.Pulse(), OWNER)
        self.short = _short_path(self.folder)
        self._remover = subprocess.Popen(
            ["/bin/sh", "-c", REMOVER, "sh", self.folder, self.short],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={"PATH": os.environ.get("PATH", "") + os.pathsep + os.defpath},
            cwd="/",
            start_new_session=True,
        )

    def remove(self) -> None:
        self._remover.communicate(b"remove\n")
        _remove(self.folder)

    def keep(self) -> None:
        pulse.remove(self.folder, OWNER)
        self._remover.communicate(b"keep\n")


def _short_path(folder: Path) -> Path:
    """The files stay where the site wants them. Only a link to them may lie elsewhere."""
    for parent in SHORT_PLACES if len(str(folder.parent)) > LONGEST_TMPDIR else ():
        with contextlib.suppress(OSError):
            (link := Path(parent, folder.name)).symlink_to(folder)
            return link
    return folder


def _remove_abandoned() -> None:
    for folder in Path(tempfile.gettempdir()).glob(f"{PREFIX}*"):
        with contextlib.suppress(OSError):
            if not folder.is_symlink() and folder.stat().st_uid == os.getuid():
                owner = pulse.read(folder, OWNER)
                if owner and owner.is_here and not owner.is_alive:
                    _remove(folder)


def _remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    for link in (Path(parent, folder.name) for parent in SHORT_PLACES):
        with contextlib.suppress(OSError):
            if link.readlink() == folder:
                link.unlink()
