"""Tries an easyconfig's patches on a tree: in order, on copies of the files that they touch."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from torchgate.config.rules.patches import Listed
from torchgate.util.errors import UsageError

CONFLICTS, UPSTREAM, UNKNOWN, APPLIES = STATES = ("conflicts", "already upstream", "cannot tell", "applies")
_HEADING = re.compile(r"^--- (\S+).*\n\+\+\+ (\S+).*\n(?=@@ )", re.MULTILINE)


class Fit(NamedTuple):
    name: str
    state: str
    detail: str = ""


class Part(NamedTuple):
    """What a patch does to one file."""

    file: Path  # from the top of the tree
    hunks: list[str]
    creates: bool
    deletes: bool


def of_all(patches: Iterable[Listed], beside: Path, tree: Path) -> list[Fit]:
    if not shutil.which("patch"):
        raise UsageError("the program `patch` is needed to try the patches, and it is not on the PATH")
    with tempfile.TemporaryDirectory() as scratch:
        copy = _Copy(tree, Path(scratch))
        return [Fit(patch.name, *copy.take(patch, _find(patch.name, beside))) for patch in patches]


def of_file(path: Path, tree: Path) -> str:
    """The state of one patch."""
    return of_all([Listed(path.name)], path.parent, tree)[0].state


def _find(name: str, beside: Path) -> Path | None:
    """Beside the easyconfig, on the robot's path, or among the easyconfigs that are installed with EasyBuild."""
    robot = [Path(each) for each in os.environ.get("EASYBUILD_ROBOT_PATHS", "").split(":") if each]
    installed = [Path(entry, up, "easybuild/easyconfigs") for entry in sys.path for up in (".", "../../..")]
    folders = [beside, *(root / below for root in (*robot, *installed) for below in ("p/PyTorch", "PyTorch", "."))]
    return next(filter(os.path.isfile, (folder / name for folder in folders)), None)


class _Copy:
    """The tree as the patches so far have left it."""

    def __init__(self, tree: Path, scratch: Path) -> None:
        self._tree, self._file = tree, scratch / "file"
        self._changed: dict[Path, bytes | None] = {}

    def take(self, patch: Listed, path: Path | None) -> tuple[str, str]:
        if path is None:
            return UNKNOWN, "the file is not in the easyconfig's folder or in EasyBuild's easyconfig folders"
        parts = list(_parts(patch, path.read_bytes().decode("latin-1"), self._tree))
        if not parts or any(part.file.is_absolute() or ".." in part.file.parts for part in parts):
            return UNKNOWN, "it is not a plain unified diff of files in the tree"
        lacking = {part.file: gap for part in parts if (gap := _gap(self._tree, part.file))}
        state, detail = self._try([part for part in parts if part.file not in lacking])
        if not lacking or state == CONFLICTS:
            return state, detail
        rest = f"; the rest: {state}" if any(part.file not in lacking for part in parts) else ""
        return UNKNOWN, f"this tree is incomplete, and does not have {', '.join(sorted(set(lacking.values())))}{rest}"

    def _try(self, parts: list[Part]) -> tuple[str, str]:
        # One that fits exactly in both directions is for lines that the file has twice.
        if all(self._has(part) for part in parts) and any(
            self._patch(part, "--forward", "--fuzz=0")[1] for part in parts
        ):
            return UPSTREAM, ""
        before, failed, fuzzy = dict(self._changed), [], []
        for part in parts:
            content, trouble, has_fuzz = self._patch(part, "--forward")
            if trouble:
                failed.append(f"{part.file} {trouble}")
            if has_fuzz:
                fuzzy.append(str(part.file))
            self._changed[part.file] = content
        if not failed:
            return APPLIES, f"with fuzz in {', '.join(fuzzy)}" if fuzzy else ""
        self._changed = before
        hunks = [part._replace(hunks=[hunk]) for part in parts for hunk in part.hunks]
        # Fuzz proves nothing of a hunk that adds no line.
        known = sum(self._has(each, fuzz=2 if re.search(r"\n\+.*\w", each.hunks[0]) else 0) for each in hunks)
        if known == len(hunks):
            return UPSTREAM, "the lines around the change are different"
        if known:
            failed.append(f"the tree has {known} of its {len(hunks)} hunks already")
        return CONFLICTS, "; ".join(failed)

    def _has(self, part: Part, fuzz: int = 0) -> bool:
        undone = part._replace(creates=part.deletes, deletes=part.creates)
        return not self._patch(undone, "--reverse", "--force", f"--fuzz={fuzz}")[1]

    def _patch(self, part: Part, *options: str) -> tuple[bytes | None, str, bool]:
        """The file's new content, where the part failed, and whether it needed fuzz."""
        path = self._tree / part.file
        content = self._changed.get(part.file, path.read_bytes() if path.is_file() else None)
        if (content is None and not part.creates) or (content and part.creates):
            return content, "exists already" if content else "does not exist", False
        self._file.write_bytes(content or b"")
        command = ["patch", "--batch", "--no-backup-if-mismatch", "--reject-file=-", *options, str(self._file)]
        diff = "".join(["--- old\n+++ new\n", *part.hunks]).encode("latin-1")
        done = subprocess.run(command, input=diff, capture_output=True, env={**os.environ, "LC_ALL": "C"})
        places = re.findall(r"(?m)^Hunk #\d+ FAILED at (\d+)", done.stdout.decode("latin-1"))
        other = "seems to be patched already" if b"previously applied" in done.stdout else "has a damaged diff"
        trouble = f"at line {', '.join(places)}" if places else other if done.returncode else ""
        return None if part.deletes else self._file.read_bytes(), trouble, b" with fuzz " in done.stdout


def _parts(patch: Listed, text: str, tree: Path) -> Iterator[Part]:
    _, *found = _HEADING.split(text)
    names = [old if new == "/dev/null" else new for old, new in zip(found[::3], found[1::3])]
    level = _level(names, tree / patch.folder) if patch.level is None else patch.level
    for name, old, new, body in zip(names, found[::3], found[1::3], found[2::3]):
        hunks = re.split(r"(?m)^(?=@@ )", re.split(r"(?m)^diff ", body)[0])[1:]
        file = Path(patch.folder, *Path(os.fsdecode(name.encode("latin-1"))).parts[level:])
        yield Part(file, hunks, old == "/dev/null" or body.startswith("@@ -0,0 "), new == "/dev/null")


def _level(names: list[str], folder: Path) -> int:
    """By the first folder of a name. Its file may be gone, and a namesake at the top of the tree must not stand in."""
    return 0 if any((folder / name.partition("/")[0]).exists() and name[0] != "/" for name in names) else 1


def _gap(tree: Path, file: Path) -> str:
    """What a partial tree lacks, so that it cannot show the file. Empty if a file that is not there is really gone."""
    steps = [Path(*file.parts[:count]) for count in range(1, len(file.parts) + 1)]
    missing = next((step for step in steps if not (tree / step).exists()), None)
    if missing is None:
        return ""
    if len(missing.parts) == 1:
        return "" if (tree / "setup.py").exists() and missing.name != "third_party" else str(missing)
    if (tree / missing.parent).is_dir() and not any((tree / missing.parent).iterdir()):
        return str(missing.parent)  # a submodule that is not checked out
    return str(missing) if missing.parts[0] == "third_party" and missing != file else ""
