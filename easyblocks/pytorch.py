"""Puts torchgate in the place of the stock PyTorch easyblock: eb --include-easyblocks=$(torchgate easyblock-path)

Every eb of a site may load this file, on any Python. One that cannot use torchgate refuses only to install PyTorch.
"""

import glob
import os
import runpy
import sys

import easybuild.easyblocks
from easybuild.tools.build_log import EasyBuildError


def refusing(problem):
    """The stock class, so that easyconfigs that depend on PyTorch can still be read."""
    folders = easybuild.easyblocks.__path__
    paths = [path for folder in folders for path in glob.glob(os.path.join(glob.escape(folder), "p", "pytorch.py"))]

    class Refusing(runpy.run_path(paths[0])["EB_PyTorch"] if paths else object):
        def __init__(self, *args, **kwargs):
            raise EasyBuildError("torchgate cannot run in eb's Python, %s: %s", sys.executable, problem)

    return Refusing


if sys.version_info < (3, 9):  # noqa: UP036 - eb itself runs on 3.6
    Base = refusing("it needs Python 3.9 or newer. Set EB_PYTHON to one that has torchgate.")
else:
    try:
        from torchgate.eb.easyblock import EB_PyTorch as Base
    except Exception as error:
        Base = refusing(str(error) + ". It must be installed there, and needs EasyBuild 5.3 or newer.")


# EasyBuild looks for exactly this form of line. With anything after the colon, it silently uses the stock class.
class EB_PyTorch(Base):
    """PyTorch, tested by torchgate."""
