"""Decides whether a suite's exit must be seen, or replayed. Pure."""

from __future__ import annotations

from dataclasses import dataclass, field

from torchgate.model.results import EXIT, Result
from torchgate.runner.retries import History, Round


@dataclass
class Exits:
    may_replay: bool
    is_seen: bool = False  # whether any process of the suite has got past its last test
    bad: list[History] = field(default_factory=list)  # the processes that are still to be replayed

    def resume(self, earlier: Result | None, tests: History) -> None:
        """Which process ended badly before a resume is not known, so the replay has all the tests."""
        if earlier and earlier.outcome.counts:
            self.may_replay &= earlier.attempts == 1
            self.bad.append(tests)

    def next_round(self) -> Round | None:
        if not self.is_seen:  # neither an empty listing nor a crash may hide a bad exit, or a second run of tests
            self.is_seen = True
            return Round()  # a process with no tests
        if not (self.may_replay and self.bad):
            return None
        self.may_replay = False  # until this replay has ended well
        return Round(self.bad.pop(), [EXIT], is_replay=True, new_interpreter=True)

    def ended_badly(self, history: History, within: Round) -> None:
        self.is_seen = True
        self.bad.append(history)
        self.may_replay &= not within.is_replay

    def ended_well(self, history: History, within: Round) -> bool:
        """Returns whether that forgives the suite's bad exits."""
        self.is_seen = True
        if EXIT not in within.retried or list(history) != list(within.tests):
            return False
        self.may_replay = True
        return not self.bad
