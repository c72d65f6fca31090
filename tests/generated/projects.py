"""A project is a function of its seed alone, and behaves the same in every run."""

import random
import signal
from dataclasses import dataclass

from tests.generated import ctest_projects, python_projects

KINDS = ("pytest", "pytorch-unittest", "pytorch-pytest", "ctest")
TURNS = (*KINDS, "pytorch-unittest")  # the cheapest has two


@dataclass(frozen=True)
class Project:
    seed: int
    kind: str
    name: str  # the names of its suites start with this
    files: dict
    traits: tuple
    depends_on_order: bool  # then the variable CALM takes away what one test does to the next
    stop: int  # the signal that one of its tests sends to torchgate when asked to, or 0

    @property
    def needs_one_process(self):
        """Whether it may be split, and its fault shows only if tests without a common fixture run together."""
        return self.kind.startswith("pytorch") and any(trait.startswith("death_on_nth_call") for trait in self.traits)


def generate(seed):
    rng = random.Random(seed)
    kind, name = TURNS[seed % len(TURNS)], f"test_{seed}x"
    module = ctest_projects if kind == "ctest" else python_projects
    draft = module.Draft(rng, name, kind)
    stop = rng.choice([signal.SIGTERM, signal.SIGINT, signal.SIGKILL]) if rng.random() < 0.2 else 0
    # Mostly one fault, since a second would reject the run even if the first were lost.
    traits = rng.sample(module.HARMLESS, rng.randint(1, 3)) + rng.sample(module.FAULTS, rng.choice([0, 1, 1, 1, 1, 2]))
    rng.shuffle(traits)
    traits += [module.interruption] * bool(stop)
    names = tuple(" ".join(filter(None, [trait.__name__, trait(draft)])) for trait in traits)
    return Project(seed, kind, name, draft.files(), names, draft.depends_on_order, int(stop))
