"""Skip patches: for what a rule cannot do, with the conditions under which each applies."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torchgate.config.host import Facts
from torchgate.config.rules import conditions, files
from torchgate.config.rules.conditions import Condition
from torchgate.util.errors import UsageError, prefixed, refuse_unknown

SHIPPED = Path(__file__).parents[2] / "patches"
# Patches are applied before the build, so they can depend only on what the easyconfig and the CPU tell.
CONDITIONS = (
    *("software", "toolchain", "pytorch", "python", "accelerator", "toolkit"),
    *("cpu_arch", "cpu_vendor", "cpu_microarch", "cpu_features"),
)


@dataclass(frozen=True)
class SkipPatch:
    location: str  # a path, or a name for EasyBuild to look for
    when: Condition = Condition()
    checksum: str | None = None
    replaces: tuple[str, ...] = ()  # patches that do the same

    @property
    def name(self) -> str:
        return Path(self.location).name


@dataclass(frozen=True)
class Listed:
    """An entry of an easyconfig's patches."""

    name: str
    level: int | None = None
    folder: str = ""  # of the tree, in which it is applied


def listed(name: str, entry: object) -> Listed:
    """From any of EasyBuild's forms."""
    if isinstance(entry, Mapping):
        return Listed(name, entry.get("level"), entry.get("sourcepath") or "")
    option = entry[-1] if isinstance(entry, (list, tuple)) and len(entry) > 1 else ""
    return Listed(name, level=option) if isinstance(option, int) else Listed(name, folder=str(option))


def header(path: Path) -> str:
    """What a patch says before its diff."""
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            text = file.read(1 << 20)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    diff = re.search(r"^(diff |--- \S|Index: )", text, re.MULTILINE)
    if diff is None:
        raise UsageError(f"{path} contains no diff")
    return text[: diff.start()]


def read(path: Path) -> SkipPatch:
    fields = {name.lower(): text for name, text in re.findall(r"^ *(\w+) *: *(.*?) *$", header(path), re.MULTILINE)}
    with prefixed(f"{path}, line When"):
        when = files.parse_toml(f"when = {{ {fields.get('when', '')} }}", "it")["when"]
        condition = conditions.parse(when, CONDITIONS)
    checksum = hashlib.sha256(path.read_bytes()).hexdigest()
    return SkipPatch(str(path), condition, checksum, tuple(fields.get("replaces", "").replace(",", " ").split()))


def shipped() -> list[SkipPatch]:
    return [read(path) for path in sorted(SHIPPED.glob("*.patch"))]


def parse(entry: object, origin: str) -> SkipPatch:
    """One entry of an easyconfig's skip_patches."""
    table: Mapping[str, Any] = entry if isinstance(entry, Mapping) else {"name": entry}
    with prefixed(origin):
        refuse_unknown("key", table, ("name", "checksum", "when"))
        name, checksum = table.get("name"), table.get("checksum")
        if not isinstance(name, str) or not name.strip():
            raise UsageError("expected a file name, or a dict with name, checksum and when")
        if checksum is not None and not re.fullmatch("[0-9a-f]{64}", checksum := str(checksum).strip().lower()):
            raise UsageError(f"the checksum of {name} is not a SHA256")
        return SkipPatch(name.strip(), conditions.parse(table.get("when", {}), CONDITIONS), checksum)


def select(patches: Iterable[SkipPatch], facts: Facts, applied: Collection[str]) -> list[SkipPatch]:
    """Those that hold, and that the easyconfig does not apply anyway."""
    chosen: dict[str, SkipPatch] = {}
    for patch in patches:
        if patch.when.holds(facts) and not any(name in applied for name in (patch.name, *patch.replaces)):
            chosen.setdefault(patch.name, patch)
    return list(chosen.values())
