"""Finding out what kind of results a file holds, and refusing one that is too large."""

import gzip
import json
import os
import random
import resource
import subprocess
import sys

import pytest
from torchgate.formats.importers import own
from torchgate.formats.reports import json_report
from torchgate.store import any_results, journal
from torchgate.util.errors import UsageError

from tests.formats.test_whole_runs import varied
from tests.support.harness import Tree

FORMAT = '{"record": "format", "suite": null, "format": 2}\n'


def shuffled(text, seed, **layout):
    chance = random.Random(seed)
    document = json.loads(text, object_pairs_hook=lambda pairs: dict(chance.sample(pairs, len(pairs))))
    return json.dumps(document, **layout)


@pytest.mark.parametrize("indent", [None, 0, 2])
def test_the_keys_of_results_may_come_in_any_order(tmp_path, indent):
    text = '{"comment": 1, ' + "".join(json_report.render(varied()))[1:]
    (tmp_path / "results.json").write_text(text)
    expected = any_results.load(tmp_path)
    assert expected.tally() == varied().tally()
    for seed in range(20):
        (tmp_path / "results.json").write_text("\n" * seed + shuffled(text, seed, indent=indent))
        assert any_results.load(tmp_path) == any_results.load(tmp_path / "results.json") == expected


def test_the_keys_of_a_journal_may_come_in_any_order(tmp_path):
    tree = Tree(tmp_path)
    tree.add(test_1="pass", test_2="self.fail()")
    lines = (tree.run("--retries=0").out / journal.FILE).read_text().splitlines()
    text = "".join(json.dumps(json.loads(line), sort_keys=True) + "\n" for line in lines)
    for name, content in {"a.jsonl": text.encode(), "a.jsonl.gz": gzip.compress(text.encode())}.items():
        (tmp_path / name).write_bytes(content)
        assert any_results.load(tmp_path / name).tally() == {"passed": 1, "failed": 1}


def test_the_json_of_another_program_hides_no_results(tmp_path):
    (tmp_path / "results.json").write_text('{"suites": []}')
    (tmp_path / "a.xml").write_text('<testsuite><testcase classname="T" name="a"/></testsuite>')
    (tmp_path / "log").write_text('{"level": "info"}\n=== test session starts ===\n=== 1 passed in 1s ===\n')
    assert any_results.load(tmp_path).tally() == any_results.load(tmp_path / "log").tally() == {"passed": 1}


@pytest.mark.parametrize("name, start", [("a.json.gz", '{"format": 1, "a": "'), ("a.jsonl.gz", FORMAT)])
def test_a_compressed_file_is_measured_unpacked(tmp_path, monkeypatch, name, start):
    monkeypatch.setattr(own, "LARGEST", 5000)
    monkeypatch.setattr(journal, "LONGEST_LINE", 5000)
    (tmp_path / name).write_bytes(gzip.compress(start.encode() + b"a" * 5001))
    with pytest.raises(UsageError, match="than the limit"):
        any_results.load(tmp_path / name)


@pytest.mark.parametrize(
    "command, name, start, megabytes, says",
    [
        ("report", "a.json", '{\n"a":\n"', 1200, "larger than the limit of 1 GB"),
        ("report", "a.json", '{\n"a":\n"', 600, "not enough memory"),
        ("report", journal.FILE, FORMAT, 1800, "not enough memory"),
        ("status", journal.FILE, FORMAT, 1800, "not enough memory"),
    ],
)
def test_a_large_file_is_refused_when_memory_is_limited(tmp_path, command, name, start, megabytes, says):
    (tmp_path / name).write_text(start)
    os.truncate(tmp_path / name, megabytes << 20)
    done = subprocess.run(
        [sys.executable, "-m", "torchgate", command, tmp_path / name],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (300 << 20, 300 << 20)),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 2 and says in done.stderr


@pytest.mark.parametrize(
    "text, says",
    [
        ('{"format": "1"}', "format '1', "),
        ('{"format": 1}', "the key 'reasons' is missing"),
        ('{"format": 1, "reasons": [], "suites": null}', "a value has the wrong type"),
        ('{"format": 1,\n}', "line [12] column"),
        pytest.param('{"a":' * 100_000, "nested too deeply", id="nested"),
    ],
)
def test_a_damaged_file_is_refused_with_the_cause(tmp_path, text, says):
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(UsageError, match=says):
        any_results.load(tmp_path / "a.json")
