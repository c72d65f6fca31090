"""Puts torchgate in the place of the stock PyTorch easyblock: eb --include-easyblocks=$(torchgate easyblock-path)"""

import sys

from easybuild.tools.build_log import EasyBuildError

if sys.version_info < (3, 9):  # noqa: UP036 - eb itself runs on 3.6
    raise EasyBuildError(
        "torchgate needs Python 3.9 or newer, but eb runs on %s. Set EB_PYTHON to a newer one that has torchgate.",
        sys.version.split()[0],
    )

try:
    from torchgate.eb import easyblock
except ModuleNotFoundError as error:
    raise EasyBuildError(
        "%s in eb's Python, %s. Install torchgate there, or set EB_PYTHON.", error, sys.executable
    ) from error


# EasyBuild looks for exactly this form of line. With anything after the colon, it silently uses the stock class.
class EB_PyTorch(easyblock.EB_PyTorch):
    """PyTorch, tested by torchgate."""
