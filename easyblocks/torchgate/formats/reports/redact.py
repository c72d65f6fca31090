"""Takes given values out of results, before any report shortens or quotes them."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from torchgate.model.results import Result, Results, SuiteResult

SHORTEST = 3  # a value such as "1" is everywhere, and says nothing
FRAGMENT = 5
MARK = "[hidden]"


def without(results: Results, values: Iterable[str]) -> Results:
    lines = {line.strip() for value in values for line in value.splitlines()}
    forms = {form for line in lines for form in (line, repr(line)[1:-1]) if len(line) >= SHORTEST}
    if not forms:
        return results
    pattern = re.compile("|".join(map(re.escape, sorted(forms, key=len, reverse=True))))
    long_forms = [form for form in forms if len(form) > FRAGMENT]

    @functools.lru_cache(maxsize=1024)
    def hide(text: str) -> str:
        return "\n".join(_hide_ends(line, long_forms) for line in pattern.sub(MARK, text).split("\n"))

    def fact(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: fact(each) for key, each in value.items()}
        return hide(value) if isinstance(value, str) else list(map(fact, value)) if isinstance(value, list) else value

    def test(number: int, name: str, result: Result) -> tuple[str, Result]:
        if not result.has_failed:  # no summary names it, but one may give the reason for a skip
            return name, result._replace(message=hide(result.message)) if result.message else result
        # Numbered, since two names may differ only in what is hidden.
        return f"{hide(name)}#{number}" if pattern.search(name) else name, result._replace(message=hide(result.message))

    def suite(old: SuiteResult) -> SuiteResult:
        tests = dict(test(number, *item) for number, item in enumerate(old.tests.items()))
        variant, log = old.variant and hide(old.variant), old.log and hide(old.log)
        env = {name: hide(value) for name, value in old.env.items()}
        return replace(old, env=env, variant=variant, log=log, reason=hide(old.reason), tests=tests)

    return replace(
        results,
        interrupted=hide(results.interrupted),
        facts=fact(results.facts),
        baseline=fact(results.baseline),
        missing=fact(results.missing),
        filter=hide(results.filter),
        tests=fact(results.tests),
        gpu_error=hide(results.gpu_error),
        folder=hide(results.folder),
        notes=list(map(hide, results.notes)),
        inexact=list(map(hide, results.inexact)),
        suites={key: suite(each) for key, each in results.suites.items()},
    )


def _hide_ends(line: str, forms: Iterable[str]) -> str:
    """Where a long message was cut, a part of a value may be left at the end of a line or at its start."""
    for form in forms:
        if (at := line.find(form[:FRAGMENT], max(0, len(line) - len(form)))) >= 0 and form.startswith(line[at:]):
            line = line[:at] + MARK
        if (at := line.rfind(form[-FRAGMENT:], 0, len(form))) >= 0 and form.endswith(line[: at + FRAGMENT]):
            line = MARK + line[at + FRAGMENT :]
    return line
