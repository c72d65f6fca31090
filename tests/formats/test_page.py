"""The HTML page, in a real browser."""

import platform
import re
import shutil
from collections import Counter
from contextlib import contextmanager
from datetime import datetime, timedelta, timezone

import pytest
from playwright.sync_api import expect, sync_playwright
from torchgate.formats.reports import html
from torchgate.model.results import UNRUN, Origin, Outcome, Span, Status, SuiteResult
from torchgate.pipeline import baseline
from torchgate.store import any_results

from tests.support.harness import ROOT, Tree, torchgate
from tests.support.large_run import FAULTY, large_run
from tests.support.messages import NEAR, WRONG, results, traceback
from tests.support.results import changed, ended

NASTY = "</script></noscript><!--<script>document.title='owned'</script><img src=x>\"'&amp; {{ 1 }} \0\udcff\u202e"
SHOWN = NASTY[:-3] + r"\x00\udcff\u202e"
LONG_ID = f"T.test[{'x' * 300_000}end]"
WIDE = traceback(f"RuntimeError: {'/a_long_path' * 200}")
SIN = "TestCommonCPU.test_out_sin_cpu_float32"
PATIENCE = 60_000  # milliseconds, for a busy machine


def rejected():
    """It has each kind of finding, and 150 failures of one cause, 120 of them in one suite."""
    errors = {f"T.test_{n}": ("error", traceback(f"KeyError: {n}")) for n in range(120)}
    made = results(
        test_ops={
            f"Old{SIN}": WRONG,
            SIN: WRONG,
            "TestCommonCPU.test_out_cos_cpu_float32": NEAR,
            "TestCommonCPU.test_x": ("passed", ""),
            "TestCommonCPU.test_p[a::b - c]": ("passed", ""),
            "TestCommonCPU.test_wide": WIDE,
            "TestCommonCPU.test_luck": ("flaky", f"error: {traceback('OSError: port taken')}"),
        },
        test_ops_gradients={"TestCommonCPU.test_x": ("xfailed", "")},
        test_linalg={f"T.test_{n}": ("skipped", "no LAPACK\nsee the log" if n else "slow") for n in range(4)},
        test_many=errors,
        **{f"distributed/test_{n}": {f"T.test_{n}": errors["T.test_1"]} for n in range(30)},
    )
    made.suites["test_c10d", "gloo"] = SuiteResult("test_c10d", "gloo", Status.RAN, "", done=True)
    made.suites["test_c10d", "gloo"].tests = results(a={"T.test_send": ("passed", "")}).suites["a", None].tests
    made.suites["test_onnx", None] = SuiteResult(
        "test_onnx", status=Status.BROKEN, reason=traceback("ImportError: No module named 'onnx'")
    )
    made.suites["test_mps", None] = SuiteResult("test_mps", status=Status.DECLINED, reason="MPS is not available")
    ops = made.suites["test_ops", None]
    for test, seconds, node in [("TestCommonCPU.test_x", 100.0, "n1"), (SIN, 9.5, "n2")]:
        ops.tests[test] = ops.tests[test]._replace(seconds=seconds, node=node)
    ops.spans, made.suites["test_linalg", None].spans = [Span(0, 110, 0, 0)], [Span(5, 300, 0, 0)]
    passed = ("passed", "")
    old = results(test_ops={SIN: passed, "T.test_removed": passed}, test_linalg={"T.test_1": passed})
    old.origin = made.origin = Origin("0.3.0", facts={"pytorch": "2.8.0", "accelerator": "cuda", "gpus": 0})
    made.baseline = baseline.compare(old, made, "last-week")
    made.baseline["lost"].append({"suite": "test_ops", "reason": baseline.GONE, "tests": ["T.test_removed"]})
    return changed(made, missing=["lapack"], started="2026-03-04T05:06:07+01:00")


def interrupted():
    """Two suites were stopped, of which one had failures, and another was not reached."""
    made = large_run()
    for name in ("test_ops", "test_part3"):
        made.suites[name, None].tests |= {f"T.test_late_{n}": UNRUN for n in range(20)}
    return changed(made, interrupted="it got SIGTERM", unlisted=["test_nn"], reused=12, resumed="2026-03-05T01:02:03")


@pytest.fixture(scope="module")
def browser(request):
    if not shutil.which("chromium") or request.config.getoption("quick"):  # a skip inside Playwright leaves its loop
        pytest.skip("needs chromium, and starts it")
    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture(scope="module")
def visit(browser, tmp_path_factory):
    """Opens results in one of two tabs, with or without scripts. No page may fail or ask for another file."""
    tabs = {scripts: browser.new_page(java_script_enabled=scripts) for scripts in (True, False)}
    events = []
    for tab in tabs.values():
        tab.set_default_timeout(PATIENCE)
        tab.on("request", lambda request: events.append(request.url))
        tab.on("pageerror", lambda error: events.append(error))

    @contextmanager
    def visit(made, scripts=True, width=1280):
        path, tab = tmp_path_factory.mktemp("page") / "page.html", tabs[scripts]
        path.write_text("".join(html.render(made)), encoding="utf-8")
        events.clear()
        tab.set_viewport_size({"width": width, "height": 800})
        tab.goto(path.as_uri())
        if scripts:
            expect(tab.locator("#found")).not_to_contain_text("Loading")
        yield tab
        assert {str(event).partition("#")[0] for event in events} == {path.as_uri()}

    return visit


def listed(page):
    while page.locator("#more").is_visible():
        page.click("#more")
    return page.locator("#tests summary .name").all_text_contents()


def search(page, text):
    page.fill("#search", text)
    return listed(page)


def follow(page, link, found):
    page.locator(link).first.click()
    expect(page.locator("#found")).to_contain_text(found)
    expect(page.locator("#found")).to_be_in_viewport()
    return listed(page)


def failures(made):
    return sorted(f"{suite.label} {test}" for suite in made.suites.values() for test in suite.failures())


def test_a_failure_shows_the_command_that_repeats_it(visit):
    with visit(changed(rejected(), folder="/a <b>")) as page:
        search(page, "TestCommonCPU.test_luck")
        page.click("#tests summary")
        assert page.inner_text("#tests .rerun code") == "torchgate rerun '/a <b>' test_ops::TestCommonCPU.test_luck"


def test_what_rejected_the_run_comes_first_and_then_the_findings(visit):
    with visit(rejected()) as page:
        assert page.title() == "PyTorch's tests: rejected"
        assert page.locator("h2").all_inner_texts() == [
            *("Broken suites", "Wrong results", "How it was tested"),
            *("Tests of the baseline that no longer ran", "Regressions"),
            *("Missing features", "Warnings", "Failures by cause", "Near misses", "Not tested"),
            *("Timeline", "Suites", "Tests"),
        ]
        for text in ("torch lacks lapack", "more than max_failed_tests = 10", "needs the Python package onnx"):
            expect(page.get_by_text(text).first).to_be_in_viewport()
        assert "add it to builddependencies" in page.inner_text("#broken")
        assert "sin is wrong for float32 on the CPU" in page.inner_text("#wrong")
        assert "cos just misses its tolerance" in page.inner_text("#near")
        assert "MPS is not available" in page.inner_text("#untested")
        assert all(text in page.inner_text("#run") for text in ("2026-03-04 05:06:07+01:00", "n1, n2", "last-week"))


def test_hundreds_of_broken_suites_do_not_bury_the_wrong_results(visit):
    made = results(test_ops={SIN: WRONG})
    reason = "It ended before its tests were listed."
    made.suites |= {(f"test_{n}", None): SuiteResult(f"test_{n}", None, Status.BROKEN, reason) for n in range(200)}
    with visit(made) as page:
        expect(page.locator("#wrong summary")).to_be_in_viewport()
        page.click("#broken .rest > summary")
        assert page.inner_text("#broken").count("before its tests were listed") == 200


def test_any_test_is_found_in_the_pages_spelling_and_in_pytests(visit):
    x, odd = "test_ops TestCommonCPU.test_x", "test_ops TestCommonCPU.test_p[a::b - c]"
    searches = {
        " TESTcommoncpu::test_x ": [x, "test_ops_gradients TestCommonCPU.test_x"],
        "test/test_ops.py::TestCommonCPU::test_x": [x],
        "/build/pytorch/test/test_ops.py::TestCommonCPU::test_x": [x],
        "FAILED [0.1s] test_ops.py::TestCommonCPU::test_x - AssertionError: no": [x],
        "PYTORCH_TEST_WITH_SLOW=1 python test/test_ops.py TestCommonCPU.test_x": [x],
        "python test/test_ops.py -k test_x": [x],
        "test/test_ops.py::TestCommonCPU::test_p[a::b - c]": [odd],
        odd: [odd],
        f"test_ops {SIN}": [f"test_ops {SIN}", f"test_ops Old{SIN}"],
        "test/distributed/test_7.py": ["distributed/test_7 T.test_7"],
        "test_c10d [gloo] T.test_send": ["test_c10d [gloo] T.test_send"],
        "test_c10d[gloo]::T.test_send": ["test_c10d [gloo] T.test_send"],
        "test_c10d[nccl]::T.test_send": [],
        "test_ops::TestCommonCPU.test_x": [x],
        "test/test_c10d.py::T::test_send": ["test_c10d [gloo] T.test_send"],
        "port taken": ["test_ops TestCommonCPU.test_luck"],
        "test_removed": ["test_ops T.test_removed"],
        "test/test_linalg.py::TestCommonCPU::test_x": [],
    }
    with visit(rejected()) as page:
        assert {text: search(page, text) for text in searches} == searches


def test_the_tests_of_each_outcome_are_listed_and_no_failure_is_left_off(visit):
    made = rejected()
    with visit(made) as page:
        for outcome, count in made.tally().items():
            page.select_option("[name=outcome]", outcome.value)
            assert len(listed(page)) == count
            assert set(page.locator("#tests summary > :first-child").all_text_contents()) == {outcome.value}
        page.select_option("[name=outcome]", "failing")
        assert sorted(listed(page)) == failures(made)


def test_a_count_opens_its_tests(visit):
    with visit(rejected()) as page:
        of_cause = follow(page, "#causes a", "150 tests: KeyError")
        assert len(set(of_cause)) == 150 and sum(name.startswith("test_many ") for name in of_cause) == 120
        assert follow(page, "#regressions a", "1 test: Regressions") == [f"test_ops {SIN}"]
        page.click("#tests summary")
        assert "Greatest absolute difference: 999.0" in page.inner_text("#tests pre")
        assert len(follow(page, "#tests a", "2 tests: sin is wrong")) == 2
        page.go_back()
        expect(page.locator("#found")).to_have_text("1 test: Regressions")
        assert follow(page, "#lost a", "Lost: no LAPACK") == ["test_linalg T.test_1"]
        assert follow(page, "#run a:text('1 flaky')", "1 test") and follow(page, "#run a:text('4 skipped')", "4 tests")
        page.click(".rows summary")
        assert follow(page, "tr:has-text('gloo') a", "in test_c10d [gloo]") == ["test_c10d [gloo] T.test_send"]
        assert len(follow(page, "rect:has-text('test_ops')", "in test_ops")) == 7


OPEN_EACH_LINK = """links => links.map(link => {
  link.click();
  const more = document.querySelector("#more");
  while (!more.hidden) more.click();
  return [link.textContent, [...document.querySelectorAll("#tests summary .name")].map(name => name.textContent)];
})"""


@pytest.mark.parametrize("make", [rejected, large_run, interrupted])
def test_each_count_opens_as_many_as_it_counts(visit, make):
    with visit(make()) as page:
        opened = page.locator("main a.find, #suites a.find").evaluate_all(OPEN_EACH_LINK)
    assert len(opened) > 50
    assert [(words, len(set(names))) for words, names in opened if int(words.split()[0]) != len(set(names))] == []


def test_the_counts_of_what_was_not_tested_open_just_that(visit):
    made = large_run()
    idle = [suite for suite in made.suites.values() if suite.status in (Status.EXCLUDED, Status.DECLINED)]
    skipped = [f"test_ops {test}" for test in made.suites["test_ops", None].tests if "skip" in test]
    with visit(made) as page:
        opened = page.locator("#untested a.find").evaluate_all(OPEN_EACH_LINK)
        assert "other reasons" in page.text_content("#untested")
    everything = [*skipped, *(suite.label for suite in idle), "test_xla", "test_xpu"]
    assert sorted(name for _, names in opened for name in names) == sorted(everything)
    assert dict(opened)["2 declined suites"] == ["test_mps0", "test_mps1"]


def test_a_count_says_how_many_of_its_tests_have_no_name(visit):
    made = results(test_a={"T.test_1": ("skipped", ""), "T.test_2": "no"})
    made.suites["test_a", None].unnamed = Counter({Outcome.SKIPPED: 4, Outcome.PASSED: 9})
    with visit(made) as page:
        assert follow(page, "#run a:text('5 skipped')", "1 test") == ["test_a T.test_1"]
        assert "counts 4 more tests" in page.inner_text("#unnamed")
        assert page.locator("#untested .number").all_inner_texts() == ["1 skipped test", "4 skipped tests"]
        assert page.locator("#untested a").count() == 1


@pytest.mark.parametrize("width", [1280, 400])
def test_the_first_screen_gives_the_verdict_and_why_and_the_faulty_kernels(visit, width):
    with visit(large_run(), width=width) as page:
        expect(page.locator("#reasons")).to_be_in_viewport(ratio=1)
        for name, dtype in FAULTY.items():
            expect(page.locator("#kernels summary", has_text=f"{name}, {dtype}")).to_be_in_viewport(ratio=1)


def test_the_first_screen_says_how_the_build_was_tested(visit):
    facts = [
        "torchgate 0.3.0",
        "2026-03-04",
        "node17",
        "663 of about 57863 tests",
        "300 s",
        "12 test results",
        "1 passed",
    ]
    with visit(interrupted()) as page:
        expect(page.locator("#run")).to_be_in_viewport(ratio=1)
        text = page.inner_text("#run")
    assert [fact for fact in facts if fact not in text] == []


def test_an_interrupted_run_says_so_first_and_calls_no_test_failed_that_never_ran(visit):
    with visit(interrupted()) as page:
        assert page.inner_text("h1") == "PyTorch's tests: interrupted and rejected"
        assert page.inner_text("#reasons li") == "the run was interrupted: it got SIGTERM"
        assert page.inner_text("#limits") == "3 failed tests against max_failed_tests = 10"
        assert page.locator("#suites td.bad a").all_inner_texts() == ["3", "3"]
        assert page.locator("rect.failing").count() == 2 and "late" not in page.text_content("#causes")
        assert sorted(follow(page, "#run a", "6 tests (failing)")) == failures(large_run())
        never_ran = follow(page, "#untested a", "40 tests: the run ended before they ran")
        assert all("T.test_late" in name for name in never_ran) and page.locator("#tests .bad").count() == 0


@pytest.mark.parametrize("scripts", [True, False])
def test_excluded_suites_are_folded_away(visit, scripts):
    with visit(large_run(), scripts) as page:
        assert page.locator("#timeline").bounding_box()["y"] < 2 * 800
        assert page.locator("#all-suites").bounding_box()["height"] < 800
        assert "test_part599" not in page.inner_text("body")
        page.click("#idle summary")
        page.click("#all-suites .rows summary")
        assert page.locator("#all-suites td:first-child:visible").count() == len(large_run().suites)


def test_a_search_takes_each_name_that_the_page_prints(visit):
    sin, plot = f"test_ops {SIN}", "test_ops TestCommonCPU.test_plot"
    norm = "torchgate/kernels Kernels.test_layer_norm_cpu_bfloat16"
    with visit(large_run()) as page:
        printed = {
            page.inner_text("#kernels summary:has-text('layer_norm')"): [norm],
            page.inner_text("#kernels code:visible:has-text('layer_norm')"): [norm],
            page.text_content("#kernels details code:has-text('layer_norm')"): [norm],
            re.search(r"layer_norm for \w+,?", page.inner_text("#reasons"))[0]: [norm],
            page.inner_text("#near summary"): ["test_ops TestCommonCPU.test_out_cos_cpu_float32"],
            page.inner_text("#causes strong"): [plot],
            page.text_content("#causes .name"): [plot],
            page.inner_text("#broken strong"): ["test_onnx"],
            page.text_content("#broken code"): ["test_onnx"],
            f"test_ops::{SIN}": [sin],
            f"failed {sin}": [sin],
            "test_part599": ["test_part599"],
            "test_xpu": ["test_xpu"],
            "conv2d:gpu0": ["smoke check conv2d:gpu0"],
        }
        assert {text: search(page, text) for text in printed} == printed


def test_a_search_takes_names_that_were_cut_or_quoted(visit):
    tests = {LONG_ID: "OSError: long", "T.test[it's a]": "OSError: quote", "T.test[a\nb]": "OSError: line"}
    with visit(changed(results(test_a=tests), folder="/a b")) as page:
        for cause in page.locator("#causes details").all():
            name, command = cause.locator(".name").text_content(), cause.locator("code").text_content()
            for text in (name.replace("\n", r"\n"), command, command.partition("'/a b' ")[2]):
                assert len(search(page, text)) == 1, text
                assert cause.locator("summary").inner_text() in page.inner_text("#tests")


@pytest.mark.parametrize("link", ["#causes a", "#run a:text('4 skipped')", "#suites a:text('120')", "rect"])
def test_a_search_keeps_no_filter_of_a_link(visit, link):
    with visit(rejected()) as page:
        page.locator(link).first.click()
        assert search(page, "test_send") == ["test_c10d [gloo] T.test_send"]
        assert page.inner_text("#found") == "1 test" and page.url.endswith("#text=test_send")


def test_a_search_keeps_and_names_the_outcome_that_the_reader_chose(visit):
    with visit(rejected()) as page:
        page.select_option("[name=outcome]", "xfailed")
        assert search(page, "test_x") == ["test_ops_gradients TestCommonCPU.test_x"]
        assert page.inner_text("#found") == "1 test (xfailed)"


def test_back_and_forward_keep_the_place(visit):
    def place():
        return page.evaluate("[Math.round(scrollY), document.activeElement.textContent]")

    with visit(rejected()) as page:
        link = page.locator("#causes a").first
        link.scroll_into_view_if_needed()
        link.focus()
        at_link = place()
        link.press("Enter")
        page.click("#more")
        row = page.locator("#tests details").nth(140)
        row.locator("summary").click()
        row.locator("a").focus()
        in_list = place()
        row.locator("a").press("Enter")
        expect(page.locator("#found")).to_be_in_viewport()
        for go, wanted in ((page.go_back, in_list), (page.go_back, at_link), (page.go_forward, in_list)):
            go()
            page.wait_for_function("y => Math.round(scrollY) === y", arg=wanted[0])
            assert place() == wanted
        expect(row.locator("pre")).to_be_visible()


def test_back_and_a_reload_bring_back_a_search(visit):
    with visit(rejected()) as page:
        found = search(page, "test_out_sin")
        follow(page, "#clear", "tests")
        page.go_back()
        expect(page.locator("#search")).to_have_value("test_out_sin")
        page.reload()
        expect(page.locator("#tests summary .name")).to_have_text(found)


def test_the_keyboard_goes_on_where_a_link_or_button_has_led(visit):
    with visit(rejected()) as page:
        rows = page.locator("#tests summary")
        page.locator("#causes a").first.press("Enter")
        page.keyboard.press("Tab")
        page.keyboard.press("Tab")
        expect(rows.first).to_be_focused()
        page.locator("#more").press("Enter")
        expect(rows.nth(100)).to_be_focused()
        expect(rows.nth(100)).to_be_in_viewport()
        page.locator("nav a:text('Find a test')").press("Enter")
        page.keyboard.type("test_send")
        assert listed(page) == ["test_c10d [gloo] T.test_send"]


def test_the_reasons_for_skips_can_be_read(visit):
    with visit(rejected()) as page:
        assert follow(page, "#untested a:text('3 skipped')", "no LAPACK") == [
            f"test_linalg T.test_{n}" for n in (1, 2, 3)
        ]
        assert page.locator("#tests summary .quiet").all_inner_texts() == ["no LAPACK"] * 3
        page.click("#tests summary")
        assert page.inner_text("#tests pre") == "no LAPACK\nsee the log"


def test_tests_and_suites_sort_by_time(visit):
    with visit(rejected()) as page:
        page.select_option("[name=order]", "time")
        assert page.locator("#tests .number").all_inner_texts()[:3] == ["100.00 s", "9.50 s", "0.00 s"]
        page.click("#slowest")
        assert page.locator("#suites td:first-child").all_inner_texts()[:2] == ["test_linalg", "test_ops"]


@pytest.mark.parametrize("width", [1280, 360])
def test_nothing_scrolls_sideways(visit, width):
    with visit(rejected(), width=width) as page:
        search(page, "test_wide")
        page.evaluate("for (const each of document.querySelectorAll('details')) each.open = true")
        assert page.inner_text("#tests pre") == WIDE
        too_wide = "all => all.filter(each => each.scrollWidth > each.clientWidth).map(each => each.tagName)"
        assert page.locator("html, pre, summary").evaluate_all(too_wide) == []


def test_accepted_stands_over_no_unexplained_count(visit):
    made = results(test_own={f"T.test_{n}": "no" for n in range(12)}, test_b={"T.test": "no"}, test_log={})
    made.suites["test_own", None].max_failed = 15
    made.suites["test_log", None].unnamed = Counter({Outcome.FAILED: 2, Outcome.PASSED: 5})
    with visit(made) as page:
        assert "accepted\n" in page.inner_text("header") and "15 test failures" in page.inner_text("header")
        assert page.locator("#limits li").all_inner_texts() == [
            "3 failed tests against max_failed_tests = 10",
            "test_own has its own limit of 15, and 12 failed tests: within it, so they are not counted above",
        ]
        assert "does not name\n2 tests\ntest_log" in page.inner_text("body")
        assert "counts 7 more tests without naming them" in page.inner_text("#finder")


def test_a_run_that_ended_before_any_test_says_why(visit):
    with visit(ended(missing=["lapack"], node="n3", version="0.3.0")) as page:
        assert (page.inner_text("#reasons"), listed(page)) == ("torch lacks lapack", [])
        assert "n3" in page.inner_text("#run")


def test_the_verdict_and_every_failure_show_without_javascript(visit):
    made = rejected()
    made.suites |= results(test_z={f"T.test_{n}": f"OSError: {'z' * n}" for n in range(html.MOST_CAUSES + 9)}).suites
    with visit(made, scripts=False) as page:
        assert page.inner_text("body").startswith("PyTorch's tests: rejected")
        page.click("#causes .rest > summary")
        assert set(failures(made)) <= set(page.inner_text("body").splitlines())
        page.click("#wrong summary")
        assert page.inner_text("#wrong pre") == WRONG and not page.locator("#search").is_visible()


@pytest.mark.parametrize("scripts", [True, False])
def test_text_from_tests_stays_text(visit, scripts):
    made = results(**{NASTY: {NASTY: f"OSError: {NASTY}", LONG_ID: "no", "T.skip": ("skipped", NASTY)}})
    made.suites[NASTY, None].spans, made.suites[NASTY, None].max_failed = [Span(0, 1, 0, 0)], 1
    made.suites[NASTY, "b"] = SuiteResult(NASTY, "b", status=Status.BROKEN, reason=NASTY, log=NASTY)
    lost = [{"suite": NASTY, "reason": NASTY, "tests": [NASTY * 2]}]
    made.baseline = {"source": NASTY, "ran": 1, "lost": lost, "regressions": {NASTY: [NASTY]}, "doubts": [NASTY]}
    with visit(changed(made, notes=[NASTY], missing=[NASTY], started=NASTY, node=NASTY), scripts) as page:
        assert (page.title(), page.locator("img").count()) == ("PyTorch's tests: rejected", 0)
        assert page.locator("script").count() == 2 and len(page.inner_text("body")) < 20_000
        assert f"OSError: {SHOWN}" in page.inner_text("#causes")
        if scripts:
            assert f"{SHOWN} {SHOWN}" in follow(page, "#suites a:text('3')", f"3 tests in {SHOWN}")
            assert len(follow(page, "#clear", "3 tests")) == 3 and len(search(page, "xxxend]")) == 1
            page.click("#tests summary")
            assert page.text_content("#tests pre.name") == LONG_ID


def test_the_page_stays_small_and_whole_when_everything_fails(visit):
    made = results(**{f"test_{n}": {f"T.test_{at}": ("error", "x" * 500) for at in range(300)} for n in range(100)})
    assert len("".join(html.render(made))) < 3_000_000
    with visit(made) as page:
        assert page.inner_text("#found") == "30000 tests" and page.locator("*").count() < 5000
        assert search(page, "test/test_99.py::T::test_299") == ["test_99 T.test_299"]


def test_results_of_an_older_release_have_no_date(visit):
    for name in ("results.json", "journal.jsonl"):
        with visit(any_results.load(ROOT / "tests/released/finished" / name)) as page:
            assert "date not recorded" in page.inner_text("#run")


def test_a_run_records_its_start_and_keeps_it_when_resumed(tmp_path):
    tree, before = Tree(tmp_path), datetime.now(timezone.utc) - timedelta(seconds=2)
    tree.add(test_1="pass")
    run = tree.run()
    started = run.json["started"]
    assert before <= datetime.fromisoformat(started) <= datetime.now(timezone.utc)
    page = torchgate("report", run.out / "results.json", "--format", "html").stdout
    assert started.replace("T", " ") in page and platform.node() in page
    journal, earlier = run.out / "journal.jsonl", "2020-01-02T03:04:05+00:00"
    journal.write_text(journal.read_text().replace(started, earlier))
    assert tree.resume().json["started"] == earlier
