"""The easyblocks in EasyBuild's reprod folder. It copies them by base name, and up to three are called pytorch.py.

Its copies also keep their modes, so the second of a read-only installation would fail.
"""

from __future__ import annotations

import inspect
import shutil
from pathlib import Path
from typing import Any

from easybuild.framework.extensioneasyblock import ExtensionEasyBlock

from torchgate.eb import internals, stock

INCLUDED_FILE = Path(__file__).with_name("include") / stock.FILE


def serve() -> None:
    with internals.guard("the reprod folder may lack torchgate's easyblock"):
        internals.wrap("easybuild.framework.easyblock", "copy_easyblocks_for_reprod", _copy)


def _copy(real: Any, call: inspect.BoundArguments) -> None:
    blocks, root = call.args
    ours = [block for block in blocks if hasattr(block, "stock_class")]
    real([block for block in blocks if block not in ours], root)
    for block in ours:
        (folder := Path(root, "easyblocks")).mkdir(parents=True, exist_ok=True)
        for name, path in _files(block).items():
            (folder / name).unlink(missing_ok=True)
            shutil.copyfile(path, folder / name)


def _files(block: Any) -> dict[str, Path]:
    classes = type(block).__mro__[: type(block).__mro__.index(ExtensionEasyBlock)]
    paths = [Path(inspect.getfile(each)) for each in classes if not each.__module__.startswith("torchgate.")]
    own = Path(inspect.getfile(type(block)))  # it may be a site's subclass
    return {
        **{path.name: path for path in paths},
        stock.FILE: own if own.name == stock.FILE else INCLUDED_FILE,
        stock.KEPT_FILE: Path(inspect.getfile(block.stock_class)),
    }
