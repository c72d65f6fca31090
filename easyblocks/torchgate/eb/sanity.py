"""The smoke checks, in EasyBuild's sanity check."""

from __future__ import annotations

import asyncio
import os
from typing import Any

from easybuild.tools.build_log import EasyBuildError
from easybuild.tools.config import build_option
from easybuild.tools.environment import restore_env

from torchgate.eb.step import TestStep
from torchgate.formats.reports.wording import printable
from torchgate.model.smoke import failed
from torchgate.pipeline import smoke


def check(block: Any, tests: TestStep) -> None:
    if block.dry_run:
        block.dry_run_msg("  torchgate runs its smoke checks")
        return
    if not block.sanity_check_module_loaded:
        block.sanity_check_load_module()
    if block.python_cmd is None:
        block.prepare_python()
    modules = [module for module in smoke.neighbours(tests.settings).values() if module]
    environ, baseline = _with_modules(block, modules), tests.baseline_for_speed()
    checks = asyncio.run(smoke.check(block.python_cmd, environ, tests.configuration, tests.recipe.facts, baseline))
    for check in failed(tests.add_smoke_checks(checks)):
        failure = printable(f"smoke check {check['name']}: {check['detail']}")
        if build_option("ignore_test_failure"):
            tests.warn(f"ignoring the failed {failure}")
        else:
            block.sanity_check_fail_msgs.append(failure)


def check_component(block: Any, tests: TestStep) -> None:
    """For a bundle that does not ask for the component's own sanity check."""
    with tests.parent.sanity_check_module_environment(check_loaded=False):
        block.sanity_check_module_loaded = True
        check(block, tests)
    if block.sanity_check_fail_msgs:
        raise EasyBuildError("Sanity check failed: %s", "\n".join(block.sanity_check_fail_msgs))


def _with_modules(block: Any, modules: list[str]) -> dict[str, str]:
    """The environment with those of the neighbours' modules that are installed."""
    before = dict(os.environ)
    try:
        if present := [module for module in modules if block.modules_tool.exist([module])[0]]:
            block.modules_tool.load(present)
        return dict(os.environ)
    finally:
        restore_env(before)
