"""The ways of saving time, mixed at random. Each mix must end with the verdict of a fresh run on one core."""

import random
from dataclasses import dataclass

CHANGES = ("variable", "file", "package", "program")  # what can mend a project, until it is changed back


@dataclass(frozen=True)
class Mix:
    change: str  # if any: the first run meets a mended project, and later runs resume it
    budgets: tuple  # seconds, for the samples before the last run
    shards: bool
    forks: bool

    @property
    def pause(self):
        """The seconds of each ordinary test, so that a budget ends among them and a split is worth it."""
        return 0.8 if self.shards else 0.1

    def arguments(self, projects):
        jobs = 3 * len(projects) if self.shards else 2
        return ["--jobs", jobs] if self.forks else ["--jobs", jobs, "--no-fork"]


def draw(seed):
    rng = random.Random(seed)
    change = rng.choice(CHANGES) if rng.random() < 0.5 else ""
    budgets = tuple(rng.choice([3, 4]) for _ in range(rng.choice([0, 1, 1, 2])))
    return Mix(change, budgets, shards=rng.random() < 0.5, forks=rng.random() < 0.8)
