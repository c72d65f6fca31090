"""The smoke checks, in EasyBuild's sanity check."""

from __future__ import annotations

import os
from typing import Any, Callable

from easybuild.tools.build_log import print_warning
from easybuild.tools.config import build_option
from easybuild.tools.environment import restore_env

from torchgate.config.host import Facts
from torchgate.config.rules.files import Configuration
from torchgate.tools import smoke


def check(block: Any, configuration: Configuration, facts: Facts, say: Callable[[str], None]) -> None:
    if block.dry_run:
        block.dry_run_msg("  torchgate runs its smoke checks")
        return
    if not block.sanity_check_module_loaded:
        block.sanity_check_load_module()
    modules = [module for module in smoke.neighbours(configuration.settings_for(facts)).values() if module]
    findings = smoke.run(block.python_cmd, _with_modules(block, modules), configuration, facts)
    say("smoke checks\n" + "".join(smoke.render(findings)))
    for failure in smoke.failures(findings):
        if build_option("ignore_test_failure"):
            print_warning("torchgate: ignoring the failed smoke check %s", failure, log=block.log)
        else:
            block.sanity_check_fail_msgs.append(f"smoke check {failure}")


def _with_modules(block: Any, modules: list[str]) -> dict[str, str]:
    """The environment with those of the neighbours' modules that are installed."""
    before = dict(os.environ)
    try:
        if present := [module for module in modules if block.modules_tool.exist([module])[0]]:
            block.modules_tool.load(present)
        return dict(os.environ)
    finally:
        restore_env(before)
