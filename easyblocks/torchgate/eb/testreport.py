"""Puts the summary into EasyBuild's test report and its comment on a pull request.

EasyBuild has no supported way to add to those, so two of its private functions are wrapped. If they have changed,
that costs the summary and gives a warning, and nothing more.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import inspect
import os
import re
import sys
from collections.abc import Iterator
from typing import Any, Callable

from easybuild.tools.build_log import print_warning
from easybuild.tools.config import build_option

from torchgate.formats.reports import markdown, redact
from torchgate.model.results import Results

ROOM = 45_000  # for all the summaries of one comment, beside what EasyBuild says
NEXT_HEADING = "#### Time info"
_tested: dict[tuple[str, str], Results] = {}  # by module, and by the software or extension in it
_wrapped: set[str] = set()


def public(results: Results) -> Results:
    """Without the values of the variables that EasyBuild keeps out of its reports."""
    testing = sys.modules.get("easybuild.tools.testing")
    words = getattr(testing, "DEFAULT_EXCLUDE_FROM_TEST_REPORT_ENV_VAR_NAMES", ["KEY", "SECRET", "TOKEN", "PASSWORD"])
    shapes = getattr(testing, "DEFAULT_EXCLUDE_FROM_TEST_REPORT_VALUE_REGEX", [])
    names = build_option("test_report_env_filter")
    original = getattr(sys.modules.get("easybuild.tools.environment"), "ORIG_OS_ENVIRON", {})

    def is_hidden(name: str, value: str) -> bool:
        by_name = (names and names.search(name)) or any(word in name.upper() for word in words)
        return bool(by_name) or any(re.match(shape, value) for shape in shapes)

    variables = [*original.items(), *os.environ.items()]
    return redact.without(results, (value for name, value in variables if is_hidden(name, value)))


def add(module: str, name: str, results: Results) -> None:
    _tested[module, name] = results
    with _guard():
        _wrap("create_test_report", _create)
        _wrap("post_pr_test_report", _post)


def _wrap(name: str, wrapper: Callable[[Any, inspect.BoundArguments], Any]) -> None:
    if name in _wrapped:
        return
    testing = importlib.import_module("easybuild.tools.testing")
    real = getattr(testing, name)
    signature = inspect.signature(real)

    @functools.wraps(real)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(real, signature.bind(*args, **kwargs))

    for module in (testing, sys.modules.get("easybuild.main"), sys.modules["__main__"]):
        if getattr(module, name, None) is real:
            setattr(module, name, wrapped)
    _wrapped.add(name)


def _create(real: Any, call: inspect.BoundArguments) -> Any:
    report = real(*call.args, **call.kwargs)
    with _guard():
        summaries = _summaries([ec["full_mod_name"] for ec, _ in call.arguments["ecs_with_res"]])
        before, heading, after = report["full"].partition(NEXT_HEADING)
        report["full"] = f"{before}\n{summaries}\n{heading}{after}" if summaries else report["full"]
    return report


def _post(real: Any, call: inspect.BoundArguments) -> Any:
    with _guard():
        call.arguments["msg"] += f"\n\n{_summaries([module for module, _ in _tested])}"
    return real(*call.args, **call.kwargs)


def _summaries(modules: list[str]) -> str:
    tested = {
        module if module.startswith(name) else f"{name} in {module}": results
        for (module, name), results in _tested.items()
        if module in modules
    }
    return "\n".join(
        f"#### Tests of {markdown.code(title)}\n\n{''.join(markdown.render(results, ROOM // len(tested)))}"
        for title, results in tested.items()
    )


@contextlib.contextmanager
def _guard() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        print_warning("torchgate: this EasyBuild's test report cannot take the summary of the tests: %r", error)
