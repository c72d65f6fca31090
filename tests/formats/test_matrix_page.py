"""The page that compares several runs, in a real browser."""

import pytest
from playwright.sync_api import expect
from torchgate.formats.reports import matrix
from torchgate.model.results import Status

from tests.formats.test_comparing import FAILED, PASSED, machine, runs  # noqa: F401
from tests.formats.test_page import NASTY, SHOWN, browser  # noqa: F401
from tests.support.large_run import large_run
from tests.support.messages import traceback

SKIPPED = ("skipped", "")


@pytest.fixture
def visit(browser, tmp_path):  # noqa: F811
    """No page may ask for another file."""
    path, tab, requests = tmp_path / "page.html", browser.new_page(), []
    tab.on("request", lambda request: requests.append(request.url))

    def visit(made, width=1280):
        path.write_text("".join(matrix.as_html(made)), encoding="utf-8")
        tab.set_viewport_size({"width": width, "height": 800})
        tab.goto(path.as_uri())
        return tab

    yield visit
    tab.close()
    assert requests == [path.as_uri()]


def section(page, heading):
    return page.locator(f"section:has(h2:text({heading!r}))")


def test_it_shows_the_matrix_and_keeps_text_as_text(visit, runs):  # noqa: F811
    page = visit({**runs, NASTY: machine("zen3", **{NASTY: traceback(f"OSError: {NASTY}")})}, width=400)
    table = section(page, "Fails on zen3, zen4 (1)")
    cells = table.locator("td").all_inner_texts()
    assert cells == ["test_a T.test_amd", "failed", "failed", "passed", "passed", "did not run", "KeyError: 1"]
    assert table.locator("th").all_inner_texts()[-2] == SHOWN
    assert (page.title(), page.locator("img, script").count()) == ("5 runs compared", 0)
    assert page.evaluate("document.documentElement.scrollWidth") <= 400


def test_it_starts_with_totals_that_lead_to_their_rows(visit, runs):  # noqa: F811
    page = visit(runs)
    totals = ["1 fail everywhere", "0 pass nowhere", "1 fail only on one", "4 fail on some"]
    assert page.inner_text("body").splitlines()[:5] == ["4 runs compared", *totals]
    for link in page.locator("nav a").all():
        link.click()
        assert page.locator(":target tbody tr").count() == int(link.inner_text().split()[0])
        expect(page.locator(":target h2").first).to_be_in_viewport()


@pytest.mark.parametrize("width", [1280, 400])
def test_the_column_heads_stay_in_view(visit, width):
    outcomes = {"zen3": FAILED, "zen4": PASSED, "icelake": PASSED}
    page = visit(
        {name: machine(name, **dict.fromkeys(map(str, range(90)), its)) for name, its in outcomes.items()}, width
    )
    table = section(page, "Fails only on zen3")
    table.get_by_text("Show all 90 rows").click()
    row = table.locator("tbody tr").nth(80)
    row.scroll_into_view_if_needed()
    expect(table.locator("h2")).not_to_be_in_viewport()
    for column, name in enumerate(outcomes, 1):
        head = table.locator("th", has_text=name)
        expect(head).to_be_in_viewport(ratio=0.9)
        assert head.bounding_box()["x"] == row.locator("td").nth(column).bounding_box()["x"]


def test_each_heading_stands_once(visit):
    page = visit(
        {
            "zen3": machine("zen3", a=FAILED, b=FAILED, c=FAILED, d=SKIPPED),
            "zen4": machine("zen4", a=PASSED, b=SKIPPED, c=SKIPPED, d=FAILED),
            "icelake": machine("icelake", a=SKIPPED, b=PASSED),
        }
    )
    assert page.locator("h2").all_inner_texts()[1:-1] == ["Passes nowhere (2)", "Fails on zen3 (2)"]
    assert "Goes with: cpu_microarch = zen3; cpu_features: without avx512f" in page.inner_text("body")


def test_it_shows_the_suites_and_the_seed_of_each_sample(visit):
    samples = {"one": large_run(seed=0), "two": large_run(seed=2)}
    page = visit(samples)
    for row, seed in zip(section(page, "Runs").locator("tbody tr").all(), (0, 2)):
        assert f"from 33 of 605 suites, for a budget of 300 s with seed {seed}" in row.inner_text()
    differences = section(page, "What differs").inner_text()
    assert "suites\twith test_part0, test_part1\twith test_part28, test_part29" in differences
    table = section(page, "Suites in the samples")
    table.locator("summary").click()
    rows = [row.split("\t") for row in table.locator("tbody tr").all_inner_texts()]
    for column, run in enumerate(samples.values(), 1):
        had = {suite.label for suite in run.suites.values() if suite.status is not Status.EXCLUDED}
        assert {row[0] for row in rows if row[column] != "did not run"} == had
    assert ["test_part2", "3 tests", "1 test"] in rows


def test_a_reason_opens_the_whole_message_of_each_run(visit):
    long, other = traceback(f"RuntimeError: {'word ' * 200}end"), traceback("OSError: another")
    messages = {"zen3": long, "zen4": other, "icelake": long}
    page = visit({name: machine(name, a=message) for name, message in messages.items()})
    page.click(".tests summary")
    assert page.locator(".tests strong").all_inner_texts() == ["zen3, icelake", "zen4"]
    assert page.locator(".tests pre").all_inner_texts() == [long, other]


def test_a_page_without_room_for_a_message_says_where_it_is(visit, monkeypatch):
    monkeypatch.setattr(matrix, "MESSAGES_ROOM", len(FAILED))
    page = visit({"zen3": machine("zen3", a=FAILED, b=FAILED), "zen4": machine("zen4")})
    assert page.locator(".tests pre").all_text_contents() == [FAILED, "KeyError: 1"]
    assert "torchgate report" in page.locator(".tests details").last.text_content()
