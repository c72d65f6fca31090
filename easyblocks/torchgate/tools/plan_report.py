"""Shows a plan: what would run, what would not, and which rule of which layer decides."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace
from typing import Any

from torchgate.config.host import Facts
from torchgate.config.recipe import Recipe
from torchgate.config.rules import patches
from torchgate.config.rules.files import Configuration
from torchgate.config.rules.model import Rule
from torchgate.config.rules.policy import Policy
from torchgate.formats.reports.wording import clock, printable
from torchgate.kinds.topics import Topic
from torchgate.model.verdict import plural
from torchgate.pipeline import budget
from torchgate.pipeline.plan import Plan
from torchgate.runner.estimate import expected_seconds
from torchgate.runner.model import Suite
from torchgate.store.timings import NOT_TIMED

FORMAT = 1
WITHOUT_TREE = "every suite that the tree and the profile select, less those below; with --source they are named"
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
        "seconds": round(expected_seconds(plan.suites, plan.machine)) if plan else None,
        "sample": _sample(plan) if plan and plan.settings.budget else None,
        "notes": plan.remarks() if plan else [],
        "has_all_suites": bool(plan),
    }


def _sample(plan: Plan) -> list[View]:
    chosen = budget.share(plan, plan.suites, budget.suspects(plan, None))
    return [_share(suite, plan) for suite in reversed(chosen)]


def _share(suite: Suite, plan: Plan) -> View:
    timing = plan.timings.get(suite.name, NOT_TIMED)
    tests = timing.tests
    if tests and suite.seconds < timing.seconds:
        tests = min(tests, max(1, int((suite.seconds - timing.listing) / timing.pace)))
    return {
        "name": suite.name,
        "topic": plan.topics.get(suite.name, Topic()).name,
        "seconds": round(suite.seconds),
        "tests": tests,
        "of": timing.tests,
    }


def _share_line(suite: View) -> str:
    tests = f"up to {suite['tests']} of {suite['of']} tests" if suite["of"] else "as far as the time allows"
    return f"{suite['name']}{suite['topic'] and ', for '}{suite['topic']}: {suite['seconds']} s, {tests}"


def _suites(plan: Plan) -> list[View]:
    reasons = {**{suite.name: "" for suite in plan.suites}, **plan.excluded}
    return [_suite(name, reason) for name, reason in sorted(reasons.items())]


def _named_suites(rules: list[Rule]) -> list[View]:
    """Without a tree, the only suites known are those that a rule names."""
    names = sorted({name for rule in rules for name in rule.suites})
    policy = Policy(rules, names)
    return [_suite(name, str(policy.for_suite(name).skip or "")) for name in names]


def _suite(name: str, reason: str) -> View:
    return {"name": name, "variant": None, "status": "excluded" if reason else "selected", "reason": reason}


def _rule(rule: Rule, facts: Facts) -> View:
    return {
        "action": rule.action,
        "value": rule.shown,
        "suites": rule.suites,
        "tests": rule.tests,
        "labels": rule.labels,
        "reason": rule.reason,
        "origin": rule.label,
        "depends_on": rule.when.unknowns(facts),
    }


def as_text(plan: View) -> Iterator[str]:
    facts = {key: value for key, value in plan["facts"].items() if key not in ("packages", "cpu_features")}
    selected = [suite["name"] for suite in plan["suites"] if not suite["reason"]]
    sections = {
        "Facts": _pairs(facts),
        "Settings": _pairs(plan["settings"]),
        "Suites that run": selected if plan["has_all_suites"] else [WITHOUT_TREE],
        "Suites that do not": [f"{suite['name']}: {suite['reason']}" for suite in plan["suites"] if suite["reason"]],
        "Rules that apply": [_rule_line(rule) for rule in plan["rules"] if not rule["depends_on"]],
        "Rules that depend on facts not known here (see --assume)": [
            f"[{', '.join(rule['depends_on'])}] {_rule_line(rule)}" for rule in plan["rules"] if rule["depends_on"]
        ],
        "Skip patches": plan["patches"],
        "The budget covers": list(map(_share_line, plan["sample"] or ())),
        "Expected time of all the suites that run": _expected_time(plan),
        "Notes": plan["notes"],
    }
    for title, lines in sections.items():
        if lines:
            yield from (f"{title}:\n", *(f"  {printable(line)}\n" for line in lines), "\n")


def _expected_time(plan: View) -> list[str]:
    if plan["seconds"] is None:
        return []
    gpus = f" and {plural(plan['facts']['gpus'], 'GPU')}" if plan["facts"]["gpus"] else ""
    return [f"{clock(plan['seconds'])} on {plural(plan['settings']['jobs'], 'core')}{gpus}"]


def _pairs(values: View) -> list[str]:
    shown = {key: " ".join(value) if isinstance(value, (list, tuple)) else value for key, value in values.items()}
    return [f"{key} = {value}" for key, value in shown.items() if value not in (None, "")]


def _rule_line(rule: View) -> str:
    action = rule["action"] if rule["value"] is None else f"{rule['action']}={rule['value']}"
    names = [*rule["suites"], *rule["tests"], *(f"labelled {label}" for label in rule["labels"])]
    return f"{action} {' '.join(names)}: {rule['reason']} ({rule['origin']})"
