"""The retry policy alone. A script says how each attempt ends, in the order in which they are made."""

import pytest
from torchgate.model.results import UNRUN, Cause, Outcome, Result
from torchgate.model.retries import Retries, after

ENDS = {
    ".": Result(Outcome.PASSED, case="same"),
    "o": Result(Outcome.PASSED, case="other"),
    "s": Result(Outcome.SKIPPED),
    "F": Result(Outcome.FAILED, cause=Cause.TEST, case="same"),
    "D": Result(Outcome.ERROR, cause=Cause.TEARDOWN),
    "C": Result(Outcome.CRASHED, cause=Cause.CRASH),
    "T": Result(Outcome.TIMEOUT, cause=Cause.CRASH),
    "M": Result(Outcome.ERROR, cause=Cause.MEMORY),
}


def play(scripts, retries=2, bad_exits=0):
    """Returns the outcomes, and the rounds: ! marks a replay, + a new interpreter and ^ the whole machine."""
    policy, ends = Retries(lambda _: retries), {test: iter(text) for test, text in scripts.items()}
    results, rounds, exit = dict.fromkeys(scripts, UNRUN), [], []
    within = policy.first_round(results, list(scripts), afresh=False)
    exits = policy.exits
    exits.is_seen = False
    while within:
        marks = "!" * within.is_replay or "+" * within.new_interpreter
        rounds.append("".join(within.tests) + marks + "^" * within.exclusive)
        history = []
        for test in within.tests:
            history.append(test)
            attempt = ENDS[next(ends[test])]
            if weighed := policy.weigh(test, attempt, results[test], history, within):
                results[test] = after(results[test], weighed)
            if attempt.cause is Cause.CRASH:
                history = []
                if within.is_replay:
                    break
        if (bad_exits := bad_exits - 1) >= 0:
            exits.ended_badly(history, within)
            exit = ["exit"]
        elif exits.ended_well(history, within):
            exit = ["forgiven"]
        within = policy.next_round(can_fork=True)
    assert not any(next(each, None) for each in ends.values())
    return " ".join([*(result.outcome.value for result in results.values()), *exit]), " ".join(rounds)


@pytest.mark.parametrize(
    "a, b, retries, outcomes, rounds",
    [
        (".", ".", 2, "passed passed", "ab"),
        (".", "F", 0, "passed failed", "ab"),
        ("FFF", "F.", 2, "failed flaky", "ab ba a+"),
        (".", "Fss", 2, "passed failed", "ab b b+"),
        (".", "Foo", 2, "passed failed", "ab b b+"),
        (".", "M.", 2, "passed flaky", "ab b+^"),
        ("...", "DDD", 2, "passed error", "ab ab! ab!"),
        ("...", "DD.", 2, "passed flaky", "ab ab! ab!"),
        ("...", "DFF", 2, "passed failed", "ab ab! ab!"),
        (".", "CCC", 2, "passed crashed", "ab b b+"),
        ("..", "C..", 2, "passed flaky", "ab b ab!"),
        ("..", "C.C", 5, "passed crashed", "ab b ab!"),
        ("..", "CF.C", 2, "passed crashed", "ab b b+ ab!"),
        ("C.", ".", 1, "flaky passed", "ab a+"),
        (".F", "C..", 2, "failed flaky", "ab b ab!"),
        (".C", "C.", 2, "crashed crashed", "ab b ab!"),
        ("F.F", "C..", 2, "flaky flaky", "ab ba ab!"),
        (".", "TT", 5, "passed timeout", "ab b+"),
        ("..", "T.T", 5, "passed timeout", "ab b+ ab!"),
    ],
)
def test_what_is_retried_and_what_is_forgiven(a, b, retries, outcomes, rounds):
    assert play({"a": a, "b": b}, retries) == (outcomes, rounds)


@pytest.mark.parametrize(
    "a, retries, bad_exits, outcomes, rounds",
    [
        (".", 0, 1, "passed exit", "a"),
        ("..", 2, 2, "passed exit", "a a!"),
        ("..", 2, 1, "passed forgiven", "a a!"),
        (".F", 2, 1, "failed forgiven", "a a!"),
        (".C", 2, 1, "crashed exit", "a a!"),
    ],
)
def test_a_bad_exit_is_replayed_once(a, retries, bad_exits, outcomes, rounds):
    assert play({"a": a}, retries, bad_exits) == (outcomes, rounds)
