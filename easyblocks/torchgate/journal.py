"""The record of a run, written as it happens. Results are nothing but the sum of its lines."""

from __future__ import annotations

import json
import sys
from collections import Counter
from pathlib import Path
from typing import Any

from torchgate.errors import UsageError
from torchgate.results import UNRUN, Outcome, Result, Results, Span, Status, SuiteResult

FORMAT = 1
FILE = "journal.jsonl"


class Journal:
    def __init__(self, folder: Path) -> None:
        self.results = Results()
        # Unbuffered, so that a killed runner loses nothing; exclusive, so that two cannot share a folder.
        self._file = (folder / FILE).open("xb", buffering=0)
        self._failure: OSError | None = None
        self._write("format", None, format=FORMAT)

    def run(self, **fields: Any) -> None:
        self._write("run", None, **fields)

    def note(self, text: str) -> None:
        self._write("note", None, text=text)

    def suite(self, name: str, variant: str | None = None, **fields: Any) -> SuiteResult:
        self._write("suite", (name, variant), **fields)
        return self.results.suites[name, variant]

    def status(self, suite: SuiteResult, status: Status, reason: str = "") -> None:
        self.suite(suite.name, suite.variant, status=status, reason=reason)

    def drop(self, suite: SuiteResult) -> None:
        self._write("drop", (suite.name, suite.variant))

    def listed(self, suite: SuiteResult, tests: list[str]) -> None:
        self._write("listed", (suite.name, suite.variant), tests=tests)

    def attempt(self, suite: SuiteResult, test: str, outcome: Outcome, message: str = "", seconds: float = 0) -> None:
        self._write("attempt", (suite.name, suite.variant), test=test, outcome=outcome, seconds=seconds, text=message)

    def span(self, suite: SuiteResult, span: Span) -> None:
        self._write("process", (suite.name, suite.variant), **span._asdict())

    def close(self) -> None:
        self._file.close()

    def _write(self, kind: str, suite: tuple[str, str | None] | None, **fields: Any) -> None:
        record = {"record": kind, "suite": suite, **fields}
        line = json.dumps(record).encode() + b"\n"
        try:
            while line and not self._failure:  # whatever followed half a line could not be read back
                line = line[self._file.write(line) :]
        except OSError as error:
            self._failure = OSError(error.errno, error.strerror, str(self._file.name))
        if self._failure:
            raise self._failure
        _apply(self.results, record)


def read(path: Path) -> Results:
    results = Results()
    with path.open("rb") as lines:
        try:
            version = json.loads(lines.readline(1000))["format"]
            if version != FORMAT:
                raise UsageError(f"{path} has format {version}, and this torchgate reads format {FORMAT}; upgrade it")
            for line in lines:
                if line.endswith(b"\n"):  # a killed runner may leave half a line
                    _apply(results, json.loads(line))
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise UsageError(f"{path} is damaged, or is not a torchgate journal ({error!r})") from None
    return results


def _apply(results: Results, record: dict[str, Any]) -> None:
    kind, key = record.pop("record"), record.pop("suite")
    if kind == "run":
        vars(results).update(record)
    elif kind == "note":
        results.notes.append(record["text"])
    elif kind == "suite":
        suite = results.suites.setdefault((key[0], key[1]), SuiteResult(*key))
        vars(suite).update(record, status=Status(record.get("status", suite.status)))
        suite.unnamed = Counter({Outcome(outcome): count for outcome, count in suite.unnamed.items()})
    elif kind == "drop":
        del results.suites[key[0], key[1]]
    elif kind != "format":
        _apply_to_suite(results.suites[key[0], key[1]], kind, record)


def _apply_to_suite(suite: SuiteResult, kind: str, record: dict[str, Any]) -> None:
    if kind == "listed":
        suite.tests = dict.fromkeys(record["tests"], UNRUN)
        suite.status, suite.reason = Status.RAN, ""
    elif kind == "attempt":
        attempt = Result(Outcome(record["outcome"]), record["seconds"], sys.intern(record["text"]))
        suite.tests[record["test"]] = suite.tests.get(record["test"], UNRUN).after(attempt)
    elif kind == "process":
        suite.spans.append(Span(**record))
    else:
        raise ValueError(f"unknown record {kind}")
