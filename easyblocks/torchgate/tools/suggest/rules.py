"""Rules for a run's failures, on conditions that are as narrow as the machine that showed them."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterator

from torchgate.config.rules import files
from torchgate.config.rules.conditions import release
from torchgate.formats.reports.wording import printable, why_broken
from torchgate.model import causes
from torchgate.model.results import EXIT, Outcome, Results, Status

FIXTURE = re.compile(r"\.(setUp|tearDown)(Class|Module)$")  # which unittest names in place of its tests


def render(results: Results) -> Iterator[str]:
    yield f"# A skip hides a failure for good. Keep only those that you understand.\nformat = {files.FORMAT}\n"
    when = conditions(results)
    if not when:
        yield "# These results do not say which machine they come from, so add a when to each rule.\n"
    for suite in results.suites.values():
        if suite.status is Status.BROKEN and not results.interrupted:
            yield _rule(suite.name, [], when, why_broken(suite))
    for (name, reason), tests in skippable(results).items():
        yield _rule(name, tests, when, reason)
    yield from (f"\n# No rule for {printable(line)}\n" for line in unskippable(results))


def conditions(results: Results) -> dict[str, object]:
    facts = results.facts
    when = {key: facts.get(key) for key in ("accelerator", "cpu_arch", "gpu_arch")}
    if facts.get("accelerator") in ("cuda", "rocm") and facts.get("gpus") == 0:
        when["gpus"] = "0"
    version = {"pytorch": f"=={release(facts['pytorch'])}"} if facts.get("pytorch") else {}
    return {**version, **{key: value for key, value in when.items() if value}}


def skippable(results: Results) -> dict[tuple[str, str], list[str]]:
    """The failed tests of each suite and cause. One that failed under several variants is there once."""
    groups: dict[tuple[str, str], list[str]] = defaultdict(list)
    seen = set()
    for cause in causes.group(results):
        for suite, test in cause.tests:
            if test != EXIT and suite.tests[test].outcome is not Outcome.NOT_RUN and (suite.name, test) not in seen:
                seen.add((suite.name, test))
                groups[suite.name, cause.line].append(test)
    return groups


def unskippable(results: Results) -> Iterator[str]:
    for suite in results.suites.values():
        if EXIT in suite.failures():
            yield f"{suite.label} {EXIT}: no test is at fault"
        if count := suite.tally()[Outcome.NOT_RUN]:
            yield f"{count} of {suite.label}: they did not run"
        if suite.unnamed_failures:
            yield f"{suite.unnamed_failures} of {suite.label}: the input does not name them"


def quote(value: object) -> str:
    """For printable text, JSON's notation is TOML's and Python's too."""
    return json.dumps(printable(value) if isinstance(value, str) else value, ensure_ascii=False)


def _rule(suite: str, tests: list[str], when: dict[str, object], reason: str) -> str:
    # In a pattern, ? is the narrowest way to write a * or a character that a file cannot hold.
    patterns = ["".join(c if c.isprintable() and c != "*" else "?" for c in test) for test in tests]
    patterns = [FIXTURE.sub(".*", pattern) for pattern in patterns]
    listed = "".join(f"    {quote(pattern)},\n" for pattern in patterns)
    pairs = ", ".join(f"{key} = {quote(value)}" for key, value in when.items())
    lines = [f"suite = {quote(suite)}", listed and f"tests = [\n{listed}]", pairs and f"when = {{ {pairs} }}"]
    return "\n".join(["\n[[rule]]", *filter(None, lines), 'action = "skip"', f"reason = {quote(reason)}\n"])
