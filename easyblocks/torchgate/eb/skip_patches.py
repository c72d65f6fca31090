"""Skip patches under eb. They stay out of the easyblock's own list, for which EasyBuild writes ``checksums``."""

from __future__ import annotations

import copy
import inspect
from pathlib import Path
from typing import Any

from easybuild.framework.easyblock import EasyBlock
from easybuild.tools.filetools import compute_checksum

from torchgate.config.recipe import file_names
from torchgate.config.rules import patches
from torchgate.eb import internals, output
from torchgate.eb.step import TestStep

NOT_IN_PULL_REQUESTS = "this EasyBuild cannot take skip patches into a pull request"


class SkipPatches:
    def __init__(self, block: Any, tests: TestStep) -> None:
        self._fetcher, self._tests = getattr(block, "master", block), tests
        self._fetched: dict[patches.SkipPatch, dict[str, Any]] = {}

    def fetch(self, skip_checksums: bool = False) -> list[dict[str, Any]]:
        """Those whose conditions hold, as EasyBuild describes a patch."""
        recipe = self._tests.recipe
        chosen = patches.select(recipe.skip_patches, recipe.facts, recipe.patches)
        for patch in chosen:
            if patch not in self._fetched:
                self._tests.say(f"skip patch {patch.name}")
                self._fetched[patch] = self._fetch(patch, skip_checksums)
        return [self._fetched[patch] for patch in chosen]

    def _fetch(self, patch: patches.SkipPatch, skip_checksums: bool) -> dict[str, Any]:
        block = copy.copy(self._fetcher)  # with this patch as its only file
        block.src, block.patches = [], []
        block.fetch_patches([patch.location], checksums=[patch.checksum])
        found: dict[str, Any] = block.patches[0]
        if not skip_checksums:
            EasyBlock.checksum_step(block)
        elif not block.dry_run and (actual := compute_checksum(found["path"], "sha256")) != patch.checksum:
            output.warn(block.log, f"skip_patches: set the checksum of {patch.name} by hand, to {actual}")
        self._tests.parent.all_patches_paths.add(found["path"])
        return found

    def checksum_issues(self) -> list[str]:
        """For --check-contrib, whatever their conditions."""
        unchecked = (patch.name for patch in self._tests.recipe.skip_patches if not patch.checksum)
        return [f"Checksum missing for {name} in skip_patches" for name in unchecked]


def serve_pull_requests() -> None:
    with internals.guard(NOT_IN_PULL_REQUESTS):
        internals.wrap("easybuild.tools.github", "is_patch_for", _is_patch_for)
        internals.wrap("easybuild.tools.github", "new_pr_from_branch", _new_pull_request)


def _names(cfg: Any) -> list[str]:
    """Of the easyconfig's own, and those of its extensions and components."""
    with cfg.allow_unresolved_templates():
        names = file_names(cfg.get("skip_patches"))
    with cfg.disable_templating():
        for parts, defaults in (("exts_list", "exts_default_options"), ("components", "default_component_specs")):
            versioned = (part for part in cfg.get(parts) or () if isinstance(part, (list, tuple)) and len(part) > 1)
            for name, version, *options in versioned:
                given = {**cfg[defaults], **(options[0] if options else {})}.get("skip_patches")
                templates = {"name": name, "namelower": name.lower(), "version": version}
                names += [each % templates for each in file_names(given)]
    return names


def _is_patch_for(real: Any, call: inspect.BoundArguments) -> Any:
    with internals.guard(NOT_IN_PULL_REQUESTS):
        if call.arguments["patch_name"] in _names(call.arguments["ec"]):
            return True
    return real(*call.args, **call.kwargs)


def _new_pull_request(real: Any, call: inspect.BoundArguments) -> Any:
    with internals.guard(NOT_IN_PULL_REQUESTS):
        files, *_ = call.arguments.get("pr_metadata") or [{}]
        for cfg, path in zip(files.get("ecs", ()), files.get("paths_in_repo", ())):
            for name in _names(cfg):
                if not Path(path).with_name(name).exists():
                    output.warn(None, f"skip patch {name} of {Path(path).name} is not included in this PR")
    return real(*call.args, **call.kwargs)
