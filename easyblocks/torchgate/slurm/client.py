"""Calls Slurm's programs."""

from __future__ import annotations

import re
import shutil
import subprocess
from collections.abc import Mapping

from torchgate.util.errors import UsageError

LONGEST_CALL = 300  # seconds
_PASSING = re.compile(r"Unable to contact|timed out|temporarily|Connection re|Zero Bytes", re.IGNORECASE)
# These describe the job or the node that we are on, or would filter what squeue and scancel see.
_NOT_FOR_JOBS = re.compile(
    r"SLURM_(?!CONF|CLUSTERS|JWT)\w+|SLURMD_\w+|S(RUN|QUEUE|CANCEL)_\w+|SBATCH_WAIT|\w+_VISIBLE_DEVICES|TE?MP(DIR)?"
)


class Unreachable(UsageError):
    pass


class Client:
    def __init__(self, environ: Mapping[str, str]) -> None:
        self.env = {name: text for name, text in environ.items() if not _NOT_FOR_JOBS.fullmatch(name)}
        # Only sbatch reads the second, and it prefers the first.
        if clusters := environ.get("SLURM_CLUSTERS") or environ.get("SBATCH_CLUSTERS"):
            self.env["SLURM_CLUSTERS"] = clusters

    def require(self, *programs: str) -> None:
        for program in (each for each in programs if not shutil.which(each, path=self.env.get("PATH"))):
            raise UsageError(f"the slurm backend needs {program}, which is not on the PATH")

    def call(self, *command: str, script: str = "") -> str:
        self.require(command[0])
        try:
            done = subprocess.run(
                command,
                input=script,
                env=self.env,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=LONGEST_CALL,
                start_new_session=True,  # so that Ctrl-C cannot stop sbatch half way
            )
        except subprocess.TimeoutExpired:
            raise Unreachable(f"{command[0]} did not answer in {LONGEST_CALL} s") from None
        if done.returncode:
            kind = Unreachable if _PASSING.search(done.stderr) else UsageError
            raise kind(f"{command[0]} failed: {' '.join(done.stderr.split())}")
        return done.stdout
