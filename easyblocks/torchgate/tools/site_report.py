"""Shows where each setting comes from, and what a cache holds."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from torchgate.config import settings
from torchgate.config.host import Facts
from torchgate.config.rules.files import VARIABLES, Configuration
from torchgate.config.rules.model import Layer, Override
from torchgate.store import cache
from torchgate.tools import eb_setup
from torchgate.util import disk
from torchgate.util.errors import UsageError

DAY = 86400


def values(configuration: Configuration, facts: Facts) -> Iterator[str]:
    """Each setting, with the places that set it, the strongest first."""
    held = configuration.overrides_for(facts)[::-1]
    for name, setting in settings.SETTINGS.items():
        if not (givers := [each for each in held if name in each.values]):
            yield f"{name} = {setting.default_text or _text(setting.default)} (default)"
            continue
        beaten = "".join(
            f"; this overrides {_text(each.values[name])} from {_origin(each, name)}" for each in givers[1:]
        )
        yield f"{name} = {_text(givers[0].values[name])} ({_origin(givers[0], name)}{beaten})"


def undecided(configuration: Configuration, facts: Facts) -> Iterator[str]:
    for each in configuration.overrides:
        if (unknowns := each.when.unknowns(facts)) != []:
            why = f"depends on {', '.join(unknowns)}" if unknowns else "its condition is false here"
            given = ", ".join(f"{name} = {_text(value)}" for name, value in each.values.items())
            yield f"{given} ({each.origin}: {why})"


def rules(configuration: Configuration, facts: Facts) -> Iterator[str]:
    for rule in (rule for rule in configuration.rules if rule.layer is not Layer.CATALOGUE):
        unknowns = rule.when.unknowns(facts)
        state = "does not apply" if unknowns is None else f"depends on {', '.join(unknowns)}" if unknowns else "applies"
        yield f"{rule.action} {' '.join([*rule.suites, *rule.tests])} ({rule.origin}: {state})"


def _origin(override: Override, name: str) -> str:
    return settings.PREFIX + name.upper() if override.origin == VARIABLES else override.origin


def _text(value: object) -> str:
    text = " ".join(value) if isinstance(value, tuple) else "" if value is None else str(value)
    return text or "none"


def caches(configuration: Configuration, eb_args: Sequence[str] = ()) -> list[Path]:
    """Those that are set under any condition, and the default one if it is there."""
    folders = [Path(each.values["cache"]) for each in configuration.overrides if each.values.get("cache")]
    with contextlib.suppress(UsageError):
        folders += filter(Path.exists, [eb_setup.software_folder(eb_args) / cache.DEFAULT])
    return list(dict.fromkeys(folders))


def entry(folder: Path) -> str:
    size = disk.size(folder)
    parts = [path.name for path in sorted(folder.iterdir()) if path.is_dir()]
    days = (time.time() - cache.last_use(folder)) / DAY
    return f"{folder.name}: {size / 1e6:,.1f} MB, last used {days:.0f} days ago: {', '.join(parts) or 'empty'}"
