"""Tests are letters here. A process is its tests, and then . for a good exit, ! for a bad one, or ? for none."""

import pytest
from torchgate.model.retries import Exits, Round


@pytest.mark.parametrize(
    "may_replay, first, later, asked, forgiven",
    [
        (True, "ab.", "", [], False),
        (True, "ab?", ".", [""], False),
        (True, "ab?", "?", [""], False),
        (True, "ab?", "! !", ["", ""], False),
        (False, "ab?", "!", [""], False),
        (False, "ab!", "", [], False),
        (True, "ab!", "ab.", ["ab"], True),
        (True, "ab!", "ab!", ["ab"], False),
        (True, "ab!", "a?", ["ab"], False),
        (True, "ab!", "a.", ["ab"], False),
        (True, "ab! ab.", "ab!", ["ab"], False),
        (True, "ab! cd!", "cd. ab.", ["cd", "ab"], True),
        (True, "ab! cd!", "cd. ab!", ["cd", "ab"], False),
        (True, "ab! cd!", "cd!", ["cd"], False),
        (True, "ab! cd!", "c?", ["cd"], False),
    ],
)
def test_every_bad_exit_needs_a_whole_replay_that_ends_well(may_replay, first, later, asked, forgiven):
    exits, rounds, answers = Exits(may_replay), [], later.split()

    def end(process, within):
        *history, how = process
        if how == "!":
            exits.ended_badly(history, within)
        return how == "." and exits.ended_well(history, within)

    forgiving = [end(process, Round(process[:-1], is_first=True)) for process in first.split()]
    while within := exits.next_round():
        assert not within.tests or (within.is_replay and within.new_interpreter)
        rounds.append("".join(within.tests))
        forgiving.append(end(answers.pop(0), within))
    assert (rounds, answers, any(forgiving)) == (asked, [], forgiven)
