import json
import re
from xml.etree import ElementTree

import jsonschema
import pytest
from torchgate.formats.reports import json_report, junit, markdown, text
from torchgate.model.verdict import judge
from torchgate.store import any_results

from tests.support.harness import ROOT, Tree, torchgate
from tests.support.messages import NEAR, PASSING, WRONG, as_pytest, results, tensors, traceback
from tests.support.results import changed

LINE = "sin is wrong for float32 on the CPU"
MADE = results(
    a={"C.test_out_cos_cpu_float32": NEAR, **{f"T.test_{n}": traceback("KeyError: 1") for n in range(3)}},
    b={"C.test_ref_sin_cpu_float32": traceback(tensors(999.0, 2.0), "test_ref"), **PASSING},
)


def rendered(form, made=MADE):
    return "".join(form.render(made))


def test_wrong_results_lead_each_report():
    lines = rendered(text).splitlines()
    assert lines[:4] == ["ACCEPTED", "5 test failures, 0 test errors (out of 25)", "", "Wrong results:"]
    assert lines[4].startswith(f"  {LINE}: 1 test; at worst off by 999,")
    assert lines[lines.index("Failing tests:") + 1].startswith("  b C.test_ref_sin_cpu_float32: failed: wrong result:")
    assert LINE in next(line for line in rendered(markdown).splitlines() if line.startswith("- `"))
    assert ElementTree.fromstring(rendered(junit)).find("*/*/failure").get("message").startswith("wrong result: sin: ")
    document = json.loads(rendered(json_report))
    schema = ROOT / "easyblocks/torchgate/formats/reports/results.schema.json"
    jsonschema.validate(document, json.loads(schema.read_text()))
    assert (document["wrong"], document["near_misses"], document["causes"][0]["line"]) == (1, 1, LINE)


@pytest.mark.parametrize("form", [json_report, junit, text])
@pytest.mark.parametrize("limit", [None, 0])
def test_a_report_read_back_is_judged_as_its_run(form, limit, tmp_path):
    made = changed(MADE, max_wrong=limit)
    (tmp_path / "saved").write_text(rendered(form, made))
    again = any_results.load(tmp_path / "saved")
    assert judge(again).accepted == (limit is None)
    assert not judge(changed(again, max_wrong=0)).accepted
    if form is not text:
        assert (again.limits.max_wrong, judge(again).reasons) == (limit, judge(made).reasons)


def test_a_stock_log_gets_the_same_analysis(tmp_path):
    heading = "FAIL: test_out_sin_cpu_float32 (__main__.C)"
    log = f"F.\n{'=' * 70}\n{heading}\n{'-' * 70}\n{WRONG}\n\n{'-' * 70}\nRan 2 tests in 0.1s\n\nFAILED (failures=1)\n"
    (tmp_path / "log").write_text(log)
    assert judge(changed(any_results.load(tmp_path / "log"), max_wrong=0)).reasons[0].endswith("max_wrong = 0: sin")


def test_the_figures_in_a_log_of_pytests_are_taken_from_its_tracebacks(tmp_path):
    printed = f"{traceback('KeyError: 1')}\n---- Captured stdout call ----\n{WRONG}"
    tests = {"test_out_sin_cpu": as_pytest(tensors(9.0, 2.0)), "test_out_cos_cpu": NEAR, "test_other": printed}
    lines = ["=== test session starts ===", "collected 4 items", "test_ops.py FFF. [100%]", "=== FAILURES ==="]
    lines += [f"____ C.{test} ____\n_ _ _ _ _\n{message}" for test, message in tests.items()]
    lines += ["=== short test summary info ===", *(f"FAILED test_ops.py::C::{test} - Asser..." for test in tests)]
    (tmp_path / "log").write_text("\n".join([*lines, "=== 3 failed, 1 passed in 0.1s ===\n"]))
    found = json.loads(rendered(json_report, any_results.load(tmp_path / "log")))["causes"]
    expected = ["sin is wrong on the CPU", "KeyError: 1", "cos just misses its tolerance on the CPU"]
    assert [cause["line"] for cause in found] == expected


@pytest.mark.parametrize("count, listed", [(150, 300), (600, 1200), (5000, None)])
def test_the_comment_lists_every_failing_and_flaky_test_while_it_has_room(count, listed):
    made = results(
        a={f"T.test_{n}": traceback("KeyError: " + "x" * 80) for n in range(count)},
        b={f"T.test_{n}": ("flaky", "failed: no") for n in range(count)},
    )
    comment = rendered(markdown, made)
    rows = len(re.findall(r"\n- ` [ab] T.test_", comment))
    assert len(comment.encode()) <= markdown.ROOM
    left_out = sum(map(int, re.findall(r"- (\d+) that do not fit here", comment)))
    assert rows + left_out == 2 * count and (rows == listed if listed else rows > 1000)


def test_a_run_names_what_is_wrong_where_it_crashed_or_hung_and_what_is_missing(tmp_path):
    tree = Tree(tmp_path)
    tree.add(
        test_sin_cpu_float32=f"self.fail({tensors(999.0, 2.0).partition(': ')[2]!r})",
        test_1="print('bad alloc size', flush=True); os.abort()",
        test_2="time.sleep(600)",
        **dict.fromkeys(["test_3", "test_4", "test_5"], "pass"),
    )
    tree.add("import no_such_package", "test_broken")
    run = tree.run("--max-wrong", 0, "--retries", 0, "--test-timeout", 5, "--allow-missing-failures", 1)
    assert run.json["reasons"] == ["1 wrong result, more than max_wrong = 0: sin"]
    lines = {cause["kind"]: cause["line"] for cause in run.json["causes"]}
    assert " At test_a.py:" in lines["crash"] and lines["crash"].endswith(" in test_1. Last words: bad alloc size")
    assert " At test_a.py:" in lines["timeout"] and lines["timeout"].endswith(" in test_2.")
    done = torchgate("report", run.out, "--max-wrong", 1)
    assert done.returncode == 0 and "no_such_package is missing: 1 broken suite" in done.stdout
    assert (
        "test_broken: It needs the Python package no_such_package"
        in torchgate("report", run.out, "--format=full").stdout
    )
