"""A rule, and how one is made from a table of a rule file or of an easyconfig."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from torchgate.config import settings
from torchgate.config.rules import conditions
from torchgate.config.rules.conditions import Condition, strings
from torchgate.config.rules.names import Exact
from torchgate.util import secrets
from torchgate.util.errors import UsageError, prefixed, refuse_unknown

FLAKY_RETRIES = 5
KEYS = ("suite", "tests", "exact", "labels", "when", "action", "reason", "source")
# Each action, and the key that holds its value.
ACTIONS = {
    "skip": None,
    "run": None,
    "xfail": None,
    "serial": None,
    "flaky": "retries",
    "timeout": "timeout",
    "env": "env",
    "max_failed": "max_failed",
    "gpus": "gpus",
}
FOR_SUITES = ("env", "max_failed", "gpus")


class Layer(IntEnum):
    """Weakest first."""

    CATALOGUE = 0
    EASYCONFIG = 1
    SITE = 2
    COMMAND_LINE = 3


@dataclass(frozen=True, eq=False)
class Rule:
    layer: Layer
    origin: str  # such as "site.toml, rule 3"
    suites: tuple[str, ...]
    action: str
    reason: str
    tests: tuple[str, ...] = ()  # none: the whole suite
    when: Condition = Condition()
    value: Any = None
    sources: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()  # CTest's

    @property
    def label(self) -> str:
        return f"{self.layer.name.lower().replace('_', ' ')}: {self.origin}"

    @property
    def shown(self) -> Any:
        """Its value, without secrets."""
        return secrets.find({}, [self.value]).masked(self.value) if self.action == "env" else self.value

    @property
    def effect(self) -> str:
        """What it does, wherever it is written."""
        value = ", ".join(map("=".join, self.shown.items())) if self.action == "env" else self.value
        action = self.action if value is None else f"{self.action} {value} for"
        return " ".join([action, *self.suites, *self.tests, *self.labels])

    def __str__(self) -> str:
        return f"{self.reason} ({self.label})"

    def stored(self) -> dict[str, Any]:
        """As plain data."""
        exact = {"exact": True} if any(isinstance(name, Exact) for name in self.suites) else {}
        return {**vars(self), "when": dict(self.when.written), **exact}

    @staticmethod
    def restore(table: Mapping[str, Any]) -> Rule:
        lists: dict[str, Any] = {key: tuple(table[key]) for key in ("suites", "tests", "sources", "labels")}
        if table.get("exact"):
            lists.update(suites=tuple(map(Exact, table["suites"])), tests=tuple(map(Exact, table["tests"])))
        plain = {key: table[key] for key in ("origin", "action", "reason", "value")}
        return Rule(Layer(table["layer"]), when=conditions.parse(table["when"]), **lists, **plain)


@dataclass(frozen=True)
class Override:
    """Settings that hold under a condition."""

    layer: Layer
    origin: str
    values: Mapping[str, Any]
    when: Condition = Condition()

    def stored(self) -> dict[str, Any]:
        return {**vars(self), "when": dict(self.when.written)}

    @staticmethod
    def restore(table: Mapping[str, Any]) -> Override:
        values = {key: tuple(value) if isinstance(value, list) else value for key, value in table["values"].items()}
        return Override(Layer(table["layer"]), table["origin"], values, conditions.parse(table["when"]))


def parse_override(table: object, layer: Layer, origin: str) -> Override:
    with prefixed(origin):
        fields = _table(table, [*settings.SETTINGS, "when", "reason"])
        values = {key: settings.convert(key, fields[key], key) for key in fields if key in settings.SETTINGS}
        return Override(layer, origin, values, conditions.parse(fields.get("when", {})))


def parse_rule(table: object, layer: Layer, origin: str) -> Rule:
    with prefixed(origin):
        return _rule(_table(table, [*KEYS, *filter(None, ACTIONS.values())]), layer, origin)


def _table(table: object, keys: list[str]) -> Mapping[str, Any]:
    if not isinstance(table, Mapping):
        raise UsageError(f"expected a table of keys and values, not {table!r:.60}")
    refuse_unknown("key", table, keys)
    return table


def _rule(table: Mapping[str, Any], layer: Layer, origin: str) -> Rule:
    action = settings.word(_texts(table, "action")[0], "action", ACTIONS)
    for other, key in ACTIONS.items():
        if key in table and other != action:
            raise UsageError(f'{key} can only be used with action = "{other}", not "{action}"')
    if action in FOR_SUITES and "tests" in table:
        raise UsageError(f'action = "{action}" applies to whole suites, so it cannot have tests')
    if "labels" in table and "tests" in table:
        raise UsageError("a rule selects by tests or by labels, not by both")
    if "labels" in table and "exact" in table:
        raise UsageError("exact is for the names of suites and tests, so a rule with labels cannot have it")
    table = {"suite": "*", **table} if "labels" in table else table
    return Rule(
        layer=layer,
        origin=origin,
        suites=_names(table, "suite"),
        action=action,
        reason=" ".join(_texts(table, "reason")),
        tests=_names(table, "tests"),
        when=conditions.parse(table.get("when", {})),
        value=_value(action, table),
        sources=_texts(table, "source"),
        labels=_texts(table, "labels"),
    )


def _names(table: Mapping[str, Any], key: str) -> tuple[str, ...]:
    names = _texts(table, key)
    with prefixed("exact"):
        is_exact = settings.switch(table.get("exact", False))
    if is_exact and names:
        return tuple(map(Exact, [table[key]] if isinstance(table[key], str) else table[key]))
    if key == "suite":
        return tuple(name.removesuffix(".py") for name in names)
    return tuple(name.replace("::", ".") for name in names)  # pytest prints Class::test


def _texts(table: Mapping[str, Any], key: str) -> tuple[str, ...]:
    if key not in table:
        if key in ("suite", "action", "reason"):
            raise UsageError(f"{key} is missing")
        return ()
    if key == "action" and not isinstance(table[key], str):
        raise UsageError("a rule has one action; write a rule for each")
    with prefixed(key):
        return tuple(strings(table[key]))


def _value(action: str, table: Mapping[str, Any]) -> Any:
    key = ACTIONS[action]
    if key is None:
        return None
    if key not in table and action != "flaky":
        raise UsageError(f'action = "{action}" needs a value for {key}')
    value = table.get(key, FLAKY_RETRIES)
    if action == "env":
        return _variables(value)
    with prefixed(key):
        return settings.duration(value) if action == "timeout" else settings.count(value, 1 if action == "gpus" else 0)


def _variables(value: object) -> dict[str, str]:
    if not isinstance(value, Mapping) or not all(
        re.fullmatch(r"\w+", str(name)) and type(text) in (str, int) and "\0" not in str(text)
        for name, text in value.items()
    ):
        raise UsageError('env must be a table of variables, such as { NAME = "1" }')
    return {name: str(text) for name, text in value.items()}
