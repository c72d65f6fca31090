"""The events that make no sense are refused, and the others read back as they were written."""

import pytest
from torchgate.model import events
from torchgate.model.results import Cause, Evidence, Fingerprint, Limits, Origin, Outcome, Selection, Span, Status
from torchgate.store import journal

KEY = "s", None
LISTED, FAILED = events.Listed(KEY, ["a", "b"]), events.Attempted(KEY, "a", Outcome.FAILED, 1, "no", Cause.TEST)


@pytest.mark.parametrize(
    "before, impossible",
    [
        ([LISTED, events.Broke(KEY, "no")], LISTED),
        ([events.Broke(KEY, "no")], events.Declined(KEY, "no")),
        ([events.Broke(KEY, "no")], events.NotChosen(KEY, "no", 1)),
        ([LISTED, FAILED], events.LeftOut(KEY, ["a"])),
        ([LISTED, FAILED], events.Dropped(KEY)),
        ([LISTED, FAILED, events.SuiteForgotten(KEY)], events.NotChosen(KEY, "no", 1)),
        ([], events.Finished(KEY)),
    ],
)
def test_an_impossible_event_changes_neither_the_results_nor_the_journal(tmp_path, before, impossible):
    with journal.Journal(tmp_path) as opened:
        for event in (events.Registered(KEY, "log"), *before):
            opened.add(event)
        with pytest.raises(events.Impossible):
            opened.add(impossible)
    assert journal.read(tmp_path / journal.FILE) == opened.results


def test_results_read_back_with_their_types(tmp_path):
    began = events.Began(Origin(facts={"gpus": 1}), Limits(max_wrong=0), Selection(parts={"s": (0, 2)}))
    story = [began, events.Fingerprinted(Fingerprint("build")), events.Loaded({"/lib.so": "1"})]
    story += [events.Registered(KEY, "log"), LISTED, FAILED, events.Examined(KEY, "a", Evidence.RACE)]
    story += [events.ProcessEnded(KEY, Span(0, 1, 1, 9)), events.TriedOnReference(KEY, {"a": Outcome.PASSED})]
    with journal.Journal(tmp_path) as opened:
        for event in (*story, events.Finished(KEY), events.Ended(2, "it got SIGTERM")):
            opened.add(event)
        opened.add(events.Replaced("s", [opened.results.suites[KEY]]))
    read = journal.read(tmp_path / journal.FILE)
    suite = read.suites[KEY]
    assert read == opened.results
    assert suite.status is Status.RAN and suite.tests["a"].evidence is Evidence.RACE and suite.spans[0].memory == 9
    assert suite.reference["a"] is Outcome.PASSED
