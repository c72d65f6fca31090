"""Tests are letters here."""

from collections import deque

import pytest
from torchgate.model import retries
from torchgate.model.results import UNRUN, Cause, Outcome, Result
from torchgate.runner.shards import Sharding, groups

STATES = {
    "-": UNRUN,
    "P": Result(Outcome.PASSED, attempts=1, settled=True),
    "p": Result(Outcome.PASSED, attempts=1),
    "F": Result(Outcome.FAILED, attempts=1, cause=Cause.TEST, settled=True),
    "f": Result(Outcome.FAILED, attempts=1, cause=Cause.TEST),
    "c": Result(Outcome.CRASHED, attempts=1, cause=Cause.CRASH),
    "s": Result(Outcome.SKIPPED, attempts=1),
}


def sharding(*fixtures, is_allowed=True):
    return Sharding(is_allowed, groups("abcdef", fixtures))


@pytest.mark.parametrize(
    "fixtures, leaders",
    [
        ([], "------"),
        ([(2, 2)], "--c---"),
        ([(0, 1), (2, 3)], "aacc--"),
        ([(0, 2), (2, 4)], "aaaaa-"),
        ([(2, 3), (1, 4)], "-bbbb-"),
        ([(0, 3), (1, 1), (3, 5)], "aaaaaa"),
        ([[4, 5], [4, 5]], "----ee"),
    ],
)
def test_fixtures_that_overlap_make_one_group(fixtures, leaders):
    found = groups("abcdef", fixtures)
    assert "".join(found.get(test, "-") for test in "abcdef") == leaders


@pytest.mark.parametrize(
    "states, fixtures, skipped, due",
    [
        ("----", [], "", "abcd"),
        ("PFPP", [], "", ""),
        ("Ppf-", [], "", "bcd"),
        ("PPP-", [(1, 3)], "", "bcd"),
        ("Ppc-", [], "", "bcd"),
        ("-s--", [], "bc", "ad"),
        ("PsPP", [(0, 2)], "b", ""),
        ("P-PP", [(0, 2)], "b", "ac"),
    ],
)
def test_what_is_due(states, fixtures, skipped, due):
    results = dict(zip("abcd", map(STATES.get, states)))
    assert "".join(retries.due(results, groups("abcd", fixtures), set(skipped))) == due


@pytest.mark.parametrize(
    "tests, fixtures, kept, taken",
    [
        ("", [], "", ""),
        ("a", [], "a", ""),
        ("ab", [], "a", "b"),
        ("abcde", [], "ab", "cde"),
        ("abcdef", [(1, 3)], "abcd", "ef"),
        ("abcdef", [(1, 5)], "a", "bcdef"),
        ("abcdef", [(0, 5)], "abcdef", ""),
        ("cdef", [(0, 4)], "cde", "f"),
    ],
)
def test_a_shard_is_cut_near_its_middle_and_never_in_a_group(tests, fixtures, kept, taken):
    shard = deque(tests)
    assert ("".join(sharding(*fixtures).split(shard)), "".join(shard)) == (taken, kept)


@pytest.mark.parametrize(
    "is_allowed, tests, mean, silence, last, worth",
    [
        (True, 4, 1, 0, 0, True),
        (False, 4, 1, 0, 0, False),
        (True, 3, 1, 0, 0, False),
        (True, 1, 100, 0, 0, False),
        (True, 2, 0, 4, 0, True),
        (True, 999, 0, 1.5, 0, False),
        (True, 2, 0, 0, 8, True),
        (True, 2, 0, 0, 4, False),
    ],
)
def test_a_split_must_repay_a_process_that_costs_a_second(is_allowed, tests, mean, silence, last, worth):
    policy = sharding(is_allowed=is_allowed)
    policy.count(last)
    assert policy.is_worth_splitting(tests, mean, silence, cost=1) == worth


@pytest.mark.parametrize(
    "is_allowed, between, seconds, cost, ends",
    [
        (True, "ab", 600, 1, False),
        (True, "ab", 601, 1, True),
        (False, "ab", 9999, 1, False),
        (True, "bc", 9999, 1, False),
        (True, "cd", 601, 1, True),
        (True, "ab", 1000, 20, False),
        (True, "ab", 1001, 20, True),
    ],
)
def test_when_a_process_has_run_long_enough(is_allowed, between, seconds, cost, ends):
    assert sharding((1, 2), is_allowed=is_allowed).ends_process(*between, seconds, cost) == ends
