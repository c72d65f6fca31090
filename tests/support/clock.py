"""Lets a suite put the runner's clock forward, so that no test has to race a short time limit.

The test sets a limit of minutes, which no slow machine reaches. The suite then says when that time has passed.
The time passes for every process of the run, so such a test runs one at a time.
"""

import math
import os
import runpy
import selectors
import sys
import time
from pathlib import Path

# The prefix of a ``python -m`` command whose clock can be put forward.
MOVABLE_CLOCK = (sys.executable, __file__)
LIMIT = 300  # seconds; well below the default limit of a test
# For a shell, and for the body of a test. Each asks for time to pass by a link, which appears whole or not at all.
SHELL_HANGS = f"ln -s {2 * LIMIT} $STATE/seconds; sleep 9999"
HANGS = f"os.symlink('{2 * LIMIT}', STATE / 'seconds')\ntime.sleep(9999)"
LONGEST_WAIT = 0.05  # seconds between two looks for that link


def takes(seconds):
    """The body of a test that seems to last so long."""
    return f"os.symlink('{seconds}', STATE / 'seconds')\nwhile (STATE / 'seconds').is_symlink(): time.sleep(0.01)"


def _make_movable(request):
    real_time, skipped = time.monotonic, 0.0

    class Selector(selectors.DefaultSelector):
        def select(self, timeout=None):
            """The clock moves only when the runner has dealt with all that was sent before the request."""
            nonlocal skipped
            is_asked = request.is_symlink()
            events = super().select(LONGEST_WAIT if timeout is None else min(timeout, LONGEST_WAIT))
            if is_asked and not events and timeout != 0:
                skipped += float(os.readlink(request))
                request.unlink()
            return events

    selectors.DefaultSelector = Selector
    time.monotonic = lambda: real_time() + skipped


def _main():
    _python, _flag, module, *args = sys.argv[1:]
    sys.argv[1:] = args
    sys.path[0] = os.getcwd()  # as under -m
    _make_movable(Path(os.environ["STATE"], "seconds"))

    from torchgate.runner import clock

    clock.MISSED = math.inf  # or it would take the leap for a suspension of the job
    runpy.run_module(module, run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    _main()
