"""What a Slurm task runs on its node. Job scripts that are already queued call ``torchgate.task.main()``."""

from __future__ import annotations

import json
import os
import pickle
import signal
import sys
import threading
from dataclasses import replace
from pathlib import Path
from typing import Any

from torchgate.model.results import UNLISTED
from torchgate.model.verdict import some
from torchgate.pipeline import plan as planning
from torchgate.pipeline import resume, slurm
from torchgate.pipeline.local import Local
from torchgate.pipeline.run import Interrupted, supervise
from torchgate.runner.model import Suite
from torchgate.slurm import shares
from torchgate.store.folder import REQUEST, Mode
from torchgate.util.errors import OtherRun, UsageError


class Survey(Local):
    """Prepares the run, and says how much work each suite is."""

    def start_fork_server(self) -> None:
        return None

    async def execute(self) -> None:
        plan = self.plan
        loads = (
            {each.name: shares.load(each, plan.machine, self._may_split(plan, each)) for each in plan.suites}
            if plan
            else {}
        )
        for remark in plan.remarks() if plan else ():
            self.journal.note(remark)
        (self.run.out / slurm.LOADS).write_text(json.dumps(loads))

    def _may_split(self, plan: planning.Plan, suite: Suite) -> bool:
        """Only one that is to run from start to end, and has no rule that gives it a machine or a time limit."""
        record = self.journal.results.suites.get((suite.name, None))
        is_new = record is not None and record.reason == UNLISTED
        is_ruled = plan.policy.for_suite(suite.name).whole.keys() & {"serial", "timeout"}
        return is_new and not (is_ruled or plan.settings.budget or self.request.tests)


class Share(Local):
    """Runs the suites that its journal names."""

    async def make_plan(self) -> planning.Plan:
        first = self.journal.results
        plan = await planning.make(self.request, self.workers, also=first.wanted, only_those=True)
        resume.check(first, plan, self.request, ("cpu_arch", "gpus", "gpu_arch"))  # a partition often mixes CPUs
        if odd := resume.changes(first, {}, {**first.environment, **plan.surroundings}, first.hash_seed):
            raise OtherRun(f"this node differs from the first in {some(odd)}")
        return plan

    def fingerprint(self, plan: planning.Plan) -> tuple[dict[str, str], dict[str, str]]:
        return {}, self.journal.results.environment  # other tasks are at work in the tree, and the survey has seen it


class _Unpickler(pickle.Unpickler):
    """Version 0.1.0 had the classes of a request outside config/, and a Role that the job's name tells too."""

    def find_class(self, module: str, name: str) -> Any:
        if module.startswith("torchgate.") and not module.startswith("torchgate.config."):
            module = module.replace("torchgate.", "torchgate.config.")
        return str if name == "Role" else super().find_class(module, name)


def main() -> None:
    out, is_step = Path(sys.argv[1]), len(sys.argv) > 2
    if is_step:
        threading.Thread(target=_end_with_input, daemon=True).start()
    with (out / REQUEST).open("rb") as file:
        request = replace(_Unpickler(file).load(), environ=os.environ)
    backend = Survey if slurm.SURVEY in out.name else Share
    try:
        supervise(request, out, Mode.RESUME, lambda run: backend(run).work())
    except (UsageError, OSError, Interrupted) as error:
        if isinstance(error, OtherRun):
            (out / slurm.REFUSAL).write_text(str(error))
        sys.exit("it was ended by a signal" if isinstance(error, Interrupted) else str(error))


def _end_with_input() -> None:
    """srun passes on the end of its input, so a step ends when whoever started it does."""
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)
