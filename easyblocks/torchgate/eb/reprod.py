"""The easyblocks in EasyBuild's reprod folder, which it copies by base name. Up to three are called pytorch.py."""

from __future__ import annotations

import inspect
import shutil
from pathlib import Path
from typing import Any

from easybuild.tools import config

from torchgate.eb import stock

INCLUDED_FILE = Path(__file__).with_name("include") / stock.FILE


def mend(block: Any, base: type, parent: Any) -> None:
    """When the log is closed: the folder is then whole and in the installation, or still beside the log."""
    beside_log = Path(parent.logfile).parent.glob("reprod*")
    folders = [folder for folder in beside_log if (folder / parent.cfg.filename()).exists()]
    folders.append(Path(parent.installdir, config.log_path(ec=parent.cfg), "reprod"))
    own = Path(inspect.getfile(type(block)))  # it may be a site's subclass
    for folder in (folder / "easyblocks" for folder in folders):
        if (folder / "easyblock.py").exists():
            for private in (each for each in type(block).__mro__ if each.__module__.startswith("torchgate.")):
                (folder / Path(inspect.getfile(private)).name).unlink(missing_ok=True)
            shutil.copyfile(own if own.name == stock.FILE else INCLUDED_FILE, folder / stock.FILE)
            shutil.copyfile(inspect.getfile(base), folder / stock.KEPT_FILE)
