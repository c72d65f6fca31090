"""Starts and follows tasks. It knows our jobs by their names, so a lost answer of sbatch loses no job."""

from __future__ import annotations

import contextlib
import math
import re
import secrets
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from torchgate.config.settings import Settings
from torchgate.slurm import allocation, stage
from torchgate.slurm.client import Client, Unreachable
from torchgate.util.errors import UsageError

# In seconds:
PATIENCE = 30 * 60  # without an answer from the controller
STEP_WAIT = 10 * 60  # for a step to be created
TRIAL_WAIT = 10  # for the scheduler to look at a trial job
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
STARTED = "torchgate: the step has started"  # srun is silent at first while it waits
# What srun says beside its errors and its waiting is no reason, such as that the cluster cannot bind tasks to CPUs.
REMARK = re.compile(r"srun: (?!error:|fatal:|.*step creation)")
EXITED = "NonZeroExitCode"  # the reason of a failed task whose script did start
# Not the limits on a user or a group, which other jobs may fill, nor PartitionNodeLimit, which drained nodes give too.
HOPELESS = re.compile(
    r"(QOS|Assoc)Max\w+Per(Job|Node)(Limit)?|QOSMin\w+|(QOS|Account)NotAllowed|Job's \w+ not permitted .*|InvalidQOS"
    r"|PartitionTimeLimit|MaxMemPerLimit|BadConstraints|DependencyNeverSatisfied"
)


class Task(NamedTuple):
    job: str
    number: int


class State(NamedTuple):
    name: str = "GONE"  # Slurm has forgotten the task, or never got it
    reason: str = ""

    @property
    def has_ended(self) -> bool:
        return self.name in ("GONE", *ENDED)

    def __str__(self) -> str:
        return self.name.lower() + (f" ({self.reason})" if self.reason else "")


UNDECIDED = (State("PENDING"), State("PENDING", "PartitionConfig"))  # until the scheduler has looked


class Step(NamedTuple):
    node: str
    process: subprocess.Popen[bytes]
    log: Path  # srun's own

    def state(self) -> State:
        code = self.process.poll()
        said = self.log.read_text(errors="replace").strip() if self.log.exists() else ""
        last = _last_reason(said)
        if code is None:
            return State("RUNNING") if STARTED in said else State("PENDING", last or "for srun to create its step")
        if not code:
            return State("COMPLETED")
        return State("FAILED", EXITED if code == stage.REFUSED else last or f"srun ended with {code}")


def _last_reason(said: str) -> str:
    """The last line of srun's log that may tell why its step waits or has failed."""
    for line in reversed(said.replace(STARTED, "").splitlines()):
        if line.strip() and not REMARK.match(line):
            return line.strip().removeprefix("srun: ")
    return ""


class Cluster:
    """Runs tasks as steps on the nodes of the allocation that we are in, or else as job arrays."""

    def __init__(self, settings: Settings, environ: Mapping[str, str]) -> None:
        self._settings, self._environ = settings, environ
        self.client = Client(environ)
        self.notes: list[str] = []
        self._allocation: allocation.Allocation | None = None
        self._steps: dict[Task, Step] = {}
        self._waiting: dict[Task, tuple[str, Path]] = {}  # steps without a node, with their scripts and logs
        self._answered = self._active = time.monotonic()

    def _note(self, text: str) -> None:
        print(f"torchgate: {text}", file=sys.stderr, flush=True)
        self.notes.append(text)

    def check(self, trial: bool = True) -> None:
        """Choose between steps and jobs, and raise if Slurm will not run them.

        Without a trial the real jobs follow at once, and can wait for a controller that is away.
        """
        self._allocation = allocation.find(self.client, self._settings, self._environ, self._note)
        if self._allocation:
            self.client.require("srun")
            return
        self.client.require("sbatch", "squeue", "scancel")
        try:
            self._sbatch("--test-only", f"--array=0-{self.width - 1}", "--wrap=true")
        except UsageError as error:
            # Drained nodes give the same answer as nodes that do not exist. The real job that follows tells them apart.
            may_pass = not trial if isinstance(error, Unreachable) else "configuration is not available" in str(error)
            if not may_pass:
                raise
        if trial:
            self._try_job()

    def _try_job(self) -> None:
        """The limits of a QOS, an association or a partition show only as the reason why a real job waits."""
        task, end = Task(f"torchgate-trial-{secrets.token_hex(6)}", 0), time.monotonic() + TRIAL_WAIT
        try:
            self.start(task.job, "#!/bin/sh\n", [Path()])
            while (state := self.states([task])[task]) in UNDECIDED and time.monotonic() < end:
                time.sleep(0.2)
            if state.name in ("PENDING", "UNKNOWN"):
                self._note(f"a trial job was {state}, so the tests may have to wait")
        finally:
            try:
                self.cancel([task])
            except Unreachable:
                self._note(f"the trial job {task.job} could not be cancelled; it does nothing")

    @property
    def width(self) -> int:
        return len(self._allocation.nodes) if self._allocation else self._settings.slurm_tasks

    def _options(self) -> list[str]:
        settings = self._settings
        values = {
            "partition": settings.slurm_partition,
            "account": settings.slurm_account,
            "gpus-per-node": settings.slurm_gpus,
            "time": settings.slurm_time and math.ceil(settings.slurm_time / 60),
        }
        size = [f"--cpus-per-task={settings.jobs}" if settings.jobs else "--exclusive"]
        words = [*settings.slurm_options, *self.client.env]
        if not settings.jobs and not any(re.match("--mem(=|$|-per)|SBATCH_MEM_PER", word) for word in words):
            size.append("--mem=0")  # a whole node comes with only the default memory
        given = [f"--{name}={value}" for name, value in values.items() if value]
        return [*size, *given, *settings.slurm_options, "--nodes=1", "--ntasks=1", "--chdir=/", "--export=ALL"]

    def _sbatch(self, *options: str, script: str = "") -> None:
        try:
            self.client.call("sbatch", *self._options(), *options, script=script)
        except UsageError as error:
            if re.search(r"job array|Submit", str(error)):
                advice = "may be above Slurm's MaxArraySize, or above its limit on submitted jobs"
                raise UsageError(f"{error}. slurm_tasks is {self.width}, which {advice}") from None
            raise

    def start(self, job: str, script: str, logs: Sequence[Path]) -> None:
        """One task for each log. A step's script gets its number as an argument, and must end when its input does."""
        self._active = time.monotonic()
        if self._allocation:
            self._waiting.update({Task(job, number): (script, log) for number, log in enumerate(logs)})
            self._start_steps(self._allocation)
            return
        own = [f"--job-name={job}", f"--array=0-{len(logs) - 1}", "--no-requeue", "--output=/dev/null"]
        try:
            self._sbatch(*own, script=script)
        except Unreachable as error:
            self._note(f"{error}. torchgate will look in the queue to see whether {job} was submitted")

    def _start_steps(self, within: allocation.Allocation) -> None:
        """A node that has lost a step is often the only idle one, so it is worth waiting for a better one."""
        busy = {step.node for step in self._steps.values() if step.process.poll() is None}
        losses = Counter(step.node for step in self._steps.values() if step.process.poll())
        fewest = min(losses[node] for node in within.nodes)
        idle = (node for node in within.nodes if node not in busy and losses[node] == fewest)
        # A step would inherit the job's request, which is for all nodes or for one task of many.
        size = ["--nodes=1", "--ntasks=1"]
        if within.gpus:
            size.append(f"--gpus={within.gpus}")
        for task, node in zip(list(self._waiting), idle):
            script, log = self._waiting.pop(task)
            place = [f"--jobid={within.job}", f"--nodelist={node}", "--overlap", f"--immediate={STEP_WAIT}"]
            manner = [f"--job-name={task.job}", "--cpu-bind=none", "--mpi=none", "--chdir=/", "--export=ALL"]
            command = [
                "srun",
                *place,
                *size,
                *manner,
                "/bin/sh",
                "-c",
                f"echo {STARTED}\n{script}",
                "sh",
                str(task.number),
            ]
            with (own := log.with_name("srun.log")).open("ab") as said:
                process = subprocess.Popen(
                    command,
                    env=self.client.env,
                    stdin=subprocess.PIPE,
                    stdout=said,
                    stderr=said,
                    start_new_session=True,
                )
            self._steps[task] = Step(node, process, own)

    def states(self, tasks: Collection[Task]) -> dict[Task, State]:
        """Raises if there is no point in waiting for them."""
        if self._allocation:
            self._start_steps(self._allocation)
        known = {task: self._steps[task].state() for task in tasks if task in self._steps}
        known.update(dict.fromkeys(self._waiting, State("PENDING", "for a node of this allocation")))
        if jobs := self._queued(tasks):
            try:
                known.update(self._queue(jobs))
                self._answered = time.monotonic()
            except _Hopeless:
                raise
            except UsageError as error:
                if time.monotonic() - self._answered > PATIENCE:
                    raise UsageError(f"Slurm has not answered for {PATIENCE // 60} minutes: {error}") from None
                return {task: known.get(task, State("UNKNOWN", str(error))) for task in tasks}
        states = {task: known.get(task, State()) for task in tasks}
        if any(state.name == "RUNNING" or state.has_ended for state in states.values()):
            self._active = time.monotonic()
        elif time.monotonic() - self._active > (limit := self._settings.slurm_wait):
            raise UsageError(f"no task has run for {limit:g} s, the limit of slurm_wait: {summary(states.values())}")
        return states

    def _queue(self, jobs: Sequence[str]) -> dict[Task, State]:
        options = ["--me", "--all", "--array", "--noheader", "--states=all", "--format=%j %K %T %P %r"]
        shown, states = self.client.call("squeue", f"--name={','.join(jobs)}", *options), {}
        for job, number, name, partitions, reason in re.findall(r"(?m)^(\S+) (\d+) (\S+) (\S+) (.*)", shown):
            # Of several partitions, the reason speaks for only one.
            if name == "PENDING" and HOPELESS.fullmatch(reason) and "," not in partitions:
                raise _Hopeless(f"Slurm will never start the job: {reason}. Check the slurm_* settings")
            states[Task(job, int(number))] = State(name, "" if reason == "None" else reason)
        return states

    def cancel(self, tasks: Collection[Task]) -> None:
        self._active = time.monotonic()
        self._waiting.clear()
        for step in self._steps.values():
            if step.state().name == "PENDING":
                step.process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired, ValueError):
                step.process.communicate(timeout=0)  # which ends its input
        for job in self._queued(tasks):
            self.client.call("scancel", "--me", f"--name={job}")

    def _queued(self, tasks: Collection[Task]) -> list[str]:
        return sorted({task.job for task in tasks if task not in self._steps and task not in self._waiting})


class _Hopeless(UsageError):
    pass


def summary(states: Collection[State]) -> str:
    return ", ".join(f"{count} {state}" for state, count in sorted(Counter(states).items()))
