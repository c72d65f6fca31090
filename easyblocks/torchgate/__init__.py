"""Decide, quickly and truthfully, whether a PyTorch installation is good.

The only public Python names are the three easyblocks in ``torchgate.eb``; see docs/reference.rst.
"""

import os
import sys

__version__ = "0.3.0"

# As a module, torchgate has its dependencies here, so that they are on no other program's path.
_DEPENDENCIES = os.path.join(os.path.dirname(os.path.abspath(__file__)), "_dependencies")
if os.path.isdir(_DEPENDENCIES):
    sys.path.insert(0, _DEPENDENCIES)
