"""The torchgate command."""

from __future__ import annotations

import argparse
import dataclasses
import importlib.util
import io
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Callable

from torchgate import __version__
from torchgate.config import settings
from torchgate.config.host import Facts
from torchgate.config.recipe import Recipe
from torchgate.config.request import Request
from torchgate.config.rules import conditions, files
from torchgate.config.rules.model import Layer, Override
from torchgate.formats.reports import compare, html, json_report, junit, markdown, text
from torchgate.formats.reports.wording import printable
from torchgate.kinds.registry import KINDS
from torchgate.model.results import Results
from torchgate.model.verdict import judge, plural
from torchgate.pipeline import gate
from torchgate.pipeline.run import Interrupted
from torchgate.store import any_results, journal
from torchgate.store.folder import Mode
from torchgate.tools import checks, plan_report, smoke
from torchgate.tools.suggest import patch, rules
from torchgate.util.errors import UsageError

ACCEPTED, REJECTED, WRONG_USAGE = 0, 1, 2
FORMATS: dict[str, Callable[[Results], Iterator[str]]] = {
    "text": text.render,
    "markdown": markdown.render,
    "json": json_report.render,
    "junit": junit.render,
    "html": html.render,
}
LIMITS = {"max_failed_tests": "max_failed_tests", "allow_missing_failures": "allowed_broken", "max_flaky": "max_flaky"}
SETTINGS = {
    "profile": ("quick|core|full", "which suites to run if no --suite is given (default: full)"),
    "jobs": ("N", "cores to fill (default: all that this process may use)"),
    "max_failed_tests": ("N", "reject the run above this count (default: 10)"),
    "allow_missing_failures": ("N|true", "broken suites to tolerate (default: 0)"),
    "max_flaky": ("N", "reject the run above this many flaky tests (default: no limit)"),
    "test_timeout": ("T", "limit for one test, such as 90s or 20m (default: 20m)"),
    "suite_timeout": ("T", "limit for one suite (default: 4h, or 10s for each test if that is more)"),
    "retries": ("N", "how often a failure is tried again (default: 2)"),
    "deadline": ("T", "end the whole run in good order after this time"),
    "backend": ("local|slurm", "where the tests run (default: local)"),
    "slurm_partition": ("NAME", "the partition for the jobs"),
    "slurm_account": ("NAME", "the account for the jobs"),
    "slurm_gpus": ("[TYPE:]N", "GPUs for each job"),
    "slurm_time": ("T", "time limit for each job"),
    "slurm_options": ("TEXT", "more options for sbatch"),
    "slurm_tasks": ("N", "jobs to spread the suites over (default: 4)"),
    "slurm_resubmits": ("N", "how often unfinished suites are submitted again (default: 3)"),
}


def main(argv: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        code: int = options.command(options)
        return code
    except Interrupted as stop:
        return _show(stop.results, "text") if stop.results else REJECTED
    except KeyboardInterrupt:
        return REJECTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        return REJECTED
    except (UsageError, OSError) as error:
        print(f"torchgate: error: {printable(str(error))}", file=sys.stderr)
        return WRONG_USAGE


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="torchgate", description="Decide whether a PyTorch installation is good.")
    parser.add_argument("--version", action="version", version=f"torchgate {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    run = commands.add_parser("run", help="run the tests and judge them")
    _selection_options(run, required=True)
    run.add_argument("--out", required=True, type=Path, metavar="DIR", help="a new folder for results and logs")
    earlier = run.add_mutually_exclusive_group()
    earlier.add_argument("--overwrite", action="store_true", help="replace the results that DIR holds")
    earlier.add_argument("--resume", action="store_true", help="run only what has no valid result in DIR")
    run.add_argument("--only-failed", action="store_const", const=True, help="resume, and run the failures again")
    run.add_argument("--reference", metavar="PYTHON", help="try the failures on this Python's PyTorch too")
    run.add_argument("--test", action="append", default=[], metavar="GLOB", help="run only these, as Class.test_name")
    run.add_argument("--stage", action="append", default=[], type=Path, metavar="DIR", help="copy it for other nodes")
    run.set_defaults(command=_run)

    plan = commands.add_parser("plan", help="show what would run, and which rules decide")
    plan.add_argument("easyconfig", nargs="?", type=Path, metavar="EASYCONFIG", help="take its rules and patches too")
    _selection_options(plan, required=False)
    plan.add_argument("--json", action="store_true")
    plan.set_defaults(command=_plan)

    check = commands.add_parser("check", help="look for mistakes in easyconfigs, rule files and patches")
    check.add_argument("files", nargs="+", type=Path, metavar="FILE")
    check.add_argument("--source", type=Path, metavar="TREE", help="check suite names and patches against this tree")
    check.add_argument("--python", help="with --source: list the tests with this Python, and check their names too")
    check.set_defaults(command=_check)

    report = commands.add_parser("report", help="show the results of a run")
    report.add_argument("path", type=Path, metavar="PATH", help=any_results.KINDS)
    report.add_argument("--format", type=str.lower, choices=FORMATS, default="text")
    for name in LIMITS:
        report.add_argument(_flag(name), metavar=SETTINGS[name][0], help="judge again, with this limit")
    report.set_defaults(command=_report)

    comparison = commands.add_parser("compare", help="show what changed between two runs")
    comparison.add_argument("old", type=Path, metavar="OLD", help=any_results.KINDS)
    comparison.add_argument("new", type=Path, metavar="NEW")
    comparison.set_defaults(command=_compare)

    suggest = commands.add_parser("suggest", help="write rules or a patch that skip a run's failures")
    suggest.add_argument("path", type=Path, metavar="RESULTS")
    suggest.add_argument("--patch", action="store_true", help="write a patch in the current folder, not rules")
    suggest.add_argument("--source", type=Path, metavar="TREE", help="the tree to patch (default: the tested one)")
    suggest.set_defaults(command=_suggest)

    quick = commands.add_parser("smoke", help="check that an installed PyTorch works")
    quick.add_argument("--python", default="python", help="the Python whose torch is checked (default: python)")
    quick.add_argument("--neighbour", dest="neighbours", action="append", metavar="NAME", help="such as jax")
    quick.add_argument("--skip", dest="skip_smoke", action="append", metavar="CHECK", help="a name or glob")
    quick.add_argument("--test-timeout", metavar="T", help="limit for one check (default: 20m)")
    quick.set_defaults(command=_smoke, rules=[])

    path = commands.add_parser("easyblock-path", help="print the file for eb --include-easyblocks")
    path.set_defaults(command=_easyblock_path)
    return parser


def _selection_options(parser: argparse.ArgumentParser, required: bool) -> None:
    parser.add_argument("--source", required=required, type=Path, metavar="TREE", help="the sources, or a CMake build")
    parser.add_argument("--python", help="the Python that runs the tests (default: python)")
    parser.add_argument(
        "--kind", type=str.lower, choices=KINDS, default=Request.kind, help="of project (default: pytorch)"
    )
    parser.add_argument("--args", default="", metavar="TEXT", help="arguments for run_test.py, pytest or ctest")
    parser.add_argument("--assume", action="append", default=[], metavar="KEY=VALUE", help="a fact for the rules")
    parser.add_argument("--suite", action="append", default=[], metavar="GLOB", help="run only these suites")
    parser.add_argument("--rules", action="append", default=[], type=Path, metavar="FILE", help="a rule file")
    for name, (metavar, description) in SETTINGS.items():
        parser.add_argument(_flag(name), metavar=metavar, help=description)
    parser.add_argument("--no-fork", dest="fork", action="store_const", const=False, help="start every process anew")


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _configuration(options: argparse.Namespace) -> files.Configuration:
    configuration = files.load(os.environ, options.rules)
    given = {name: value for name, value in vars(options).items() if name in settings.CONVERTERS and value is not None}
    values = {name: settings.convert(name, value, _flag(name)) for name, value in given.items()}
    configuration.overrides.append(Override(Layer.COMMAND_LINE, "options", values))
    return configuration


def _python(name: str) -> str:
    return str(settings.convert("reference", name, "--python"))


def _request(options: argparse.Namespace, configuration: files.Configuration) -> Request:
    if options.profile and not KINDS[options.kind].has_profiles:
        raise UsageError("--profile is only for PyTorch; choose with --suite")
    python = _python(options.python or ("python" if KINDS[options.kind].runs_in_python else sys.executable))
    assumed = conditions.assumptions(options.assume)
    more = {"args": settings.words(options.args), "kind": options.kind, "assumed": assumed, "known": Facts(**assumed)}
    return Request(options.source, python, os.environ, configuration, options.suite, **more)


def _run(options: argparse.Namespace) -> int:
    tests = [glob.strip().replace("::", ".") for glob in options.test]
    stage = [folder.resolve(strict=True) for folder in options.stage]
    request = dataclasses.replace(_request(options, _configuration(options)), tests=tests, temporary=stage)
    if options.only_failed and (options.overwrite or not (options.out / journal.FILE).exists()):
        raise UsageError(f"--only-failed needs the results of an earlier run in {options.out}")
    resumes = options.resume or options.only_failed
    mode = Mode.RESUME if resumes else Mode.OVERWRITE if options.overwrite else Mode.NEW
    return _show(gate.run(request, options.out, mode), "text")


def _smoke(options: argparse.Namespace) -> int:
    findings = smoke.run(_python(options.python), os.environ, _configuration(options))
    sys.stdout.writelines(smoke.render(findings))
    return REJECTED if smoke.failures(findings) else ACCEPTED


def _plan(options: argparse.Namespace) -> int:
    if not options.source and not options.easyconfig:
        raise UsageError("plan needs an easyconfig, or --source and --python, or both")
    assumed = conditions.assumptions(options.assume)
    recipe = _read_easyconfig(options.easyconfig)[0] if options.easyconfig else None
    configuration = recipe.add_to(_configuration(options)) if recipe else _configuration(options)
    plan = gate.plan(_request(options, configuration)) if options.source else None
    view = plan_report.view(configuration, plan, recipe, assumed)
    sys.stdout.writelines(plan_report.as_json(view) if options.json else plan_report.as_text(view))
    return ACCEPTED


def _check(options: argparse.Namespace) -> int:
    if options.python and not options.source:
        raise UsageError("--python needs --source")
    checker = checks.Checker(_read_easyconfig, options.source, options.python and _python(options.python))
    findings = [finding for path in options.files for finding in checker.check(path)]
    summary = f"{plural(len(findings), 'finding')} in {plural(len(options.files), 'file')}"
    sys.stdout.writelines(f"{printable(line)}\n" for line in [*findings, summary])
    return REJECTED if findings else ACCEPTED


def _report(options: argparse.Namespace) -> int:
    given = {name: getattr(options, name) for name in LIMITS if getattr(options, name) is not None}
    limits = {LIMITS[name]: settings.convert(name, value, _flag(name)) for name, value in given.items()}
    return _show(dataclasses.replace(any_results.load(options.path), **limits), options.format)


def _compare(options: argparse.Namespace) -> int:
    old, new = any_results.load(options.old), any_results.load(options.new)
    changes = compare.changes(old, new)
    sys.stdout.writelines(compare.render(old, new, changes))
    return REJECTED if compare.is_worse(changes) else ACCEPTED


def _suggest(options: argparse.Namespace) -> int:
    results = any_results.load(options.path)
    if not options.patch:
        sys.stdout.writelines(rules.render(results))
        return ACCEPTED
    if not options.source and not (results.source and Path(results.source).exists()):
        raise UsageError("the tested tree is not at hand; name one with --source, with the easyconfig's patches in it")
    lines, refused = patch.write(results, options.source or Path(results.source), Path())
    print("\n".join(lines) or "# There is nothing that a patch could skip.")
    sys.stderr.writelines(f"torchgate: refused {printable(line)}\n" for line in refused)
    return REJECTED if refused else ACCEPTED


def _read_easyconfig(path: Path) -> tuple[Recipe, dict[str, Any]]:
    if importlib.util.find_spec("easybuild") is None:
        raise UsageError(f"reading {path} needs EasyBuild in torchgate's Python")
    from torchgate.eb import parameters

    return parameters.from_file(path)


def _show(results: Results, form: str) -> int:
    sys.stdout.writelines(FORMATS[form](results))
    return ACCEPTED if judge(results).accepted else REJECTED


def _easyblock_path(_: argparse.Namespace) -> int:
    print(Path(__file__).parent / "eb" / "include" / "pytorch.py")
    return 0
