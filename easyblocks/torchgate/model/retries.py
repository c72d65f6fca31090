"""The whole policy of retries: what runs again and how, and what outcome a test's attempts add up to. Pure.

A pass forgives a failure only if it was a fair repeat. For a failure in the test itself, that is any run of the same
case. A crash, a timeout, or a failed teardown may be the work of the tests that ran earlier in the process,
so there it is a replay: the same tests in the same order, in a new interpreter. The same holds for a bad exit.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Callable

from torchgate.model.failures import Kind, diagnose
from torchgate.model.results import EXIT, Cause, Evidence, Outcome, Result
from torchgate.model.verdict import plural, some

History = Sequence[str]  # the tests that one process has run, in order
EXCLUSIVE_CAUSES = (Cause.MEMORY, Cause.PORT)
ISOLATING_IMPORTS = 8  # for each suite: how often a retry may start a new interpreter just to get away from a failure


def after(state: Result, attempt: Result) -> Result:
    """A test's state after one more attempt. Only a pass undoes a failure; a skip proves nothing."""
    if state.attempts == 0:
        return attempt._replace(attempts=1)
    if attempt.outcome in (Outcome.PASSED, Outcome.XFAILED):
        message = f"{state.outcome.value}: {state.message}"
        attempt = attempt._replace(outcome=Outcome.FLAKY, message=message, cause=state.cause, by_rule=False)
        attempt = attempt._replace(failed_as=state.failed_as or state.outcome)
    elif state.needs_replay and not attempt.needs_replay:
        attempt = attempt._replace(cause=Cause.TEARDOWN if state.cause is Cause.TEARDOWN else Cause.CRASH)
    kept = state if attempt.outcome in (Outcome.SKIPPED, Outcome.NOT_RUN) else attempt
    evidence = state.evidence if state.evidence.confirms else Evidence.UNTRIED
    settled = state.settled and not kept.needs_replay
    return kept._replace(attempts=state.attempts + 1, settled=settled, evidence=evidence)


def due(results: Mapping[str, Result], groups: Mapping[str, str], skipped: Collection[str]) -> list[str]:
    """The tests that need a first attempt. A result holds only if it is settled, and so are those of its group."""
    unsettled = set()
    for test, result in results.items():
        holds = result.attempts if test in skipped else result.settled
        if not holds:
            unsettled.add(groups.get(test, test))
    return [test for test in results if groups.get(test, test) in unsettled and test not in skipped]


def settled(history: History, results: Mapping[str, Result]) -> list[str]:
    """The tests of a process that has ended well whose results hold, also after a resume."""
    if any(results[test].needs_replay for test in history):
        return []
    return [test for test in history if results[test].attempts]


@dataclass(frozen=True)
class Round:
    """Tests to run, in this order."""

    tests: History = ()
    retried: Collection[str] = ()  # those of them whose failure a pass may forgive
    is_first: bool = False  # first attempts, and not retries
    is_replay: bool = False  # they must all run in one process
    new_interpreter: bool = False
    exclusive: bool = False  # with the machine to themselves
    isolate: bool = False  # a process ends at its first failure


@dataclass
class _Failure:
    left: int  # retries
    case: str
    history: History | None = None  # to replay; empty if it is from before a resume, and None if any run will do
    only_replays: bool = False  # running it alone would show nothing
    passes_alone: bool = False
    timed_out: bool = False


@dataclass
class Exits:
    """Whether a suite's exit must be seen, or replayed."""

    may_replay: bool
    is_seen: bool = False  # whether any process of the suite has got past its last test
    bad: list[History] = field(default_factory=list)  # the processes that are still to be replayed

    def resume(self, earlier: Result | None, tests: History) -> None:
        """Which process ended badly before a resume is not known, so the replay has all the tests."""
        if earlier and earlier.outcome.counts:
            self.may_replay &= earlier.attempts == 1 and not earlier.is_final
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


class Retries:
    """The failures of one suite that have not been forgiven."""

    def __init__(self, allowed: Callable[[str], int], may_pollute: bool = True) -> None:
        self.allowed = allowed  # the retries that a test may have
        self.exclusive: set[str] = set()  # tests that need the machine to themselves
        self.exits = Exits(may_replay=allowed(EXIT) > 0, is_seen=True)
        self.expected_seconds = 0.0  # of all the retries that the failures so far may get
        self._order: Sequence[str] = ()
        self._failures: dict[str, _Failure] = {}
        self._inherited: set[str] = set()  # failures from before a resume
        self._passed_this_time: dict[str, Result] = {}  # those of them that may have been a fixture's
        self._was_isolated = False
        self._imports_left = ISOLATING_IMPORTS if may_pollute else 0

    def first_round(self, results: Mapping[str, Result], due: History, afresh: bool) -> Round:
        """It takes over the failures from before a resume, with all their retries if afresh."""
        self._order = list(results)
        for test, result in results.items():
            if result.attempts and result.outcome.counts:
                self._failures[test] = _Failure(self._left_after(test, result, afresh), result.case)
                self._note(test, result, ())
        self._inherited = set(self._failures)
        return Round(due, {test for test, failure in self._failures.items() if failure.left > 0}, is_first=True)

    def _left_after(self, test: str, result: Result, afresh: bool) -> int:
        if result.is_final:
            return 0
        allowed = min(1, self.allowed(test)) if result.outcome is Outcome.TIMEOUT else self.allowed(test)
        return max(1, allowed) if afresh else allowed + 1 - result.attempts

    @property
    def are_due(self) -> bool:
        return any(failure.left > 0 for failure in self._failures.values())

    def exhausted(self) -> list[str]:
        """The failures that nothing can forgive any more."""
        return [test for test, failure in self._failures.items() if failure.left <= 0 and not failure.passes_alone]

    def next_round(self, can_fork: bool) -> Round | None:
        """Once the first attempts are over."""
        shared = self._round(self._failures.keys() - self.exclusive, can_fork, exclusive=False)
        return shared or self._round(self.exclusive, can_fork=False, exclusive=True) or self.exits.next_round()

    def early_failures(self) -> set[str]:
        """Those that can be retried beside the first attempts."""
        return self._failures.keys() - self.exclusive - self._inherited

    def early_round(self, can_fork: bool) -> Round | None:
        return self._round(self.early_failures(), can_fork, exclusive=False)

    def _round(self, tests: Collection[str], can_fork: bool, exclusive: bool) -> Round | None:
        if not tests:
            return None
        # Backwards, so that a test that pollutes its process comes after its victims.
        waiting = [test for test in reversed(self._order) if test in tests and test in self._failures]
        failures = {test: self._failures[test] for test in waiting}
        return self._retry(failures, can_fork, exclusive) or self._replay(failures, exclusive)

    def _retry(self, failures: dict[str, _Failure], can_fork: bool, exclusive: bool) -> Round | None:
        due = [
            test for test, each in failures.items() if each.left > 0 and not (each.only_replays or each.passes_alone)
        ]
        # A test's last retry is in a new interpreter. It waits for those of the others, so that one serves them all.
        early = [test for test in due if failures[test].left > 1]
        if not (tests := early or due):
            return None
        for test in tests:
            failures[test].left -= 1
        forks = can_fork and bool(early)
        isolate = forks or exclusive or not self._was_isolated
        self._was_isolated |= forks
        return Round(tests, set(tests), new_interpreter=not forks, exclusive=exclusive, isolate=isolate)

    def _replay(self, failures: dict[str, _Failure], exclusive: bool) -> Round | None:
        due = {
            test: each for test, each in failures.items() if each.passes_alone or (each.only_replays and each.left > 0)
        }
        if not due:
            return None
        history = next(iter(due.values())).history
        retried = {test for test, failure in due.items() if failure.history is history}
        for test in retried:
            due[test].left = 0 if due[test].passes_alone else due[test].left - 1
            due[test].passes_alone = False
        return Round(history or (), retried, is_replay=True, new_interpreter=True, exclusive=exclusive)

    def weigh(self, test: str, attempt: Result, before: Result, history: History, within: Round) -> Result | None:
        """The attempt as it is to be recorded, or None if it changes nothing. The history ends with the test."""
        failure = self._failures.get(test)
        if failure and failure.history is not None and not failure.history:
            failure.history = history  # a resumed run repeats the process that it did not see
        if attempt.outcome.counts and attempt.outcome is not Outcome.NOT_RUN:
            return self._failed(test, attempt, before, history, within)
        if not before.attempts:
            return attempt
        if not failure or test not in within.retried:
            if within.is_first and before.needs_replay:
                self._passed_this_time[test] = attempt
            return None
        if attempt.outcome in (Outcome.SKIPPED, Outcome.NOT_RUN):
            return attempt  # which uses up a retry, and forgives nothing
        if failure.case and attempt.case != failure.case:  # a process that died did not say which it ran
            return None
        if failure.history is not None and list(history) != list(failure.history[: len(history)]):
            failure.passes_alone = not within.is_replay
            return None
        del self._failures[test]
        return attempt

    def _failed(self, test: str, attempt: Result, before: Result, history: History, within: Round) -> Result | None:
        is_known = test in self._failures or before.outcome is Outcome.FLAKY
        if within.is_replay and is_known and test not in within.retried and not attempt.needs_replay:
            return None  # a failure that depends on order is bound to come back in a replay
        if test not in self._failures:
            # What first fails in a replay gets no retry: it has had a pass already, and that did not last.
            left = 0 if within.is_replay else self.allowed(test)
            self._failures[test] = _Failure(left, attempt.case)
            self.expected_seconds += left * attempt.seconds
        failure = self._failures[test]
        self._note(test, attempt, history)
        if diagnose(test, before).kind is Kind.WRONG is not diagnose(test, attempt).kind:
            return attempt._replace(outcome=before.outcome, message=before.message)  # a race may miss by less next time
        if not within.is_replay or test not in within.retried or failure.only_replays:
            return attempt
        earlier = f"The replay ran {plural(len(history) - 1, 'test')} before it: {some(list(history[:-1]))}"
        return attempt._replace(message=f"It passes alone, but not in a replay. {attempt.message}\n{earlier}")

    def _note(self, test: str, attempt: Result, history: History) -> None:
        failure = self._failures[test]
        if attempt.needs_replay and failure.history is None:
            failure.history = history
            failure.only_replays = attempt.cause in (Cause.TEARDOWN, Cause.GROUP)
        if attempt.outcome is Outcome.TIMEOUT:
            failure.left = min(failure.left, 0 if failure.timed_out else 1)
            failure.timed_out = True
        if attempt.cause in EXCLUSIVE_CAUSES:
            self.exclusive.add(test)

    def moved(self, attempt: Result, history: History, within: Round) -> dict[str, Result]:
        """The earlier failures that this attempt takes the place of, each with its new result.

        A fixture's failure is put down to the last test before it, which is another once more tests have run.
        """
        if not (within.is_first and attempt.needs_replay):
            return {}
        tests = [test for test in self._passed_this_time if test in history]
        for test in tests:
            del self._failures[test]
        return {test: self._passed_this_time.pop(test) for test in tests}

    def give_up(self, test: str) -> None:
        self._failures[test].left = 0

    def isolate_next(self, within: Round, is_cheap: bool) -> bool:
        """Whether the next process ends at its first failure, which uses up an import. Mass failure must stay cheap."""
        isolate = within.isolate and self._imports_left > 0
        if isolate and not is_cheap:
            self._imports_left -= 1
        return isolate
