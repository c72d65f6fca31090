"""What a Slurm task runs on its node."""

from __future__ import annotations

import os
import pickle
import signal
import sys
import threading
from dataclasses import replace
from pathlib import Path

from torchgate.pipeline import gate, spread
from torchgate.store.folder import Mode
from torchgate.util.errors import OtherRun, UsageError


def main() -> None:
    out, is_step = Path(sys.argv[1]), len(sys.argv) > 2
    if is_step:
        threading.Thread(target=_end_with_input, daemon=True).start()
    request = replace(pickle.loads((out / spread.REQUEST).read_bytes()), environ=os.environ)
    try:
        gate.run(request, out, Mode.RESUME)
    except (UsageError, OSError, gate.Interrupted) as error:
        if isinstance(error, OtherRun):
            (out / spread.REFUSAL).write_text(str(error))
        sys.exit("it was ended by a signal" if isinstance(error, gate.Interrupted) else str(error))


def _end_with_input() -> None:
    """srun passes on the end of its input, so a step ends when whoever started it does."""
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)
