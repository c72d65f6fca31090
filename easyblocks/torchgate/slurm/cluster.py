"""The only code that talks to Slurm. It knows our jobs by their names, so a lost answer of sbatch loses no job."""

from __future__ import annotations

import contextlib
import math
import re
import shutil
import subprocess
import time
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from torchgate.config.settings import Settings
from torchgate.util.errors import UsageError

PATIENCE = 30 * 60  # seconds without an answer from the controller
ENDED = (
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "TIMEOUT",
)
HOPELESS = ("PartitionTimeLimit", "PartitionNodeLimit", "BadConstraints", "InvalidAccount", "InvalidQOS")
_PASSING = re.compile(r"Unable to contact|timed out|temporarily|Connection re|Zero Bytes", re.IGNORECASE)
# These describe the job or the node that we are on, or would filter what squeue and scancel see.
_NOT_FOR_JOBS = re.compile(
    r"SLURM_(?!CONF|CLUSTERS|JWT)\w+|SLURMD_\w+|S(RUN|QUEUE|CANCEL)_\w+|SBATCH_WAIT|\w+_VISIBLE_DEVICES|TE?MP(DIR)?"
)


class Task(NamedTuple):
    job: str
    number: int


class Unreachable(UsageError):
    pass


class Cluster:
    """Runs tasks as steps on the nodes of the allocation that we are in, or else as job arrays."""

    def __init__(self, settings: Settings, environ: Mapping[str, str]) -> None:
        self._settings = settings
        self.env = {name: text for name, text in environ.items() if not _NOT_FOR_JOBS.fullmatch(name)}
        self._allocation = environ.get("SLURM_JOB_ID", "") if _suits(settings, environ) else ""
        self._node_list = environ.get("SLURM_JOB_NODELIST", "")
        self._nodes: list[str] = []
        self._steps: dict[Task, tuple[str, subprocess.Popen[bytes]]] = {}
        self._waiting: dict[Task, tuple[str, Path]] = {}  # steps without a node, with their scripts and logs
        self._answered = time.monotonic()

    def check(self) -> None:
        """Have Slurm look at our options, without a job."""
        for program in ("srun", "scontrol") if self._allocation else ("sbatch", "squeue", "scancel"):
            if not shutil.which(program, path=self.env.get("PATH")):
                raise UsageError(f"the slurm backend needs {program}, which is not on the PATH")
        if self._allocation:
            self._nodes = self._call("scontrol", "show", "hostnames", self._node_list).split()
        else:
            self._call("sbatch", "--test-only", *self._options(), "--wrap=true")

    @property
    def width(self) -> int:
        return len(self._nodes) or self._settings.slurm_tasks

    def _options(self) -> list[str]:
        settings = self._settings
        values = {
            "partition": settings.slurm_partition,
            "account": settings.slurm_account,
            "gpus-per-node": settings.slurm_gpus,
            "time": settings.slurm_time and math.ceil(settings.slurm_time / 60),
        }
        size = f"--cpus-per-task={settings.jobs}" if settings.jobs else "--exclusive"
        given = [f"--{name}={value}" for name, value in values.items() if value]
        return [size, *given, *settings.slurm_options, "--nodes=1", "--ntasks=1", "--chdir=/", "--export=ALL"]

    def start(self, job: str, script: str, logs: Sequence[Path]) -> None:
        """One task for each log. A step's script gets its number as an argument, and must end when its input does."""
        if not self._allocation:
            own = [f"--job-name={job}", f"--array=0-{len(logs) - 1}", "--no-requeue", "--output=/dev/null"]
            with contextlib.suppress(Unreachable):  # the queue will show whether it arrived
                self._call("sbatch", *self._options(), *own, script=script)
            return
        self._waiting.update({Task(job, number): (script, log) for number, log in enumerate(logs)})
        self._start_steps()

    def _start_steps(self) -> None:
        """A node that has lost a step is often the only idle one, so it is worth waiting for a better one."""
        busy = {node for node, step in self._steps.values() if step.poll() is None}
        losses = Counter(node for node, step in self._steps.values() if step.poll())
        fewest = min((losses[node] for node in self._nodes), default=0)
        idle = (node for node in self._nodes if node not in busy and losses[node] == fewest)
        for (job, number), node in zip(list(self._waiting), idle):
            script, log = self._waiting.pop(Task(job, number))
            place = [f"--jobid={self._allocation}", f"--nodelist={node}", "--nodes=1", "--ntasks=1", "--overlap"]
            manner = [f"--job-name={job}", "--cpu-bind=none", "--mpi=none", "--chdir=/", "--export=ALL"]
            command = ["srun", *place, *manner, "/bin/sh", "-c", script, "sh", str(number)]
            with log.with_name("srun.log").open("ab") as said:
                step = subprocess.Popen(
                    command, env=self.env, stdin=subprocess.PIPE, stdout=said, stderr=said, start_new_session=True
                )
            self._steps[Task(job, number)] = node, step

    def states(self, tasks: Collection[Task]) -> dict[Task, str] | None:
        """None while the controller does not answer. A task that Slurm has forgotten is left out."""
        self._start_steps()
        ends = {task: step.poll() for task, (_, step) in self._steps.items()}
        states = {task: "RUNNING" if code is None else "FAILED" if code else "COMPLETED" for task, code in ends.items()}
        states.update(dict.fromkeys(self._waiting, "PENDING"))
        if not (jobs := self._queued(tasks)):
            return states
        try:
            options = ["--me", "--all", "--array", "--noheader", "--states=all", "--format=%j %K %T %r"]
            rows = [
                row.split(maxsplit=3) for row in self._call("squeue", f"--name={','.join(jobs)}", *options).splitlines()
            ]
        except UsageError:
            if time.monotonic() - self._answered > PATIENCE:
                raise
            return None
        self._answered = time.monotonic()
        for reason in (reason for _, _, state, reason in rows if state == "PENDING" and reason in HOPELESS):
            raise UsageError(f"Slurm will never start our job: {reason}. See the slurm_ settings")
        return states | {Task(job, int(number)): state for job, number, state, _ in rows if number.isdecimal()}

    def cancel(self, tasks: Collection[Task]) -> None:
        self._waiting.clear()
        for _, step in self._steps.values():
            with contextlib.suppress(subprocess.TimeoutExpired, ValueError):
                step.communicate(timeout=0)  # which ends its input
        for job in self._queued(tasks):
            self._call("scancel", "--me", f"--name={job}")

    def _queued(self, tasks: Collection[Task]) -> list[str]:
        return sorted({task.job for task in tasks if task not in self._steps and task not in self._waiting})

    def _call(self, *command: str, script: str = "") -> str:
        try:
            # In a session of its own, so that Ctrl-C cannot stop sbatch half way.
            done = subprocess.run(
                command, input=script, env=self.env, capture_output=True, text=True, timeout=300, start_new_session=True
            )
        except subprocess.TimeoutExpired:
            raise Unreachable(f"{command[0]} did not answer") from None
        if done.returncode:
            kind = Unreachable if _PASSING.search(done.stderr) else UsageError
            raise kind(f"{command[0]} failed: {' '.join(done.stderr.split())}")
        return done.stdout


def _suits(settings: Settings, environ: Mapping[str, str]) -> bool:
    """Whether the allocation that we are in will do. One for building often has another partition, and no GPU."""
    partitions = (settings.slurm_partition or environ.get("SLURM_JOB_PARTITION", "")).split(",")
    has_gpus = any(name.startswith("SLURM_") and "GPUS" in name for name in environ)
    return environ.get("SLURM_JOB_PARTITION", "") in partitions and (has_gpus or not settings.slurm_gpus)
