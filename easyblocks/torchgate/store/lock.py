"""Keeps two runs out of one folder, on any file system.

flock() fails on some shared file systems, and on others it does not reach other nodes. So a run also puts a claim into
the folder, renews it while it lives, and then looks for the claims of others. The later of two sees the other's.
"""

from __future__ import annotations

import contextlib
import errno
import fcntl
import io
import sys
import threading
import time
import uuid
from pathlib import Path

from torchgate.store import pulse
from torchgate.store.pulse import LONGEST_SILENCE, Pulse
from torchgate.util.errors import UsageError

CLAIMS = ".claim-*"
RENEWAL = 5  # seconds


class Lock:
    """It holds the file open for reading and appending, unbuffered."""

    def __init__(self, path: Path) -> None:
        self.file = io.FileIO(path, "a+")
        self._folder, self._claim = path.parent, CLAIMS.replace("*", uuid.uuid4().hex)
        self._is_claimed = self._is_lost = False
        self._renewing, self._over = threading.Lock(), threading.Event()
        try:
            self._take()
        except BaseException:
            self.close()
            raise

    def _take(self) -> None:
        in_use = UsageError(f"{self._folder} is in use by another run")
        try:
            fcntl.flock(self.file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise in_use from None
        except OSError:
            pass  # this file system has no locks
        self._renew()
        threading.Thread(target=self._keep_renewing, daemon=True).start()
        others = [path.name for path in self._folder.glob(CLAIMS) if path.name != self._claim]
        if any(map(self._is_alive, [*others, pulse.FILE])):  # earlier releases leave only the last
            raise in_use
        for name in others:
            pulse.remove(self._folder, name)

    def _is_alive(self, name: str) -> bool:
        """A run on another node may have been killed a moment ago. Only waiting tells."""
        first = pulse.read(self._folder, name)
        if not first or not first.is_alive or first.is_here:
            return bool(first and first.is_alive)
        print(
            f"torchgate: waiting to see whether the run on {first.node!r} is still running", file=sys.stderr, flush=True
        )
        end = time.monotonic() + LONGEST_SILENCE - first.age
        while time.monotonic() < end and (now := pulse.read(self._folder, name)):
            if now.time != first.time:
                return True
            time.sleep(0.5)
        return False

    def _keep_renewing(self) -> None:
        while not self._over.wait(RENEWAL):
            self._renew()

    def _renew(self) -> None:
        with self._renewing, contextlib.suppress(OSError):
            self._renewed = time.monotonic()
            self._is_lost |= self._is_claimed and not (self._folder / self._claim).exists()
            if not self._is_lost and not self._over.is_set():
                pulse.write(self._folder, Pulse(), self._claim)
                self._is_claimed = (self._folder / self._claim).exists()

    def check(self) -> None:
        """Before each write. A run that was suspended for long has been taken for dead."""
        if time.monotonic() - self._renewed > 2 * RENEWAL:
            self._renew()
        if self._is_lost:
            raise OSError(errno.EBUSY, "Another run now uses the folder, or the folder was removed")

    def close(self) -> None:
        self._over.set()
        with self._renewing:
            pulse.remove(self._folder, self._claim)
        self.file.close()
