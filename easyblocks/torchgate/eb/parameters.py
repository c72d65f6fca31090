"""The easyconfig parameters that torchgate adds, and how easyconfigs are read."""

from __future__ import annotations

import difflib
import itertools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from easybuild.framework.easyconfig import CUSTOM
from easybuild.framework.easyconfig.parser import EasyConfigParser
from easybuild.tools.build_log import EasyBuildError

from torchgate.config import recipe
from torchgate.config.rules import files
from torchgate.util.errors import UsageError

PARAMETERS = {
    "test_timeout": (None, "Limit for one test, in seconds or as 90s, 20m, 4h (default: 20m)"),
    "suite_timeout": (None, "Limit for one suite (default: 4h, or 10s for each test if that is more)"),
    "test_retries": (None, "How often a failed test is tried again (default: 2)"),
    "max_flaky": (None, "Number of flaky tests above which the installation fails (default: no limit)"),
    "test_profile": (None, "Which suites to run: quick, core or full (default: full)"),
    "test_reference": (None, "A Python with another PyTorch, on which the failures are tried too"),
    "test_backend": (None, "Where the tests run: local or slurm (default: local)"),
    "build_cache": (None, "Folder that keeps the build and its test results for the next run of eb"),
    "skip_smoke_checks": (None, "List of names or globs of smoke checks to leave out"),
    "smoke_neighbours": (None, "List of packages that must work beside torch, each as 'jax' or 'jax=MODULE'"),
    "test_rules": (None, "List of torchgate rules, each a dict with suite, action, reason, and tests or when"),
    "skip_patches": (None, "List of patches that apply under conditions, each a dict with name, checksum and when"),
    "shipped_skip_patches": (True, "Apply those of torchgate's own skip patches whose conditions hold"),
}
FOR_RUNNER = ("test_timeout", "test_retries", "test_profile", "test_reference", "test_rules")
ONLY_FOR_PYTORCH = ("test_profile", "build_cache", "skip_smoke_checks", "smoke_neighbours", "shipped_skip_patches")
# The stock PyTorch easyblock declares these.
FOR_OTHERS = {
    "max_failed_tests": (None, "Number of failed tests above which the installation fails (default: 10)"),
    "allow_missing_failures": (None, "Suites that may fail to list their tests: a number, or True for any"),
    "excluded_tests": (None, "Dict of prefixes of suites to leave out, by CPU, accelerator, GPU, or '' for all"),
}
_READ = (*PARAMETERS, *recipe.SETTINGS, "allow_extra_failures", "excluded_tests", "version", "sources", "patches")


def declarations() -> dict[str, list[Any]]:
    return {name: [default, description, CUSTOM] for name, (default, description) in PARAMETERS.items()}


def generic_declarations() -> dict[str, list[Any]]:
    shared = {name: value for name, value in PARAMETERS.items() if name not in ONLY_FOR_PYTORCH}
    return {name: [default, description, CUSTOM] for name, (default, description) in (shared | FOR_OTHERS).items()}


def adopt(cfg: Any) -> None:
    """Under --easyblock, EasyBuild parses the file before it knows our parameters, and sets their values aside."""
    if "excluded_tests" not in cfg:
        raise UsageError(
            f"{Path(cfg.path or cfg.name).name} is not written for the PyTorch easyblock. --easyblock applies to every "
            "easyconfig of a command, those from --robot too; use --include-easyblocks=$(torchgate easyblock-path)"
        )
    refuse_misspelt(cfg.unknown_keys)
    late = {name: declaration for name, declaration in declarations().items() if name not in cfg}
    if late:
        cfg.extra_options.update(declarations())  # so that they are dumped for a replay
        cfg.extend_params(late)
        cfg.set_keys({name: value for name, value in cfg.parser.get_config_dict().items() if name in late})


def refuse_misspelt(keys: Iterable[str]) -> None:
    for key in sorted(key for key in keys if key not in PARAMETERS and not key.startswith(("local_", "_"))):
        for meant in difflib.get_close_matches(key.lower(), PARAMETERS, 1, 0.85):
            raise UsageError(f"unknown parameter {key!r}; the nearest valid one is {meant!r}")


def from_cfg(cfg: Any, kind: str) -> recipe.Recipe:
    software = {cfg["toolchain"]["name"]: cfg["toolchain"]["version"]}
    for dependency in cfg.dependencies():
        external = dependency.get("external_module_metadata") or {}
        if "name" in external:
            software.update(itertools.zip_longest(external["name"], external.get("version", ())))
        else:
            name, version = dependency["name"], dependency["version"]
            software.update(
                [_external(dependency["full_mod_name"]) if dependency["external_module"] else (name, version)]
            )
    with cfg.allow_unresolved_templates():
        values = {name: cfg[name] for name in (*_READ, "install_src") if name in cfg}
    return recipe.parse(values, software, Path(cfg.path or cfg.name).name, is_pytorch=kind == "pytorch")


def from_file(path: Path) -> tuple[recipe.Recipe, dict[str, Any]]:
    """Without configuring EasyBuild or needing its modules. Returns the raw values too."""
    text = files.read_text(path)
    try:
        values = EasyConfigParser(rawcontent=text).get_config_dict(validate=False)
        refuse_misspelt(values)
        software = {values["toolchain"]["name"]: values["toolchain"]["version"]}
        software.update(_software(values.get("dependencies", [])))
        templates = {"%(name)s": values["name"], "%(version)s": values["version"]}
        values["patches"] = [_fill(name, templates) for name in recipe.file_names(values.get("patches"))]
        return recipe.parse(values, software, path.name, "Gated" not in values.get("easyblock", "")), values
    except KeyError as error:
        raise UsageError(f"{path} is not an easyconfig: it has no {error}") from None
    except (EasyBuildError, UsageError, TypeError, ValueError, IndexError) as error:
        raise UsageError(f"{path}: {getattr(error, 'msg', error)}") from None


def _software(dependencies: Iterable[Any]) -> Iterable[tuple[str, str]]:
    for dependency in dependencies:
        name, version = (dependency["name"], dependency["version"]) if isinstance(dependency, dict) else dependency[:2]
        yield _external(name) if version == "EXTERNAL_MODULE" else (name, str(version))


def _external(module: str) -> tuple[str, str]:
    """The software in a module that EasyBuild did not make, going by its name."""
    name, _, version = module.partition("/")
    return {"rocm": "ROCm", "cuda": "CUDA"}.get(name.lower(), name), version


def _fill(text: str, templates: dict[str, str]) -> str:
    for template, value in templates.items():
        text = text.replace(template, value)
    return text
