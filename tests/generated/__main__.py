"""Compare torchgate with the plain runners on generated projects. Exits with 1 if they disagree."""

import argparse
import contextlib
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path

from tests.generated.compare import Comparison
from tests.generated.projects import KINDS, generate
from tests.generated.runs import Tools

ROUND = 100  # projects at a time, with one run of torchgate for those of each kind


def batches(first, count):
    for start in range(first, first + count, ROUND):
        projects = [generate(seed) for seed in range(start, min(start + ROUND, first + count))]
        yield from filter(None, ([each for each in projects if each.kind == kind] for kind in KINDS))


def keep(project, batch, folder):
    """The project's own files, what its plain runner left, and torchgate's results for its batch."""
    others = {each.name for each in batch.projects if each is not project}

    def of_others(_, names):
        return [name for name in names if name == "__pycache__" or name.startswith(tuple(others))]

    shutil.copytree(batch.folder, folder, ignore=of_others, dirs_exist_ok=True)


def main():
    parser = argparse.ArgumentParser("python -m tests.generated", description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="that of the first project; the next has the next")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--keep", type=Path, required=True, help="gets a folder for each seed with a disagreement")
    options = parser.parse_args()
    if options.seed < 0 or options.count < 1:
        parser.error("the seed must be 0 or more, and the count 1 or more")
    sorts, seeds = Counter(), set()
    with tempfile.TemporaryDirectory() as scratch, contextlib.closing(Tools(Path(scratch))) as tools:
        comparison = Comparison(Path(scratch, "batches").resolve(), tools)
        for projects in batches(options.seed, options.count):
            for project, what, detail, batch in comparison.disagreements(projects):
                folder = options.keep / str(project.seed)
                if project.seed not in seeds:
                    shutil.rmtree(folder, ignore_errors=True)
                    print(f"seed {project.seed}, {project.kind}, kept in {folder}: {'; '.join(project.traits)}")
                print(f"    {what}: {detail}", flush=True)
                keep(project, batch, folder)
                sorts[what] += 1
                seeds.add(project.seed)
            shutil.rmtree(Path(scratch, "batches"))
    for sort, count in sorts.most_common():
        print(f"{count:5} {sort}")
    done = ", ".join(f"{count} {sort}" for sort, count in sorted(comparison.done.items()))
    print(f"{len(seeds)} of {options.count} projects disagree ({done})")
    return bool(seeds)


sys.exit(main())
