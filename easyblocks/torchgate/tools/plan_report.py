"""Shows a plan: what would run, what would not, and which rule of which layer decides."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace
from typing import Any

from torchgate.config.host import Facts
from torchgate.config.recipe import Recipe
from torchgate.config.rules import patches
from torchgate.config.rules.excludes import DisabledTests
from torchgate.config.rules.files import Configuration
from torchgate.config.rules.model import Rule
from torchgate.config.rules.policy import Policy
from torchgate.formats.reports.wording import printable
from torchgate.pipeline.plan import Plan

FORMAT = 1
View = dict[str, Any]


def view(configuration: Configuration, plan: Plan | None, recipe: Recipe | None, assumed: Mapping[str, Any]) -> View:
    built = replace(recipe.facts if recipe else Facts(), **assumed)
    facts = plan.facts if plan else built
    rules = sorted(configuration.rules, key=lambda rule: rule.layer)
    if plan:
        asked = {suite.name for suite in plan.suites} | plan.excluded.keys()
        relevant = {rule for name in asked for rule in plan.policy.for_suite(name).rules}
        by_label = {rule.origin for rule in relevant if rule.labels}
        rules = [rule for rule in rules if rule in relevant or rule.origin in by_label]
    by_name = [rule for rule in configuration.rules_for(facts) if not rule.labels]
    return {
        "format": FORMAT,
        "facts": asdict(facts),
        "settings": asdict(plan.settings if plan else configuration.settings_for(facts)),
        "suites": _suites(plan) if plan else _named_suites(by_name),
        "rules": [_rule(rule, facts) for rule in rules if rule.when.unknowns(facts) is not None],
        "patches": [each.name for each in patches.select(recipe.skip_patches, built, recipe.patches)] if recipe else [],
        "notes": plan.remarks() if plan else [],
    }


def _suites(plan: Plan) -> list[View]:
    reasons = {**{suite.name: "" for suite in plan.suites}, **plan.excluded}
    return [_suite(name, reason) for name, reason in sorted(reasons.items())]


def _named_suites(rules: list[Rule]) -> list[View]:
    """Without a tree, the only suites known are those that a rule names."""
    names = sorted({name for rule in rules for name in rule.suites})
    policy = Policy(rules, names, DisabledTests())
    return [_suite(name, str(policy.for_suite(name).skip or "")) for name in names]


def _suite(name: str, reason: str) -> View:
    return {"name": name, "variant": None, "status": "excluded" if reason else "selected", "reason": reason}


def _rule(rule: Rule, facts: Facts) -> View:
    return {
        "action": rule.action,
        "value": rule.value,
        "suites": rule.suites,
        "tests": rule.tests,
        "labels": rule.labels,
        "reason": rule.reason,
        "origin": rule.label,
        "depends_on": rule.when.unknowns(facts),
    }


def as_text(plan: View) -> Iterator[str]:
    facts = {key: value for key, value in plan["facts"].items() if key not in ("packages", "cpu_features")}
    sections = {
        "Facts": _pairs(facts),
        "Settings": _pairs(plan["settings"]),
        "Suites that run": [suite["name"] for suite in plan["suites"] if not suite["reason"]],
        "Suites that do not": [f"{suite['name']}: {suite['reason']}" for suite in plan["suites"] if suite["reason"]],
        "Rules that apply": [_rule_line(rule) for rule in plan["rules"] if not rule["depends_on"]],
        "Rules that depend on facts not known here (see --assume)": [
            f"[{', '.join(rule['depends_on'])}] {_rule_line(rule)}" for rule in plan["rules"] if rule["depends_on"]
        ],
        "Skip patches": plan["patches"],
        "Notes": plan["notes"],
    }
    for title, lines in sections.items():
        if lines:
            yield from (f"{title}:\n", *(f"  {printable(line)}\n" for line in lines), "\n")


def _pairs(values: View) -> list[str]:
    shown = {key: " ".join(value) if isinstance(value, (list, tuple)) else value for key, value in values.items()}
    return [f"{key} = {value}" for key, value in shown.items() if value not in (None, "")]


def _rule_line(rule: View) -> str:
    action = rule["action"] if rule["value"] is None else f"{rule['action']}={rule['value']}"
    names = [*rule["suites"], *rule["tests"], *(f"labelled {label}" for label in rule["labels"])]
    return f"{action} {' '.join(names)}: {rule['reason']} ({rule['origin']})"
