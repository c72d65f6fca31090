import json
import re
from xml.etree import ElementTree

import cmarkgfm
import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st
from torchgate.formats.reports import compare, junit, markdown, redact
from torchgate.model import causes
from torchgate.model.results import Outcome, Result, Status, SuiteResult
from torchgate.util.secrets import Secrets

from tests.support.harness import ROOT, Tree, torchgate
from tests.support.results import ended

FRAMES = 'Traceback (most recent call last):\n  File "a.py", line 1, in f\n    g()\n'
NASTY = "<script>document.title='owned'</script><img src=x> | `` @everyone [a](b) \\| &amp; ]]> \0\x1b[31m\udcff\u202e"


def results(**suites):
    """Each suite is a dict of outcomes, or of outcomes with messages."""
    made = ended()
    for name, tests in suites.items():
        pairs = {test: value if isinstance(value, tuple) else (value, "") for test, value in tests.items()}
        listed = {test: Result(Outcome(outcome), 0, message, 1) for test, (outcome, message) in pairs.items()}
        made.suites[name, None] = SuiteResult(name, None, Status.RAN, "", tests=listed)
    return made


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    tree = Tree(tmp_path_factory.mktemp("reports"))
    odd = f"class Odd(TestCase): pass\nsetattr(Odd, 'test_' + {NASTY.replace(chr(0), '')!r}, lambda self: 1 / 0)"
    tree.add(odd, test_1=f"raise ValueError({NASTY!r})", test_2="assert not first_time('x')", test_3="os.abort()")
    tree.add(name="test_fine", test_1="time.sleep(0.3)", test_2="self.skipTest('no')")
    tree.add(f"raise OSError({NASTY!r})", "test_broken")
    return tree.run()


def report(run, form):
    done = torchgate("report", run.out, "--format", form)
    assert (done.returncode, done.stderr) == (1, "")
    assert done.stdout.replace("\n", "").isprintable()
    return done.stdout


def test_the_json_report_follows_its_schema(run):
    document = json.loads(report(run, "json"))
    jsonschema.validate(
        document, json.loads((ROOT / "easyblocks/torchgate/formats/reports/results.schema.json").read_text())
    )
    assert document == run.json
    assert sum(cause["size"] for cause in document["causes"]) == document["failed"] == 3


def test_junit_counts_each_test_and_shows_broken_suites_and_the_verdict(run):
    suites = {suite.get("name"): suite for suite in ElementTree.fromstring(report(run, "junit"))}
    counts = {name: [suite.get(key) for key in ("tests", "errors", "skipped")] for name, suite in suites.items()}
    assert counts == {"test_a": [*"430"], "test_fine": [*"201"], "test_broken": [*"110"], "torchgate": [*"110"]}
    assert "]]>" in suites["test_a"].find("testcase[@name='T.test_1']/error").text


def markup_outside_code(text):
    with_html = cmarkgfm.Options.CMARK_OPT_UNSAFE
    page = ElementTree.fromstring(f"<x>{cmarkgfm.github_flavored_markdown_to_html(text, with_html)}</x>")
    assert all(re.fullmatch("x|p|strong|ul|li|code|details|summary", each.tag) for each in page.iter())
    return "".join((each.tail or "") + ("" if each.tag == "code" else each.text or "") for each in page.iter())


def test_markdown_keeps_the_tests_text_in_code(run):
    text = report(run, "markdown")
    assert "@everyone" in text and not re.search("@|script", markup_outside_code(text))


@given(st.text("`|\\@<>*[]()\n\r &;#-a", min_size=1))
def test_any_text_stays_in_its_cell(text):
    made = results(**{text: {text: ("failed", text)}})
    assert not re.search(r"[@<>`\\|]", markup_outside_code("".join(markdown.render(made))))
    assert ElementTree.fromstring("".join(junit.render(made))).find("*/testcase/failure") is not None


@pytest.mark.parametrize("room", [markdown.ROOM, 5000, 1000])
def test_markdown_drops_rows_to_fit_and_keeps_the_counts(room):
    made = results(**{f"{'s' * 300}{n}": {"T.a": ("error", "é" * n), "T.b": "failed"} for n in range(600)})
    text = "".join(markdown.render(made, room))
    assert len(text.encode()) <= room
    assert "600 test failures, 600 test errors (out of 1200)" in text
    assert "Failing suites (600)" in text and "Failing tests (1200)" in text


def test_failures_that_differ_in_numbers_addresses_or_paths_are_one_cause():
    line = "Traceback:\nRuntimeError: got {} at {} in {}"
    library = "OSError: {}: cannot open shared object file"
    made = results(
        a={"1": ("error", line.format(1, "0xab12", "/tmp/a1/x.py")), "2": ("error", library.format("/a/libx.so"))},
        b={"1": ("error", line.format(-2.5e-7, "c0ffee12", "b/y.txt")), "2": ("error", library.format("/b/libx.so.1"))},
        c={"1": ("failed", line.format(3, "0x1", "/z")), "2": ("error", library.format("/a/liby.so")), "3": "passed"},
    )
    groups = [(cause.size, list(cause.suites), cause.name) for cause in causes.group(made)]
    assert groups == [(3, [*"abc"], ""), (2, [*"ab"], "missing library"), (1, ["c"], "missing library")]


@pytest.mark.parametrize(
    "line, name",
    [
        ("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB", "out of memory"),
        ("The process ended with signal 9 (Killed) during this test.", "out of memory"),
        ("urllib.error.URLError: <urlopen error [Errno -3] Temporary failure in name resolution>", "no network"),
        ("RuntimeError: Process 1 terminated or timed out after 300.08 seconds", "distributed timeout"),
        (f"{FRAMES}socket.gaierror: [Errno -2] Name or service not known\n", "no network"),
        (f"{FRAMES}MemoryError\n\nThe above ...\n\n{FRAMES}Exception: Caused by sample input", "out of memory"),
        (f"{FRAMES}MemoryError\n\nThe above ...\n\n{FRAMES}Exception: \nFailure testing fft", "out of memory"),
        ("E   RuntimeError: CUDA error: device-side assert triggered", "broken CUDA context"),
    ],
)
def test_well_known_causes_are_named(line, name):
    (cause,) = causes.group(results(a={"1": ("error", line)}))
    assert (cause.name, bool(cause.advice)) == (name, True)


def test_a_hidden_value_stays_hidden_where_a_message_was_cut():
    hidden = Secrets({"hunter2-ZZZZZ-end": "[hidden]"})
    made = redact.without(results(a={"1": ("error", "got hunter2-Z\n[...]\nZZZ-end here")}), hidden)
    assert made.suites["a", None].tests["1"].message == "got [hidden]\n[...]\n[hidden] here"


def test_compare_sorts_each_change_into_its_kind():
    old = results(
        a={"new": "passed", "fixed": "error", "stays": "failed", "hidden": "failed", "gone": "failed", "same": "passed"}
    )
    new = results(
        a={
            "new": "crashed",
            "fixed": "flaky",
            "stays": "error",
            "hidden": "skipped",
            "same": "passed",
            "born": "failed",
        }
    )
    old.suites |= results(b=dict.fromkeys(map(str, range(30)), "passed")).suites
    new.suites["b", None] = SuiteResult("b", status=Status.BROKEN)
    changes = compare.changes(old, new)
    assert {kind: sum(count for count, _ in lines) for kind, lines in changes.items()} == {
        compare.NEW: 2,
        compare.FIXED: 1,
        compare.PERSISTENT: 1,
        compare.SKIPPED: 1,
        compare.VANISHED: 31,
        compare.BROKEN: 1,
    }
    assert compare.is_worse(changes)


def test_a_run_is_no_worse_than_itself(run):
    done = torchgate("compare", run.out, run.out / "results.json")
    assert done.returncode == 0 and "Persistent failures (3):" in done.stdout
