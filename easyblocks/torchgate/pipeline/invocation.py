"""Records how a run was asked for, and makes a request from that again, for rerun and verify."""

from __future__ import annotations

import glob
import json
import os
import re
import sys
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from torchgate.config import settings, variables
from torchgate.config.host import Facts
from torchgate.config.request import Request
from torchgate.config.rules.files import Configuration
from torchgate.config.rules.model import Layer, Override, Rule
from torchgate.model.results import Results
from torchgate.util.errors import UsageError
from torchgate.util.secrets import Secrets, has_mark, restore

# The settings that belong to the build, rather than to the machine or the occasion.
SETTINGS = (
    *settings.LIMITS,
    *("profile", "expect", "test_timeout", "suite_timeout", "retries", "fork", "skip_smoke", "neighbours"),
)
# Those that choose tests, or that sites set so that the tests pass
OF_THE_TESTS = re.compile(r"SANDCASTLE|TEST_CONFIG|PYTORCH_TEST\w*|PYTEST_ADDOPTS|PYTHONHASHSEED|GLIBC_TUNABLES")
MODULE_PATHS = ("PATH", "PYTHONPATH", "EBPYTHONPREFIXES")
READ_BY_LIBRARIES = re.compile(
    r"(PYTORCH|TORCH|ATEN|C10|OMP_|KMP|GOMP|MKL|OPENBLAS|FLEXIBLAS|ONEDNN|DNNL|NCCL|GLOO|UCX|CUDA|CUBLAS|CUDNN|NVIDIA"
    r"|HIP|HSA|ROCM|ROCBLAS|MIOPEN|TRITON|PYTEST)\w*|LD_PRELOAD"
    r"|PYTHON(OPTIMIZE|WARNINGS|DEVMODE|UTF8|IOENCODING|MALLOC|SAFEPATH|NOUSERSITE)"
)
_NOT_INHERITED = re.compile(rf"{settings.PREFIX}\w*|\w+_VISIBLE_DEVICES|PYTEST_(CURRENT_TEST|VERSION|XDIST\w*)")


@dataclass(frozen=True)
class Invocation:
    """Its field names are keys in the journal."""

    python: str
    args: list[str] = field(default_factory=list)
    assumed: dict[str, Any] = field(default_factory=dict)
    promises: dict[str, str] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)  # that an easyconfig's test command adds
    inherited: dict[str, str] = field(default_factory=dict)  # those that the libraries read, from the shell
    module_paths: dict[str, list[str]] = field(default_factory=dict)  # the entries of search paths that modules gave
    temporary: list[str] = field(default_factory=list)
    kept_tests: str = ""
    rules: list[dict[str, Any]] = field(default_factory=list)  # all but the shipped ones, whether they held or not
    settings: dict[str, Any] = field(default_factory=dict)


def record(request: Request, chosen: settings.Settings) -> dict[str, Any]:
    environ, secrets = request.environ, request.secrets
    own = (rule for rule in request.configuration.rules if rule.layer is not Layer.CATALOGUE)
    made = Invocation(
        python=request.python,
        args=list(map(secrets.hide, request.args)),
        assumed=dict(request.assumed),
        promises=dict(request.promises or {}),
        variables={name: text for name, text in (request.variables or {}).items() if _is_in(environ, name, text)},
        inherited=variables.without_secrets(influential(environ), secrets),
        module_paths={name: list(filter(_is_of_a_module, environ.get(name, "").split(":"))) for name in MODULE_PATHS},
        temporary=list(map(str, request.temporary)),
        kept_tests=request.kept_tests,
        rules=[_table(rule, secrets) for rule in own],
        settings={name: getattr(chosen, name) for name in SETTINGS},
    )
    return asdict(made)


def _is_in(environ: Mapping[str, str], name: str, text: str) -> bool:
    """A search path may have got entries at both its ends."""
    return all(entry in environ.get(name, "") for entry in text.split(":"))


def influential(environ: Mapping[str, str]) -> dict[str, str]:
    """The variables that choose tests or that the libraries read."""
    names = [name for name in sorted(environ) if READ_BY_LIBRARIES.fullmatch(name) or OF_THE_TESTS.fullmatch(name)]
    return {name: environ[name] for name in names if not _NOT_INHERITED.fullmatch(name)}


def _is_of_a_module(entry: str) -> bool:
    """One that EasyBuild has installed, and that has no torch."""
    prefixes = [glob.escape(str(path)) for path in (Path(entry), *Path(entry).parents) if path.is_absolute()][:4]
    installed = [prefix for prefix in prefixes if glob.glob(f"{prefix}/easybuild/*.eb")]
    return bool(installed) and not glob.glob(f"{installed[0]}/lib*/python*/*-packages/torch")


def _environment(then: Invocation, environ: Mapping[str, str]) -> dict[str, str]:
    """Tests need build dependencies, such as hypothesis, which the installed module does not load. They come last."""
    env = variables.add({**then.inherited, **environ}, then.variables)
    for name, entries in then.module_paths.items():
        if lacking := [entry for entry in entries if entry not in env.get(name, "").split(":")]:
            env[name] = ":".join(filter(None, [env.get(name), *lacking]))
    return env


def _table(rule: Rule, secrets: Secrets) -> dict[str, Any]:
    value = variables.without_secrets(rule.value, secrets) if rule.action == "env" else rule.value
    return {**rule.stored(), "value": value, "reason": secrets.hide(rule.reason)}


def read(results: Results, source: Path) -> Invocation:
    """With the paths that led into the tested tree leading into this one."""
    origin = results.origin
    if not origin.invocation:
        raise UsageError(
            "these results do not say how their tests were started, since runtest ran as written or they are from "
            "release 0.1.0; use torchgate run with --suite and --test"
        )
    fields = moved(origin.invocation, results, source)
    then = Invocation(**{key: fields[key] for key in fields.keys() & Invocation.__dataclass_fields__})
    if origin.sandcastle and origin.kind == "pytorch":  # which older releases set by themselves
        return replace(then, inherited={**then.inherited, "SANDCASTLE": "1"})
    return then


def moved(value: Any, results: Results, source: Path) -> Any:
    old, new = (json.dumps(str(path))[1:-1] for path in (results.origin.source, source.absolute()))
    return json.loads(re.sub(rf"{re.escape(old)}(?![\w.-])", lambda _: new, json.dumps(value)))


def request(then: Invocation, kind: str, source: Path, environ: Mapping[str, str], today: Configuration) -> Request:
    """The run's settings beat today's site files, and yield to variables and options. So do its variables."""
    secrets = Request(source, then.python, environ, today).secrets
    known = [_table(rule, secrets) for rule in today.rules if rule.layer is not Layer.CATALOGUE]
    rules = [rule for rule in map(Rule.restore, then.rules) if _table(rule, secrets) not in known]
    args = [restore(arg, environ) for arg in then.args]
    for arg in filter(has_mark, args):
        print(f"torchgate: the run kept no secret, so its tests now get the argument {arg!r}", file=sys.stderr)
    values = {name: value for name, value in then.settings.items() if name in settings.SETTINGS}
    overrides = [Override(Layer.COMMAND_LINE, "the earlier run", values), *today.overrides]
    return Request(
        source,
        then.python,
        _environment(then, environ),
        Configuration([*rules, *today.rules], overrides),
        args=args,
        kind=kind,
        assumed=then.assumed,
        known=Facts(**then.assumed),
        promises=then.promises,
        variables=then.variables,
        temporary=list(map(Path, then.temporary)),
    )


def _lasts(entry: str, then: Invocation, source: Path) -> bool:
    return Path(entry).is_relative_to(source) or not any(map(Path(entry).resolve().is_relative_to, then.temporary))


def passing_entries(then: Invocation, source: Path) -> list[Path]:
    """The folders that the test command has put on Python's path, and that go with the build's folders."""
    entries = filter(os.path.isabs, then.variables.get("PYTHONPATH", "").split(":"))
    return [Path(entry) for entry in entries if not _lasts(entry, then, source) and not source.is_relative_to(entry)]


def installed(then: Invocation, source: Path) -> Invocation:
    """Without the search paths that lead to the copy of torch that was made for the tests, which may still be there."""
    lasting = {
        name: ":".join(entry for entry in then.variables[name].split(":") if _lasts(entry, then, source))
        for name in then.variables.keys() & set(variables.SEARCH_PATHS)
    }
    return replace(then, variables={**then.variables, **lasting}, temporary=[str(source)])
