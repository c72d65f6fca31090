"""What torchgate prints under eb."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from easybuild.tools.build_log import EasyBuildError, print_warning
from easybuild.tools.config import build_option
from easybuild.tools.run import RunShellCmdError

from torchgate.util.eessi import harmless
from torchgate.util.errors import UsageError


def say(log: Any, message: str) -> None:
    """Not through print_msg, which breaks lines at 80 columns in a batch log, paths and the count line too."""
    log.info("torchgate: %s", message)
    show(message)


def show(message: str) -> None:
    if not build_option("silent"):
        print(f"== torchgate: {harmless(message)}", flush=True)


def warn(log: Any, message: str) -> None:
    print_warning("torchgate: %s", harmless(message), log=log)


@contextlib.contextmanager
def errors_for_easybuild(*also: type[Exception]) -> Iterator[None]:
    """Under --ignore-test-failure, such an error is printed by a job that succeeds."""
    try:
        yield
    except (EasyBuildError, RunShellCmdError):
        raise
    except (UsageError, OSError) as error:
        raise EasyBuildError("torchgate: %s", harmless(error)) from error
    except also as error:
        raise EasyBuildError("torchgate failed unexpectedly: %s", harmless(repr(error))) from error
