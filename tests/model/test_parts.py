import functools
import itertools

import pytest
from torchgate.model.parts import join
from torchgate.model.results import EXIT, Outcome, Result, Status, SuiteResult
from torchgate.model.verdict import judge
from torchgate.runner import shards

from tests.support.results import ended

PASSED, CRASHED = Result(Outcome.PASSED, attempts=1), Result(Outcome.CRASHED, attempts=1)


def part(tests, digest="same", done=True):
    return SuiteResult("s", status=Status.RAN, reason="", tests=tests, parts=[digest], done=done)


@pytest.mark.parametrize(
    "other, done, failed, accepted",
    [
        (part({"b": PASSED}), True, 0, True),
        (part({}), True, 0, True),
        (part({"b": PASSED, EXIT: CRASHED}), True, 1, False),
        (part({"b": PASSED}, done=False), False, 0, False),
        (part({"b": PASSED}, digest="other tests"), False, 0, False),
        (SuiteResult("s"), False, 0, False),
        (SuiteResult("s", status=Status.DECLINED, reason="No", done=True), False, 0, False),
        (SuiteResult("s", status=Status.BROKEN, reason="ImportError", done=True), True, 0, False),
    ],
)
def test_a_suite_is_accepted_only_if_each_part_is_in_whichever_comes_first(other, done, failed, accepted):
    for parts in itertools.permutations([part({"a": PASSED, EXIT: PASSED}), other]):
        whole = functools.reduce(lambda ours, its: join(ours, its, 2), parts, SuiteResult("s"))
        results = ended(max_failed_tests=0, wanted=["s"], suites={("s", None): whole})
        assert (whole.done, whole.failed, judge(results).accepted) == (done, failed, accepted)


def test_each_test_is_in_one_part_with_its_group():
    tests = [f"T.test_{number}" for number in range(200)]
    groups = shards.groups(tests, [(50, 79)])
    parts, digests = zip(*(shards.part(tests, groups, number, 3) for number in range(3)))
    assert sorted(itertools.chain(*parts)) == sorted(tests) and min(map(len, parts)) > 40
    assert sum(set(tests[50:80]) <= set(each) for each in parts) == len(set(digests)) == 1
    assert digests[0] not in (shards.part(tests[1:], groups, 0, 3)[1], shards.part(tests, {}, 0, 3)[1])
