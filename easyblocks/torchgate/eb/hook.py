"""The entry point by which eb --use-entrypoints loads torchgate. Each eb imports it, so it stands alone."""

import os
import sys
import tempfile

from easybuild.tools.entrypoints import EntrypointHook
from easybuild.tools.include import include_easyblocks

INCLUDED_FILE = os.path.join(os.path.dirname(os.path.abspath(__file__)), "include", "pytorch.py")


@EntrypointHook("start")  # type: ignore[untyped-decorator]
def include_torchgate() -> None:
    """On top of the easyblocks that eb was given, unless one of those is a subclass of ours."""
    included = getattr(sys.modules.get("easybuild.easyblocks.pytorch"), "EB_PyTorch", object)
    if not any(each.__module__.startswith("torchgate.") for each in included.__mro__):
        include_easyblocks(tempfile.gettempdir(), [INCLUDED_FILE])
