"""The script that starts a worker, without putting anything of torchgate's on the tested Python's path."""

import importlib
import importlib.util
import os
import sys

if __name__ == "__main__":
    if sys.version_info < (3, 9):  # noqa: UP036 - the tested Python is not the one that installed us
        sys.exit("torchgate needs Python 3.9 or newer to run the tests, but this is " + sys.version.split()[0])
    folder = os.path.dirname(os.path.realpath(__file__))
    if sys.path[0] == folder:
        del sys.path[0]
    spec = importlib.util.spec_from_file_location("_torchgate", os.path.join(folder, "__init__.py"))
    assert spec is not None
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    importlib.import_module("_torchgate.main").main()
