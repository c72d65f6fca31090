"""What must agree. Each comparison yields a few words for each thing that does not."""

import itertools
import random
from collections import Counter
from typing import NamedTuple

from tests.generated import mixes
from tests.generated.projects import Project
from tests.generated.runs import Batch, Plain, Trouble, figures

NO_LIMIT = 1000
MIXED_TOGETHER = 10  # projects


def with_plain(project, judged, plain, calm):
    """`calm` is the plain run without the effects of order. A failure that only they cause may be forgiven."""
    if not calm.passes and not judged.rejected:
        yield "accepts what fails"
    elif plain.passes and judged.rejected:
        yield "rejects what passes"
    elif judged.failed < calm.failed:
        yield "counts too few failures"
    elif plain.whole and not plain.fixtures and not project.depends_on_order and judged.failed > plain.failed:
        yield "counts too many failures"
    if plain.total is not None and judged.total != plain.total:
        yield "has another total"
    elif plain.passes and (judged.skipped, judged.xfailed) != (plain.skipped, plain.xfailed):
        yield "has other skips or xfails"


def with_fresh(project, resumed, fresh):
    if resumed.rejected != fresh.rejected:
        yield f"{'rejects' if resumed.rejected else 'accepts'}, unlike a fresh run"
    elif resumed.total != fresh.total or (resumed.failed != fresh.failed and not project.depends_on_order):
        yield "has other counts than a fresh run"


def with_samples(samples, fresh):
    if not fresh.rejected and any(sample.rejected for sample in samples):
        yield "has a sample that invents a failure"
    if any(earlier.rejected and not later.rejected for earlier, later in zip(samples, samples[1:])):
        yield "has a sample that drops the failure of the one before"


def with_source(judged, plain, countable):
    """Of a report on what the plain runner left."""
    if not plain.looks_good and not judged.rejected:
        yield "accepts what fails" if plain.whole else "accepts what is not whole"
    elif plain.looks_good and plain.total > plain.skipped and judged.rejected:
        yield "rejects what passes"
    elif (
        countable
        and plain.whole
        and not plain.fixtures
        and (judged.total, judged.failed) != (plain.total, plain.failed)
    ):
        yield "has other counts"


class Disagreement(NamedTuple):
    project: Project
    what: str
    detail: str
    batch: Batch  # which has the files


class Comparison:
    def __init__(self, folder, tools):
        self._folder, self._tools = folder, tools
        self._numbers = itertools.count()
        self.done = Counter()  # how many comparisons of each sort

    def _batch(self, projects):
        return Batch(self._folder / str(next(self._numbers)), projects, self._tools)

    def disagreements(self, projects):
        batch = self._batch(projects)
        fresh = yield from self._narrowed(batch, Batch.fresh, "run")
        for project in projects:
            yield from self._with_plain(batch, project, fresh.get(project.seed))
        if stopping := [project for project in projects if project.stop and project.seed in fresh]:
            batch = self._batch(stopping)
            resumed = yield from self._narrowed(batch, Batch.resumed, "resumed run")
            self.done["interruptions"] += batch.interruptions
            for project in (project for project in stopping if project.seed in resumed):
                ours, theirs = resumed[project.seed], fresh[project.seed]
                for what in with_fresh(project, ours, theirs):
                    yield Disagreement(project, f"resumed run {what}", _both(ours, theirs), batch)

        judged = [project for project in projects if project.seed in fresh]
        for start in range(0, len(judged), MIXED_TOGETHER):
            yield from self._mixed(judged[start : start + MIXED_TOGETHER], fresh)

    def _mixed(self, projects, fresh):
        batch, mix = self._batch(projects), mixes.draw(projects[0].seed)
        stages = yield from self._narrowed(batch, lambda batch: batch.mixed(mix), "mixed run")
        self.done["splits"] += batch.splits
        self.done["partial samples"] += batch.partial_samples
        self.done["changes"] += len(projects) if mix.change else 0
        for project in (project for project in projects if project.seed in stages):
            *samples, last = stages[project.seed]
            theirs = fresh[project.seed]
            found = list(with_samples(samples, theirs))
            if not (project.needs_one_process and last.total == theirs.total):
                found += with_fresh(project, last, theirs)
            for what in found:
                yield Disagreement(project, f"mixed run {what}", f"{mix}: {_both(last, theirs)}", batch)

    def _narrowed(self, batch, run, sort):
        """Returns the results by seed. If the run as a whole goes wrong, each project gets one of its own."""
        try:
            return run(batch)
        except Trouble as trouble:
            results = {}
            for project in batch.projects if len(batch.projects) > 1 else ():
                results |= yield from self._narrowed(self._batch([project]), run, sort)
            if len(results) == len(batch.projects) or len(batch.projects) == 1:
                seeds = [project.seed for project in batch.projects]
                yield Disagreement(batch.projects[0], f"{sort} ends badly", f"{trouble}, with seeds {seeds}", batch)
            return results

    def _with_plain(self, batch, project, judged):
        plain, log, xml = batch.plain(project, "plain")
        calm = batch.plain(project, "calm", CALM="1")[0] if project.depends_on_order else plain
        self.done["passing" if plain.passes else "failing"] += 1
        for what in with_plain(project, judged, plain, calm) if judged else ():
            yield Disagreement(project, f"run {what}", _both(judged, plain if calm.passes else calm), batch)
        for sort, path, source in _sources(batch, project, plain, log, xml):
            self.done["reports"] += 1
            try:
                judged = batch.report(path, 0 if source.whole else NO_LIMIT)
            except Trouble as trouble:
                yield Disagreement(project, f"report of {sort} ends badly", str(trouble), batch)
                continue
            for what in with_source(judged, source, _countable(project, sort)):
                yield Disagreement(project, f"report of {sort} {what}", _both(judged, source), batch)


def _both(ours, theirs):
    return f"({figures(ours)}) against ({figures(theirs)})"


def _runs_on(project):
    """A forked child that raises goes on with the rest of the tests, and prints a summary of its own."""
    return bool({"failing_child fail()", "failing_child sys.exit(1)"}.intersection(project.traits))


def _countable(project, sort):
    if project.kind == "ctest":  # its XML has nothing to tell namesakes apart by
        return not any("namesake" in trait for trait in project.traits)
    return sort == "XML" or not _runs_on(project)


def _sources(batch, project, plain, log, xml):
    """Files for `torchgate report`, each with the run that it shows."""
    if xml.exists() and (plain.whole or not _runs_on(project)):
        yield "XML", xml.parents[2], plain
    if project.kind == "ctest":  # its log is not among the things that torchgate reads
        return
    if plain.whole or not _runs_on(project):
        yield "a log", log, plain
    if not plain.whole or not plain.total or _runs_on(project):
        return
    lines, cut = log.read_bytes().splitlines(keepends=True), Plain(plain.code)
    rng, is_pytest = random.Random(project.seed), project.kind != "pytorch-unittest"
    summary = max(n for n, line in enumerate(lines) if line.startswith(b"==" if is_pytest else b"Ran "))
    edits = [
        ("a log with timestamps", [b"2025-01-02T03:04:05.6789012Z " + line for line in lines], plain),
        ("a log without its end", lines[: rng.randint(1, summary)], cut),
        *[("a log without its start", lines[rng.randint(1, summary) :], cut)] * is_pytest,
    ]
    sort, kept, source = rng.choice(edits)
    log.with_name("edited.txt").write_bytes(b"".join(kept))
    yield sort, log.with_name("edited.txt"), source
    if plain.failed and is_pytest and rng.random() < 0.5:
        stopped, log, _ = batch.plain(project, "stopped", "-x")
        if not stopped.whole:
            yield "a log with -x", log, stopped
