"""What a Slurm task runs on its node."""

from __future__ import annotations

import json
import os
import signal
import sys
import threading
from dataclasses import replace
from pathlib import Path

from torchgate.config.request import Request
from torchgate.model.results import Fingerprint, Status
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
        loads = {}
        if plan := self.plan:
            loads = {each.name: shares.load(each, plan.machine, self._may_split(plan, each)) for each in plan.suites}
            for remark in plan.remarks():
                self.journal.note(remark)
        (self.run.out / slurm.LOADS).write_text(json.dumps(loads))

    def _may_split(self, plan: planning.Plan, suite: Suite) -> bool:
        """Only one that is to run from start to end, and has no rule that gives it a machine or a time limit."""
        record = self.journal.results.suites.get((suite.name, None))
        is_new = record is not None and record.status is Status.UNLISTED
        is_ruled = plan.policy.for_suite(suite.name).whole.keys() & {"serial", "timeout"}
        return is_new and not (is_ruled or plan.settings.budget or self.request.tests)


class Share(Local):
    """Runs the suites that its journal names."""

    async def make_plan(self) -> planning.Plan:
        first = self.journal.results
        plan = await planning.make(self.request, self.workers, also=first.selection.wanted, only_those=True)
        resume.check(first, plan, self.request, ("cpu_arch", "gpus", "gpu_arch"))  # a partition often mixes CPUs
        here = replace(first.fingerprint, environment={**first.fingerprint.environment, **plan.surroundings})
        if odd := resume.changes(first.fingerprint, here):
            raise OtherRun(f"this node differs from the first in {some(odd)}")
        return plan

    def fingerprint(self, plan: planning.Plan) -> Fingerprint:
        return self.journal.results.fingerprint  # other tasks are at work in the tree, and the survey has seen it

    def tell(self, text: str) -> None:
        """The survey has told what was kept."""


def main() -> None:
    out, is_step = Path(sys.argv[1]), len(sys.argv) > 2
    if is_step:
        threading.Thread(target=_end_with_input, daemon=True).start()
    request = Request.from_json((out / REQUEST).read_text(), os.environ)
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
