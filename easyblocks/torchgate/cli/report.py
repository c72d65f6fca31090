"""Show the results of a run, or judge them again with other limits.

The format text fits on one screen, and the format full shows every list.
Limits that you do not give stay as they were in the run.
Exit codes: 0 accepted, 1 rejected or unfinished, 2 wrong usage or input.

Examples:
  torchgate report results --format html > results.html
  torchgate report results --max-failed-tests 20
"""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from torchgate.cli import common
from torchgate.config import settings
from torchgate.formats.reports import html, json_report, junit, markdown, text
from torchgate.model.results import Results
from torchgate.model.verdict import judge
from torchgate.pipeline import baseline
from torchgate.store import any_results
from torchgate.util.errors import UsageError

FORMATS: dict[str, Callable[[Results], Iterator[str]]] = {
    "text": text.render,
    "full": text.full,
    "markdown": markdown.render,
    "json": json_report.render,
    "junit": junit.render,
    "html": html.render,
}


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s PATH [OPTION]..."
    parser.add_argument("path", type=Path, metavar="PATH", help=any_results.KINDS)
    common.add_choice(parser.add_argument, "--format", FORMATS, "the format of the report")
    for name in settings.LIMITS:
        common.add_setting(parser, name, settings.SETTINGS[name].help)
    common.add_settings(parser, "report")


def main(options: Namespace) -> int:
    given, results = common.given_settings(options), any_results.load(options.path)
    if source := given.pop("baseline", None):
        results.baseline = baseline.compare(baseline.read(source), results, source)
    if "max_lost" in given and not results.baseline:
        raise UsageError("--max-lost needs --baseline")
    results.limits = replace(results.limits, **{settings.LIMITS[name]: value for name, value in given.items()})
    return show(results, options.format)


def show(results: Results, form: str = "text") -> int:
    sys.stdout.writelines(FORMATS[form](results))
    return common.ACCEPTED if judge(results).accepted else common.REJECTED
