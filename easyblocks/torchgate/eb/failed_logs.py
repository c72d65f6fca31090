"""Keeps the results with the log that --failed-install-logs-path keeps."""

from __future__ import annotations

import inspect
from pathlib import Path
from typing import Any

from easybuild.tools import config

from torchgate.eb import internals, output
from torchgate.store.folder import copy

LOSS = "the results cannot be kept with the log of a failed installation"
_folders: dict[str, dict[str, Path]] = {}  # by log, and by the name that each is to have


def add(parent: Any, name: str, folder: Path) -> None:
    with internals.guard(LOSS):
        if config.get_failed_install_logs_path(parent.cfg):
            _folders.setdefault(parent.logfile, {})[name] = folder
            internals.wrap("easybuild.framework.easyblock", "copy_build_dirs_logs_failed_install", _copy)


def _copy(real: Any, call: inspect.BoundArguments) -> Any:
    with internals.guard(LOSS):
        block = call.arguments["app"]
        for name, folder in _folders.pop(block.logfile, {}).items():
            if folder.exists():
                kept = Path(config.get_failed_install_logs_path(block.cfg), name)
                copy(folder, kept)
                message = f"results and logs are kept in {kept}"
                output.say(block.log, message)
                with open(block.logfile, "a", encoding="utf-8") as log:  # EasyBuild has closed it
                    print(f"== torchgate: {message}", file=log)
    return real(*call.args, **call.kwargs)
