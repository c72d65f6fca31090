"""Rules for a run's failures, on conditions that are as narrow as the machine that showed them."""

from __future__ import annotations

import json
import re
import textwrap
from collections.abc import Iterator

from torchgate.config.rules import files
from torchgate.config.rules.conditions import release
from torchgate.formats.reports.wording import printable
from torchgate.model.results import EXIT, Outcome, Results
from torchgate.tools.suggest import remedies

HEAD = f"# A skip hides a failure for good. Keep only those that you understand.\nformat = {files.FORMAT}\n"
FIXTURE = re.compile(r"\.(setUp|tearDown)(Class|Module)$")  # which unittest names in place of its tests


def render(results: Results) -> Iterator[str]:
    yield HEAD
    when = conditions(results)
    if not when:
        yield "# These results do not say which machine they come from, so add a when to each rule.\n"
    if results.interrupted:
        yield "# This run has not come to its end, so a retry may yet pass some of these tests.\n"
    for (name, remedy), tests in remedies.of_tests(results).items():
        yield rule(name, [] if remedy.whole_suite else tests, when, remedy)
    for name, remedy in remedies.of_broken(results).items():
        yield rule(name, [], when, remedy)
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
        if EXIT in suite.failures():
            yield f"{suite.label} {EXIT}: no test is at fault"
        if count := suite.tally()[Outcome.NOT_RUN]:
            yield f"{count} of {suite.label}: they did not run"
        if suite.unnamed_failures:
            yield f"{suite.unnamed_failures} of {suite.label}: the input does not name them"


def quote(value: object) -> str:
    """For printable text, JSON's notation is TOML's and Python's too."""
    if isinstance(value, dict):
        return f"{{ {', '.join(f'{quote(key)} = {quote(each)}' for key, each in value.items())} }}"
    return json.dumps(printable(value) if isinstance(value, str) else value, ensure_ascii=False)


def rule(suite: str, tests: list[str], when: dict[str, object], remedy: remedies.Remedy) -> str:
    """One that there is an objection to is a comment."""
    # In a pattern, ? is the narrowest way to write a * or a character that a file cannot hold.
    patterns = ["".join(c if c.isprintable() and c != "*" else "?" for c in test) for test in tests]
    patterns = [FIXTURE.sub(".*", pattern) for pattern in patterns]
    listed = "".join(f"    {quote(pattern)},\n" for pattern in patterns)
    pairs = ", ".join(f"{key} = {quote(value)}" for key, value in when.items())
    lines = [f"suite = {quote(suite)}", listed and f"tests = [\n{listed}]", pairs and f"when = {{ {pairs} }}"]
    lines += [f"action = {quote(remedy.action)}", f'timeout = "{remedy.timeout}s"' if remedy.timeout else ""]
    text = "\n".join(["[[rule]]", *filter(None, lines), f"reason = {quote(remedy.reason)}\n"])
    if remedy.objection:
        return f"\n# {printable(remedy.objection)}.\n# To go on regardless:\n{textwrap.indent(text, '# ')}"
    return f"\n{text}"
