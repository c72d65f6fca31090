"""Keeps a compiled PyTorch, and the results of its tests, from one eb run to the next."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from torchgate.store import pulse
from torchgate.store.lock import CLAIMS, Lock
from torchgate.util import disk, secrets
from torchgate.util.errors import UsageError

FORMAT = 1
DEFAULT = ".torchgate"  # among EasyBuild's installations
MANIFEST, LOG, TREE, LOCK = "manifest.json", "build.log", "tree", "lock"
HELPERS = "torch/testing/_internal"  # test code that is installed with the rest
COMPILED = (".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp", ".cmake", "CMakeLists.txt")
FOR_TESTS = ("build/lib/*.so*", "build/bin/*")  # what tests look for in the tree


def digest_of_sources(build_folder: Path, tree: Path) -> str:
    """Of the patched sources, so that it needs no understanding of the patches."""
    digest = hashlib.sha256()
    for path in disk.walk(build_folder, lambda name: name in (".git", "__pycache__")):
        if not _only_for_tests(os.path.relpath(path, tree)):
            content = os.readlink(path) if path.is_symlink() else disk.digest(path)
            digest.update(os.fsencode(f"{path.relative_to(build_folder)}\0{content}\0"))
    return digest.hexdigest()


def _only_for_tests(name: str) -> bool:
    if name.startswith("test/"):
        return not name.startswith("test/cpp/") and not name.endswith(COMPILED)
    return name.startswith(f"{HELPERS}/") and name.endswith((".py", ".orig"))


def update_helpers(tree: Path, prefix: Path) -> None:
    """The kept wheel may have been built before a patch to the test helpers, or with one that is gone."""
    for pattern in ("lib*/python*/*-packages", "local/lib*/python*/*-packages"):
        for installed in prefix.glob(f"{pattern}/{HELPERS}"):
            for name in [path.relative_to(installed) for path in installed.rglob("*.py")]:
                if name.parts[0] != "generated" and not (tree / HELPERS / name).exists():
                    (installed / name).unlink()
            for source in (tree / HELPERS).rglob("*.py"):
                target = installed / source.relative_to(tree / HELPERS)
                if not target.exists() or target.read_bytes() != source.read_bytes():
                    target.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(source, target)
                    # Bytecode from the same second, for a file of the same size, would pass as current.
                    for bytecode in target.parent.glob(f"__pycache__/{target.stem}.*.pyc"):
                        bytecode.unlink()


class Unusable(Exception):
    """A kept build that must be made again."""


class Entry:
    """All that is kept for one build. It stays locked until it is closed."""

    def __init__(self, cache: Path, name: str, key: Mapping[str, Any], surroundings: Mapping[str, str]) -> None:
        """The key names the entry. Its build holds only while the surroundings stay the same."""
        self._key = key
        self._surroundings = {
            name: hashlib.sha256(os.fsencode(text)).hexdigest() for name, text in surroundings.items()
        }
        self.folder = cache / f"{name}-{hashlib.sha256(json.dumps(key, sort_keys=True).encode()).hexdigest()[:16]}"
        self._build, self._draft = self.folder / "build", self.folder / "draft"
        self.folder.mkdir(parents=True, exist_ok=True)
        self._lock = Lock(self.folder / LOCK)
        os.utime(self._lock.file.fileno())  # its last use

    def close(self) -> None:
        self._lock.close()

    def restore(self, tree: Path) -> tuple[Path, str] | None:
        """Put back what the tests need. Returns the wheel and the output of its build, or None if there is none."""
        if not self._build.exists():
            return None
        try:
            manifest = json.loads((self._build / MANIFEST).read_bytes())
            if manifest["format"] != FORMAT:
                raise UsageError(
                    f"{self._build} has format {manifest['format']}, but this torchgate reads format {FORMAT}"
                )
            if manifest["files"] != self._digests(self._build):
                raise ValueError("its files have changed since they were stored")
            (wheel,) = self._build.glob("*.whl")
            then = dict(manifest.get("surroundings", self._surroundings))  # which 0.2.0 did not record
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise Unusable(f"{self._build} is damaged: {error}") from None
        if changed := sorted({name for name, _ in then.items() ^ self._surroundings.items()}):
            raise Unusable(f"{self._build} is out of date, because this has changed: {', '.join(changed)}")
        _copy(disk.walk(self._build / TREE), self._build / TREE, tree)
        return wheel, (self._build / LOG).read_text(encoding="utf-8")

    def store(self, wheel: Path, output: str, tree: Path) -> Path:
        """Returns the kept wheel."""
        self._lock.check()
        for folder in (self._draft, self._build):
            shutil.rmtree(folder, ignore_errors=True)
        try:
            self._write_draft(wheel, output, tree)
            return self._draft.rename(self._build) / wheel.name
        finally:
            shutil.rmtree(self._draft, ignore_errors=True)  # half a build would keep a full disk full

    def _write_draft(self, wheel: Path, output: str, tree: Path) -> None:
        self._draft.mkdir()
        shutil.copyfile(wheel, self._draft / wheel.name)
        options, variables = self._key.get("options", {}), self._key.get("variables", {})
        known = secrets.find(os.environ, commands=options.values())
        (self._draft / LOG).write_text(known.hide(output), encoding="utf-8", errors="replace")
        _copy((path for glob in FOR_TESTS for path in tree.glob(glob) if path.is_file()), tree, self._draft / TREE)
        key = {**self._key, "options": known.masked(options), "variables": known.masked(variables)}
        manifest = {
            "format": FORMAT,
            "key": key,
            "surroundings": self._surroundings,
            "files": self._digests(self._draft),
        }
        (self._draft / MANIFEST).write_text(json.dumps(manifest, indent=1))

    @staticmethod
    def _digests(folder: Path) -> dict[str, str]:
        kept = (path for path in disk.walk(folder) if path != folder / MANIFEST)
        return {str(path.relative_to(folder)): disk.digest(path) for path in kept}


def entries(cache: Path, name: str = "") -> list[Path]:
    """All, or those of one name. Nothing else in that folder is ours."""
    pattern = f"{re.escape(name) or '.+'}-[0-9a-f]{{16}}"
    named = (path for path in sorted(cache.glob("*")) if re.fullmatch(pattern, path.name))
    return [path for path in named if (path / LOCK).is_file() and not path.is_symlink()]


def last_use(entry: Path) -> float:
    """Slurm tasks write on after their runner is lost."""
    journals = [*entry.glob("*/journal.jsonl"), *entry.glob("*/tasks/*/journal.jsonl")]
    return max(path.stat().st_mtime for path in (entry / LOCK, *journals))


def remove(entry: Path) -> None:
    """Raises if it is in use. The lock goes last, so an entry that is half removed is still known as one."""
    with contextlib.closing(Lock(entry / LOCK)):
        runners = (pulse.read(path.parent) for path in entry.rglob(pulse.FILE))
        if any(runner and runner.is_alive for runner in runners):
            raise UsageError(f"{entry} is in use by a test run")
        for path in (path for path in sorted(entry.iterdir()) if path.name != LOCK and not path.match(f"*{CLAIMS}")):
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink()
    shutil.rmtree(entry)  # NFS cannot remove the lock while it is open


def _copy(paths: Iterable[Path], old: Path, new: Path) -> None:
    for path in paths:
        target = new / path.relative_to(old)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, target)
