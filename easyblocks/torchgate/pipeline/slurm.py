"""The backend that runs the suites as tasks on other nodes, and merges what they record.

A task is a local run that resumes a journal of its own, which starts as an extract of ours. The first one only surveys
a node: it learns the facts and works out what is left to run. A task's folder exists from before it is submitted until
it has been merged, so the folders tell a later run which jobs there may be.
"""

from __future__ import annotations

import asyncio
import contextlib
import json
import secrets
import shutil
import sys
import time
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Callable

from torchgate.config.host import Facts
from torchgate.model import events
from torchgate.model.parts import joined
from torchgate.model.results import Results
from torchgate.pipeline.run import Backend, Run
from torchgate.slurm import shares, stage
from torchgate.slurm.client import Client
from torchgate.slurm.cluster import EXITED, Cluster, State, Task, summary
from torchgate.store import fingerprint, folder, journal, pulse
from torchgate.store.folder import REQUEST, Mode
from torchgate.store.pulse import Pulse
from torchgate.util.errors import OtherRun, UsageError
from torchgate.worker.kernel_faults import REPRODUCERS

LOADS, REFUSAL, LOG = "loads.json", "refusal", "log"
SURVEY, SHARE = "survey", "share"  # what a task does, as a part of its job's name
WHOLE = (0, 1)  # the only part of a suite
LONGEST_PAUSE = 30  # seconds between looks at the queue


def has_tasks(out: Path) -> bool:
    return any((out / folder.TASKS).glob("*"))


class Slurm(Backend):
    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._settings, self._out = run.request.early_settings, run.out
        self._cluster = Cluster(self._settings, run.request.environ)
        names = (path.name.rpartition("-") for path in (run.out / folder.TASKS).glob("torchgate-*"))
        self._tasks = {Task(job, int(number)) for job, _, number in names}
        self._loads: dict[str, shares.Load] = {}
        self._shares: dict[Task, shares.Share] = {}
        self._began = time.monotonic()
        self._shown = ""
        self._last_record = 0.0  # when a merged task last wrote in its journal

    async def __aexit__(self, *_: object) -> None:
        """However the work ends, no job is left and no result is lost."""
        try:
            await asyncio.wait_for(self._cancel(), 60)
        except (UsageError, OSError, asyncio.TimeoutError):
            jobs = ", ".join(sorted({task.job for task in self._tasks}))
            print(f"torchgate: these jobs may still be in the queue; --resume will find them: {jobs}", file=sys.stderr)
        else:
            for name in (folder.TASKS, folder.STAGE):
                shutil.rmtree(self._out / name, ignore_errors=True)

    async def _cancel(self) -> None:
        self._began = time.monotonic()
        self._cluster.cancel(self._tasks)
        await self._wait(self._merge)

    async def adopt(self) -> None:
        """Take over the tasks of a runner that was killed, or cancel them if its results are not wanted."""
        if self.run.mode is not Mode.RESUME:
            self._cluster.cancel(self._tasks)
        await self._wait(self._merge if self.run.mode is Mode.RESUME else self._close)
        results = self.journal.results
        is_same_tree = results.origin.source == str(self.request.source.absolute())
        ran_in_this_tree = is_same_tree and not (self._out / folder.STAGE).exists()
        # The runner did not live to note what they wrote.
        if self._last_record and results.fingerprint.files and ran_in_this_tree:
            theirs = ((name, path) for name, path in self.run.inputs() if path.lstat().st_ctime <= self._last_record)
            self.journal.add(events.Wrote(fingerprint.written(theirs, results.fingerprint.files)))

    async def _wait(self, then: Callable[[Task], object]) -> None:
        while self._tasks:
            for task, _ in await self._ended():
                then(task)

    async def prepare(self) -> None:
        await self.adopt()
        journal, surveyed = self.journal, await self._survey()
        self.run.begin(Facts(**surveyed.origin.facts), surveyed.selection, surveyed.missing, surveyed.gpu_error)
        for name in journal.results.by_name().keys() - surveyed.by_name().keys():
            journal.add(events.Replaced(name))
        journal.take(surveyed)
        journal.add(events.Fingerprinted(surveyed.fingerprint))
        journal.add(events.Reused(surveyed.reused or 0))
        for text in self._cluster.notes:
            journal.note(text)

    async def _survey(self) -> Results:
        """What our results become on a node, before anything more has run."""
        self._cluster.check(trial=False)  # the survey is as good as one
        self.request = stage.copy(self.request, self._out / folder.STAGE)
        self._cluster.client = Client(self.request.environ)
        for _ in range(self._settings.slurm_resubmits + 1):
            self._submit(SURVEY, [dict.fromkeys(self.journal.results.by_name(), WHOLE)])
            ((task, state),) = await self._ended()
            place, trouble = self._folder(task), self._trouble(task, state)
            try:
                if (place / LOADS).read_text() and not (surveyed := journal.read(place / journal.FILE)).interrupted:
                    loads = json.loads((place / LOADS).read_text())
                    self._loads = {name: shares.Load(*loads[name]) for name in loads}
                    surveyed.notes += stage.remarks((place / LOG).read_text(errors="replace"))
                    return surveyed
                if state.name == "FAILED":
                    raise (OtherRun if (place / REFUSAL).read_text() else UsageError)(trouble)
            finally:
                self._close(task)
        raise UsageError(f"every job ended before it could examine its node: {trouble}")

    async def execute(self) -> None:
        tries: Counter[str] = Counter()
        due = {name: self._loads[name] for name in self._unfinished(self._loads)}
        self._submit(SHARE, shares.deal(due, self._cluster.width))
        while self._tasks:
            for task, state in await self._ended():
                trouble = self._trouble(task, state)
                merged = self._merge(task)  # a suite whose other parts are not in yet is left to the last of them
                left = self._unfinished(merged.difference(*(self._shares[other] for other in self._tasks)))
                tries.update(left)
                if left and tries[left[0]] <= self._settings.slurm_resubmits:
                    self.journal.note(f"{len(left)} unfinished suites were submitted again: {trouble}")
                    self._submit(SHARE, [dict.fromkeys(left, WHOLE)])
                elif left:
                    self.journal.note(
                        f"{len(left)} suites are still unfinished after {tries[left[0]]} tasks: {trouble}"
                    )

    def _unfinished(self, names: Collection[str]) -> list[str]:
        return sorted(
            {each.name for each in self.journal.results.suites.values() if each.name in names and not each.done}
        )

    def _submit(self, step: str, parts: Sequence[shares.Share]) -> None:
        job = f"torchgate-{step}-{secrets.token_hex(6)}"
        tasks = [Task(job, number) for number in range(len(parts))]
        self._tasks.update(tasks)
        self._shares.update(zip(tasks, parts))
        for task in tasks:
            self._seed(self._folder(task), step, self._shares[task])
        if tasks:
            script = stage.script(self.request, self._out / folder.TASKS / job)
            self._cluster.start(job, script, [self._folder(task) / LOG for task in tasks])

    def _seed(self, place: Path, step: str, names: shares.Share) -> None:
        """Every file that we read later is made here, since NFS is slow to show us another node's new ones."""
        results, variants = self.journal.results, self.journal.results.by_name()
        place.mkdir(parents=True)
        (self._out / folder.LOGS).mkdir(exist_ok=True)
        (place / folder.LOGS).symlink_to(self._out / folder.LOGS)
        (place / REPRODUCERS).symlink_to(self._out / REPRODUCERS)
        for name in (LOG, LOADS, REFUSAL):
            (place / name).touch()
        # The environment may hold secrets, so it travels with the job. So may rules and arguments.
        (place / REQUEST).touch(mode=0o600)
        (place / REQUEST).write_text(self.request.to_json())
        selection, known = results.selection, results.fingerprint
        if step == SHARE:  # the survey has compared the files, and other tasks are at work among them
            parts = {name: part for name, part in names.items() if part != WHOLE}
            selection = replace(selection, wanted=list(names), parts=parts)
            known = replace(known, files={}, written={}, loaded={})
        with journal.Journal(place) as seed:
            seed.add(events.Began(results.origin, results.limits, selection, results.elapsed))
            seed.add(events.Fingerprinted(known))
            for name in names:
                seed.add(events.Replaced(name, variants[name]))

    async def _ended(self) -> list[tuple[Task, State]]:
        while True:
            await asyncio.sleep(min(0.5 + (time.monotonic() - self._began) / 20, LONGEST_PAUSE))
            states = self._cluster.states(sorted(self._tasks))
            self._show(summary(states.values()))
            if ended := [(task, state) for task, state in states.items() if state.has_ended]:
                return ended

    def _show(self, text: str) -> None:
        if text != self._shown:
            print(f"torchgate: Slurm tasks: {text}", file=sys.stderr, flush=True)
        self._shown = text
        self.run.show(self._pulse(f"Slurm tasks: {text}"))

    def _pulse(self, doing: str) -> Pulse:
        """Of all tasks together. There is no telling when a task that waits will start."""
        places = folder.shares(self._out)
        theirs = [each for place in places if (each := pulse.read(place))]
        running = sorted((running for each in theirs for running in each.running), key=lambda each: -each.seconds)
        lefts = [each.left for each in theirs if each.left is not None]
        left = max(lefts) if lefts and len(lefts) == len(places) else None
        return Pulse(doing, running=running, left=left, is_budget=all(each.is_budget for each in theirs))

    def _merge(self, task: Task) -> set[str]:
        """Returns the names of its suites."""
        path, theirs = self._folder(task) / journal.FILE, Results()
        if SHARE in task.job and path.exists() and self.journal.results.fingerprint.build:
            with contextlib.suppress(OtherRun):  # it is damaged, so its suites stay unfinished
                theirs = journal.read(path)
                self._last_record = max(self._last_record, path.stat().st_mtime)
            self.journal.take(joined(self.journal.results, theirs))
        self._close(task)
        return set(theirs.selection.wanted)

    def _close(self, task: Task) -> None:
        with contextlib.suppress(FileNotFoundError):
            (self._folder(task) / LOG).replace(self._out / folder.LOGS / f"{task.job}-{task.number}.log")
        shutil.rmtree(self._folder(task), ignore_errors=True)
        self._tasks.remove(task)

    def _trouble(self, task: Task, state: State) -> str:
        said = "".join(path.read_text(errors="replace") for path in sorted(self._folder(task).glob(f"*{LOG}"))).strip()
        if state.name != "FAILED":
            return f"their Slurm task ended as {state.name}"
        if stage.ARRIVED in said:
            own = (line for line in reversed(said.splitlines()) if not line.startswith(("srun: ", "torchgate: ")))
            return next(own, f"their task {state}")[:500]
        if state.reason != EXITED:
            return f"Slurm could not start their task: {state.reason}"
        return f"a node could not write in {self._out}, which must be on a shared file system. {said[-300:]}".strip()

    def _folder(self, task: Task) -> Path:
        return self._out / folder.TASKS / f"{task.job}-{task.number}"
