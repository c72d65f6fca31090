"""Which results a resume keeps: by table, and by breaking scripted runs at every record of their journals."""

import random

import pytest
from torchgate.config.rules.model import Layer, parse_rule
from torchgate.config.settings import Settings
from torchgate.model.results import Cause, Fingerprint, Outcome, Result
from torchgate.model.verdict import judge
from torchgate.pipeline.plan import VERSION
from torchgate.pipeline.resume import changes, is_void
from torchgate.runner.schedule import Machine
from torchgate.store import journal

from tests.support.virtual import (
    CRASHES,
    FAILS,
    HANGS,
    NEVER_ENDS,
    PASSES,
    SKIPS,
    TEARDOWN_FAILS,
    Node,
    Script,
    after,
    in_turn,
)


@pytest.mark.parametrize(
    "earlier, files, environment, changed",
    [
        ({"files": {"a": "1"}, "environment": {"X": "1"}}, {"a": "1"}, {"X": "1"}, []),
        ({"files": {"a": "1", "b": "1"}}, {"a": "2", "c": "1"}, {}, ["a", "b", "c"]),
        ({"environment": {"X": "1", "Y": "1"}}, {}, {"X": "2", "Z": "1"}, ["X", "Y", "Z"]),
        ({"written": {"w": "1"}}, {"w": "1"}, {}, []),
        ({"written": {"w": "1"}}, {}, {}, []),
        ({"written": {"w": "1"}}, {"w": "2"}, {}, ["w"]),
        ({"files": {"a": "1"}, "written": {"a": "2"}}, {"a": "2"}, {}, ["a"]),
        ({"environment": {VERSION: "0.2.0"}, "files": {"a": "1"}}, {}, {}, [VERSION]),
        ({"loaded": {"/no/such/library.so": "1"}}, {}, {}, ["/no/such/library.so"]),
    ],
)
def test_what_counts_as_a_change(earlier, files, environment, changed):
    assert changes(Fingerprint(**earlier), Fingerprint(files=files, environment=environment)) == changed


def rule(action, **more):
    return parse_rule({"suite": "s", "action": action, "reason": "Known", **more}, Layer.SITE, "here")


SKIPPED_BY_RULE = Result(Outcome.SKIPPED, by_rule=True)
XFAILED_BY_RULE = Result(Outcome.XFAILED, by_rule=True)


@pytest.mark.parametrize(
    "result, rules, void",
    [
        (Result(Outcome.PASSED, 10), [], False),
        (Result(Outcome.FAILED, 1), [], False),
        (Result(Outcome.FAILED, 1), [rule("xfail")], False),
        (Result(Outcome.SKIPPED, message="No GPU"), [], False),
        (Result(Outcome.NOT_RUN), [], True),
        (Result(Outcome.PASSED, 11), [], True),
        (Result(Outcome.PASSED, 11), [rule("timeout", timeout=20)], False),
        (Result(Outcome.PASSED, 6), [rule("timeout", timeout=5)], True),
        (Result(Outcome.TIMEOUT, 10), [], False),
        (Result(Outcome.TIMEOUT, 10), [rule("timeout", timeout=5)], False),
        (Result(Outcome.TIMEOUT, 10), [rule("timeout", timeout=20)], True),
        (Result(Outcome.FLAKY, 1, cause=Cause.TEST), [], False),
        (Result(Outcome.SKIPPED, message="Skipped by rule: as the test itself says"), [], False),
        (Result(Outcome.PASSED, 1), [rule("skip")], True),
        (SKIPPED_BY_RULE, [rule("skip")], False),
        (SKIPPED_BY_RULE, [rule("xfail")], True),
        (SKIPPED_BY_RULE, [], True),
        (XFAILED_BY_RULE, [rule("xfail")], False),
        (XFAILED_BY_RULE, [rule("xfail"), rule("skip")], True),
        (XFAILED_BY_RULE, [], True),
    ],
)
def test_which_results_are_void(result, rules, void):
    assert is_void(result, {each.action: each for each in rules}, Settings(test_timeout=10)) == void


def test_a_finished_run_is_kept_until_a_file_changes(tmp_path):
    node = Node({"s": Script({"a": PASSES, "b": FAILS})})
    for digest, ran in [("1", [["a", "b"]]), ("1", []), ("2", [["a", "b"]])]:
        assert (judge(node.run(tmp_path, files={"f": digest}, retries=0)).failed, node.histories()) == (1, ran)


def steady_suite(chance):
    """How its tests end depends only on their process, so that every run of it has the same failures."""
    ends = [PASSES] * 8 + [SKIPS, FAILS, CRASHES, NEVER_ENDS]
    tests = {f"t{number}": chance.choice(ends) for number in range(chance.randint(2, 7))}
    names, fixtures = list(tests), []
    if chance.random() < 0.6:  # a fixture, which one test leaves in a state that hurts the last
        first, last = sorted(chance.sample(range(len(names)), 2))
        fixtures.append((first, last))
        tests.update(dict.fromkeys(names[first:last], PASSES))
        tests[names[last]] = after(names[first], chance.choice([TEARDOWN_FAILS, CRASHES, NEVER_ENDS, FAILS]))
    code, culprit = chance.choice([0, 0, -6, HANGS]), chance.choice(names)
    may_die = any(callable(end) or end in (CRASHES, NEVER_ENDS) for end in tests.values())  # and so hide the culprit
    can_fork = chance.random() < 0.5
    return Script(tests, lambda history: code if may_die or culprit in history else 0, fixtures, can_fork=can_fork)


def lucky_suite(chance):
    """Its faults show only once."""
    ends = [PASSES] * 3 + [FAILS, CRASHES, NEVER_ENDS, TEARDOWN_FAILS]
    tests = {f"t{number}": in_turn(chance.choice(ends), PASSES) for number in range(chance.randint(2, 6))}
    return Script(tests, in_turn(chance.choice([0, -6]), 0), can_fork=chance.random() < 0.5)


def breaks(folder, suite, seed):
    """Gives the results of the whole run, of the part before the break, and of the resume from there."""
    chance, path = random.Random(seed), folder / journal.FILE
    node = Node({name: suite(chance) for name in "st"[: chance.randint(1, 2)]}, Machine(chance.randint(1, 3), 1 << 40))
    settings = {"retries": chance.randint(0, 2), "test_timeout": 2}
    whole = node.run(folder, **settings)
    lines = path.read_bytes().splitlines(keepends=True)
    for cut in (at for at, line in enumerate(lines) if b'"record": "ProcessEnded"' not in line):
        path.write_bytes(b"".join(lines[:cut]) + lines[cut][:15])
        yield whole, journal.read(path), node.run(folder, **settings)


def named(results, holds):
    suites = results.suites.values()
    return {(suite.name, test) for suite in suites for test, result in suite.tests.items() if holds(result)}


def counts(result):
    return result.attempts and result.outcome.counts


@pytest.mark.parametrize("seed", range(30))
def test_a_run_broken_at_any_record_ends_like_a_fresh_one(tmp_path, seed):
    for cut, (whole, part, resumed) in enumerate(breaks(tmp_path, steady_suite, seed)):
        assert not judge(part).accepted
        assert (named(resumed, counts), judge(resumed).reasons) == (named(whole, counts), judge(whole).reasons), cut


@pytest.mark.parametrize("seed", range(15))
def test_a_failure_from_before_a_break_is_not_lost_though_it_never_comes_back(tmp_path, seed):
    for cut, (_, part, resumed) in enumerate(breaks(tmp_path, lucky_suite, seed)):
        assert named(part, counts) <= named(resumed, lambda result: result.has_failed), cut
        assert resumed.fingerprint.retries or named(part, counts) <= named(resumed, counts), cut
        assert not named(resumed, lambda result: result.outcome is Outcome.NOT_RUN), cut
