"""Puts the summary into EasyBuild's test report and its comment on a pull request.

EasyBuild has no supported way to add to those, so two of its private functions are wrapped. If they have changed,
that costs the summary and gives a warning, and nothing more.
"""

from __future__ import annotations

import inspect
import os
import re
import sys
from collections.abc import Iterable
from typing import Any

from easybuild.tools.config import build_option

from torchgate.eb import internals
from torchgate.formats.reports import markdown, redact
from torchgate.model.results import Results
from torchgate.util.secrets import MARK, Secrets

ROOM = 45_000  # for all the summaries of one comment, beside what EasyBuild says
SHORTEST = 3  # characters of a value that is hidden
SMOKE_ONLY = "smoke"  # the kind of the results of an installation whose tests did not run
NEXT_HEADING = "#### Time info"
LOSS = "this EasyBuild's test report cannot take the summary of the tests"
_tested: dict[tuple[str, str], Results] = {}  # by module, and by the software or extension in it


def public(results: Results, private: Iterable[str]) -> Results:
    """Results have no secrets. This copy also lacks these values, and those that EasyBuild keeps out of its reports."""
    testing = sys.modules.get("easybuild.tools.testing")
    words = getattr(testing, "DEFAULT_EXCLUDE_FROM_TEST_REPORT_ENV_VAR_NAMES", [])
    shapes = getattr(testing, "DEFAULT_EXCLUDE_FROM_TEST_REPORT_VALUE_REGEX", [])
    names = build_option("test_report_env_filter")
    original = getattr(sys.modules.get("easybuild.tools.environment"), "ORIG_OS_ENVIRON", {})

    def is_hidden(name: str, value: str) -> bool:
        by_name = (names and names.search(name)) or any(word in name.upper() for word in words)
        is_path = value.startswith("/") and os.path.exists(value.partition(":")[0])  # which can look like an AWS key
        return bool(by_name) or (not is_path and any(re.match(shape, value) for shape in shapes))

    variables = [*original.items(), *os.environ.items()]
    values = [*private, *(value for name, value in variables if is_hidden(name, value))]
    return redact.without(results, Secrets(dict.fromkeys(values, MARK), SHORTEST))


def add(module: str, name: str, results: Results) -> None:
    _tested[module, name] = results
    with internals.guard(LOSS):
        internals.wrap("easybuild.tools.testing", "create_test_report", _create)
        internals.wrap("easybuild.tools.testing", "post_pr_test_report", _post)


def _create(real: Any, call: inspect.BoundArguments) -> Any:
    report = real(*call.args, **call.kwargs)
    with internals.guard(LOSS):
        summaries = _summaries([ec["full_mod_name"] for ec, _ in call.arguments["ecs_with_res"]])
        before, heading, after = report["full"].partition(NEXT_HEADING)
        report["full"] = f"{before}\n{summaries}\n{heading}{after}" if summaries else report["full"]
    return report


def _post(real: Any, call: inspect.BoundArguments) -> Any:
    with internals.guard(LOSS):
        call.arguments["msg"] += f"\n\n{_summaries([module for module, _ in _tested])}"
    return real(*call.args, **call.kwargs)


def _summaries(modules: list[str]) -> str:
    tested = {
        module if module.startswith(name) else f"{name} in {module}": results
        for (module, name), results in _tested.items()
        if module in modules
    }
    return "\n".join(
        f"#### Tests of {markdown.code(title)}\n\n{_summary(results, ROOM // len(tested))}"
        for title, results in tested.items()
    )


def _summary(results: Results, room: int) -> str:
    if results.origin.kind == SMOKE_ONLY:
        return markdown.smoke_checks(results)
    return "".join(markdown.render(results, room))
