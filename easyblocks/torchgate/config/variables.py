"""The variables that a command adds to an environment. Pure."""

from __future__ import annotations

from collections.abc import Mapping

from torchgate.util.secrets import Secrets

SEARCH_PATHS = ("PATH", "PYTHONPATH", "EBPYTHONPREFIXES", "LD_LIBRARY_PATH")


def without_secrets(variables: Mapping[str, str], secrets: Secrets) -> dict[str, str]:
    """A search path is always kept, since nothing would run without it."""
    plain = secrets.without(variables)
    return {name: text for name, text in variables.items() if name in plain or name in SEARCH_PATHS}


def added(before: Mapping[str, str], after: Mapping[str, str]) -> dict[str, str]:
    """The variables that are new or changed. Of a search path, only its new entries."""
    changed = {name: text for name, text in after.items() if before.get(name) != text}
    for name in changed.keys() & before.keys() & set(SEARCH_PATHS):
        changed[name] = ":".join(each for each in after[name].split(":") if each not in before[name].split(":"))
    return changed


def add(environ: Mapping[str, str], variables: Mapping[str, str]) -> dict[str, str]:
    """The reverse of added()."""
    paths = {name: ":".join(filter(None, [variables.get(name), environ.get(name)])) for name in SEARCH_PATHS}
    others = {name: text for name, text in variables.items() if name not in SEARCH_PATHS}
    return {**environ, **others, **{name: text for name, text in paths.items() if text}}
