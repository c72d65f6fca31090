"""Which variables of the environment may be stored or printed. Pure."""

from __future__ import annotations

import re
from collections.abc import Mapping

SEARCH_PATHS = ("PATH", "PYTHONPATH", "EBPYTHONPREFIXES", "LD_LIBRARY_PATH")
SHORTEST_SECRET = 6  # a value such as "1" is everywhere
_SECRET_NAME = re.compile(r"KEY|TOKEN(?!IZER)|SECRET|PASS(W|PHRASE|_|$)|CREDENTIAL|AUTH(?!OR_)|LICEN[CS]E|COOKIE|_PAT$")
# A URL with a user or a query, an option for a secret, or a long random word outside a path.
_SECRET_VALUE = re.compile(r"://\S*[@?]|(?i:token|secret|passw\w*|[-_]key)[= ]|^(?!/).*[A-Za-z0-9]{24}", re.DOTALL)


def without_secrets(variables: Mapping[str, str], environ: Mapping[str, str]) -> dict[str, str]:
    """Less those that look like a secret by their name or value, or that hold one from the environment."""
    secrets = [text for name, text in environ.items() if _is_named_so(name) and len(text) >= SHORTEST_SECRET]
    return {
        name: text
        for name, text in variables.items()
        if name in SEARCH_PATHS
        or not (_is_named_so(name) or _SECRET_VALUE.search(text) or any(secret in text for secret in secrets))
    }


def _is_named_so(name: str) -> bool:
    return bool(_SECRET_NAME.search(name.upper()))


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
