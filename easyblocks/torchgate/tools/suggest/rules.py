"""Rules for a run's failures, on conditions that are as narrow as the machine that showed them."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator

from torchgate.config.rules import files
from torchgate.config.rules.conditions import release
from torchgate.formats.reports.wording import printable
from torchgate.model.results import Outcome, Results
from torchgate.model.verdict import plural
from torchgate.tools.suggest import remedies

HEAD = f"# A skip hides a failure in all later runs. Keep only rules that you understand.\nformat = {files.FORMAT}\n"
# unittest names a fixture that failed, in place of the tests that it kept from running.
_CLASS_FIXTURE, _MODULE_FIXTURE = re.compile(r"\.setUpClass$"), re.compile(r"(.*\.)?setUpModule")
_NOT_ITSELF = re.compile(r"[*?]|::|^\s|\s$|\.py$")  # what a rule reads otherwise, unless it is exact


def render(results: Results) -> Iterator[str]:
    yield HEAD
    when = conditions(results)
    if not when:
        yield "# These results do not say which machine they come from. Add a `when` condition to each rule.\n"
    if results.interrupted:
        yield "# This run did not finish. Some of these tests may pass when they are retried.\n"
    for (name, remedy), tests in remedies.of_tests(results).items():
        yield from rules_for(name, tests, when, remedy)
    for name, remedy in remedies.of_broken(results).items():
        yield from rules_for(name, [], when, remedy)
    yield from (f"\n# No rule for {printable(line)}\n" for line in unskippable(results))


def conditions(results: Results) -> dict[str, object]:
    facts = results.origin.facts
    when = {key: facts.get(key) for key in ("accelerator", "cpu_arch", "gpu_arch")}
    if facts.get("accelerator") in ("cuda", "rocm") and facts.get("gpus") == 0:
        when["gpus"] = "0"
    version = {"pytorch": f"=={release(facts['pytorch'])}"} if facts.get("pytorch") else {}
    return {**version, **{key: value for key, value in when.items() if value}}


def unskippable(results: Results) -> Iterator[str]:
    for suite in results.suites.values():
        for test in suite.failures():
            if why := remedies.why_no_rule(suite.name, test):
                yield f"{suite.label} {test}: {why}"
        if count := suite.tally()[Outcome.NOT_RUN]:
            yield f"{plural(count, 'test')} of {suite.label}: not run"
        if suite.unnamed_failures:
            yield f"{plural(suite.unnamed_failures, 'test')} of {suite.label}: not named in these results"


def quote(value: object) -> str:
    """In a notation that both TOML and Python read."""
    if isinstance(value, dict):
        return f"{{ {', '.join(f'{quote(key)} = {quote(each)}' for key, each in value.items())} }}"
    return "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in json.dumps(value, ensure_ascii=False))


def rules_for(suite: str, tests: list[str], when: dict[str, object], remedy: remedies.Remedy) -> Iterator[str]:
    """One rule. Fixtures get a rule of their own, since only they need a wildcard."""
    tests = [] if remedy.whole_suite else tests
    patterns = {test: pattern for test in tests if (pattern := _blocked_by(test))}
    names = [test for test in tests if test not in patterns]
    if patterns:
        yield _rule(suite, list(patterns.values()), when, remedy, is_exact=False)
    if names or not patterns:
        yield _rule(suite, names, when, remedy, is_exact=any(map(_NOT_ITSELF.search, [suite, *names])))


def _blocked_by(test: str) -> str:
    """The pattern for the tests of a fixture. Empty if this is an ordinary test."""
    if _MODULE_FIXTURE.fullmatch(test):
        return "*"
    return _CLASS_FIXTURE.sub(".*", test) if _CLASS_FIXTURE.search(test) else ""


def _rule(suite: str, tests: list[str], when: dict[str, object], remedy: remedies.Remedy, is_exact: bool) -> str:
    """A rule that should not be used is written as a comment."""
    lines = ["[[rule]]", f"suite = {quote(suite)}"]
    if tests:
        lines += ["tests = [", *(f"    {quote(test)}," for test in tests), "]"]
    if is_exact:
        lines.append("exact = true")
    if when:
        lines.append(f"when = {{ {', '.join(f'{key} = {quote(value)}' for key, value in when.items())} }}")
    lines.append(f"action = {quote(remedy.action)}")
    if remedy.timeout:
        lines.append(f'timeout = "{remedy.timeout}s"')
    lines.append(f"reason = {quote(printable(remedy.reason))}")
    if remedy.objection:
        lines = [f"{printable(remedy.objection)}.", "To use this rule anyway, remove the # before its lines:", *lines]
        lines = [f"# {line}" for line in lines]
    return "\n".join(["", *lines, ""])
