"""The easyconfig parameters that torchgate adds, and how easyconfigs are read."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from easybuild.framework.easyconfig import CUSTOM
from easybuild.framework.easyconfig.parser import EasyConfigParser
from easybuild.tools.build_log import EasyBuildError

from torchgate.config import recipe, settings
from torchgate.config.rules import files, patches
from torchgate.eb import runtest
from torchgate.util.errors import UsageError, hint

_SETTINGS = {parameter: settings.SETTINGS[name] for parameter, name in settings.PARAMETERS.items()}
_DECLARATIONS = {
    **{name: (None, each.description[0].upper() + each.description[1:]) for name, each in _SETTINGS.items()},
    "excluded_tests": (None, "Dict of prefixes of suites to leave out, by CPU, accelerator, GPU, or '' for all"),
    "test_rules": (None, "List of torchgate rules, each a dict with suite, action, reason, and tests or when"),
    "skip_patches": (None, "List of patches that apply under conditions, each a dict with name, checksum and when"),
    "shipped_skip_patches": (True, "Apply those of torchgate's own skip patches whose conditions hold"),
}
STOCK = ("max_failed_tests", "allow_missing_failures", "excluded_tests")  # the stock PyTorch easyblock declares these
PARAMETERS = [name for name in _DECLARATIONS if name not in STOCK]
FOR_RUNNER = (*(name for name, setting in _SETTINGS.items() if setting.needs_runner), "test_rules")
PYTORCH_ONLY = (*(name for name, setting in _SETTINGS.items() if setting.pytorch_only), "shipped_skip_patches")
_READ = (*_DECLARATIONS, "allow_extra_failures", "name", "version", "sources", "patches", "install_src")


def declarations() -> dict[str, list[Any]]:
    return {name: [*_DECLARATIONS[name], CUSTOM] for name in PARAMETERS}


def generic_declarations() -> dict[str, list[Any]]:
    return {name: [*declared, CUSTOM] for name, declared in _DECLARATIONS.items() if name not in PYTORCH_ONLY}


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
    for key in sorted(key for key in keys if key not in _DECLARATIONS and not key.startswith(("local_", "_"))):
        if meant := hint(key, _DECLARATIONS, 0.85):
            raise UsageError(f"unknown parameter {key!r}{meant}")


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
        values = {name: cfg[name] for name in _READ if name in cfg}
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
        entries = values.get("patches") or []
        values["patches"] = [_fill(name, templates) for name in recipe.file_names(entries)]
        values["listed_patches"] = list(map(patches.listed, values["patches"], entries))
        values["arguments"] = runtest.arguments(f"{values.get('runtest')} {values.get('testopts') or ''}")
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
