"""Keeps a compiled PyTorch for the next eb command: in the cache that is set, or else until it is installed."""

from __future__ import annotations

import contextlib
import os
import shutil
import stat
import tempfile
from pathlib import Path
from typing import Any

from easybuild.tools.config import install_path

from torchgate.eb import build_inputs
from torchgate.eb.step import TestStep
from torchgate.store import cache
from torchgate.tools import room
from torchgate.util import disk
from torchgate.util.errors import UsageError


class KeptBuild:
    def __init__(self, block: Any, tests: TestStep) -> None:
        self._block, self._tests = block, tests
        self.entry: cache.Entry | None = None
        self._sources = ""  # their digest
        self._is_refused = False  # whether the default folder cannot be written

    @property
    def _is_default(self) -> bool:
        return self._tests.settings.cache is None

    @property
    def _cache(self) -> Path | None:
        """By default beside EasyBuild's locks, which every job that installs can reach."""
        if self._block.dry_run or self._is_refused:
            return None
        if self._is_default:
            return Path(install_path("software"), cache.DEFAULT)
        return Path(self._tests.settings.cache) if self._tests.settings.cache else None

    @property
    def _name(self) -> str:
        block = self._block
        if self._is_default:
            return str(self._tests.parent.full_mod_name).replace("/", "-")
        return f"{block.name}-{block.version}{block.cfg['versionsuffix']}"

    @property
    def results_folder(self) -> Path | None:
        """Other nodes may be unable to write among the installations."""
        if not self.entry or (self._is_default and self._tests.is_on_slurm):
            return None
        return self.entry.folder / f"results-{self._tests.settings.profile}"

    def before_configure(self) -> None:
        """While the sources are as they were patched."""
        recipe = self._tests.recipe
        if self._block.dry_run or recipe.from_wheel:
            return
        folders = Path(self._block.builddir), Path(tempfile.gettempdir()), self._cache
        for warning in room.disk_warnings(recipe.facts, *folders):
            self._tests.warn(warning)
        self._sources = self._digest()

    def _digest(self) -> str:
        if not self._cache or self._tests.recipe.from_wheel:
            return ""
        return cache.digest_of_sources(Path(self._block.builddir), Path(self._block.start_dir))

    def open(self) -> None:
        """Before the build."""
        self.close()
        self._tests.build_is_reused = False
        if not (folder := self._cache):
            return
        now = self._digest()  # a hook may have edited the sources
        key = build_inputs.key(self._block, self._sources or now)
        surroundings = {**build_inputs.surroundings(self._block), "the configured sources": now}
        try:
            if self._is_default and not folder.exists():
                folder.mkdir(parents=True)
                folder.chmod(stat.S_IMODE(folder.parent.stat().st_mode))  # for all who install here
            try:
                self.entry = cache.Entry(folder, self._name, key, surroundings)
            except PermissionError:  # another user's attempt has that entry
                self.entry = cache.Entry(folder, self._name, {**key, "user": os.getuid()}, surroundings)
        except OSError as error:
            if not self._is_default:
                raise
            self._is_refused = True
            self._tests.warn(f"the build cannot be kept, so a rejection would lose it: {error}. Set TORCHGATE_CACHE")

    def restore(self) -> Path | None:
        """Its wheel, if there is one."""
        try:
            kept = self.entry and self.entry.restore(Path(self._block.start_dir))
        except cache.Unusable as reason:
            self._tests.warn(f"{reason}. It is built again")
            return None
        if not kept:
            return None
        self._tests.say(f"nothing to compile: this build is kept as {kept[0]}")
        self._tests.build_is_reused = True
        self._block.install_cmd_output += kept[1]  # the sanity check looks there for downloads
        return kept[0]

    def store(self, wheel: Path) -> Path:
        """Takes over a wheel that has a temporary folder to itself. Returns where it is then."""
        if not self.entry:
            return wheel
        try:
            kept = self.entry.store(wheel, self._block.install_cmd_output, Path(self._block.start_dir))
        except OSError as error:
            self._tests.warn(f"the build could not be kept: {error}")
            return wheel
        shutil.rmtree(wheel.parent, ignore_errors=True)
        until = ", until it is installed" if self._is_default else ""
        self._tests.say(
            f"the build is kept in {self.entry.folder} ({disk.size(self.entry.folder) / 1e6:,.1f} MB){until}"
        )
        return kept

    def close(self) -> None:
        if self.entry:
            self.entry.close()

    def discard(self) -> None:
        """After a successful installation, with the builds of earlier attempts at it."""
        if not self.entry or not self._is_default:
            return
        folder = self.entry.folder.parent
        for entry in cache.entries(folder, self._name):
            if entry == self.entry.folder and self._tests.has_only_copy:
                self._tests.say(f"{entry} stays, since the installation lacks its results")
                continue
            try:
                cache.remove(entry)
            except (UsageError, OSError) as error:
                self._tests.warn(f"the kept build could not be removed: {error}")
        with contextlib.suppress(OSError):
            folder.rmdir()
