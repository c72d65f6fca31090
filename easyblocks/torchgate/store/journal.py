"""The record of a run, written as it happens. Results are built only by applying its lines in order."""

from __future__ import annotations

import json
import sys
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from torchgate.model.results import (
    FIRST_VERSION,
    SECOND_VERSION,
    UNRUN,
    Cause,
    Evidence,
    Outcome,
    Result,
    Results,
    Span,
    Status,
    SuiteResult,
)
from torchgate.util import disk
from torchgate.util.errors import OtherRun
from torchgate.util.secrets import Secrets

FORMAT = 1
FILE = "journal.jsonl"
FREE_TEXT = ("text", "reason", "interrupted", "gpu_error")  # fields that may quote a test, a rule or a program


class Journal:
    """Holds its file's lock until it is closed, so that two runs cannot share a folder."""

    def __init__(self, folder: Path) -> None:
        self.results = Results()
        self.secrets = Secrets({})
        self._path = folder / FILE
        self._file = disk.open_locked(self._path)  # unbuffered, so that a killed runner loses nothing
        self._failure: OSError | None = None

    def __enter__(self) -> Journal:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    @property
    def is_empty(self) -> bool:
        return self._file.tell() == 0

    def load(self) -> None:
        """Read what an earlier run wrote, and cut off the half line that it may have left."""
        # Through our own descriptor: where NFS emulates the lock, closing any other one would release it.
        self._file.seek(0)
        with open(self._file.fileno(), "rb", closefd=False) as lines:
            self.results, length = _parse(lines, self._path)
        self._truncate(length)

    def clear(self) -> None:
        self.results = Results()
        self._truncate(0)

    def _truncate(self, length: int) -> None:
        self._file.truncate(length)
        self._file.seek(length)

    def run(self, **fields: Any) -> None:
        if self.is_empty:
            self._write("format", None, format=FORMAT)
        self._write("run", None, **fields)

    def note(self, text: str) -> None:
        self._write("note", None, text=text)

    def suite(self, name: str, variant: str | None = None, **fields: Any) -> SuiteResult:
        self._write("suite", (name, variant), **fields)
        return self.results.suites[name, variant]

    def update(self, suite: SuiteResult, **fields: Any) -> None:
        self.suite(suite.name, suite.variant, **fields)

    def status(self, suite: SuiteResult, status: Status, reason: str = "") -> None:
        self.update(suite, status=status, reason=reason)

    def drop(self, suite: SuiteResult) -> None:
        self._write("drop", (suite.name, suite.variant))

    def replace(self, name: str, variants: Iterable[SuiteResult] = ()) -> None:
        """Replace all the variants of a suite with these, in one record."""
        self._write("replace", (name, None), variants=[dict(vars(each)) for each in variants])

    def take(self, other: Results) -> None:
        """Merge in another journal's suites and notes."""
        ours = self.results.by_name()
        for name, variants in other.by_name().items():
            if variants != ours[name]:
                self.replace(name, variants)
        for text in (text for text in other.notes if text not in self.results.notes):
            self.note(text)
        if other.reference:
            self.run(**other.fields("reference", "reference_has_other_libraries"))

    def forget(self, suite: SuiteResult, test: str | None = None) -> None:
        """Reset a test, or the whole suite, to not run."""
        self._write("forget", (suite.name, suite.variant), test=test)

    def listed(self, suite: SuiteResult, tests: list[str]) -> None:
        self._write("listed", (suite.name, suite.variant), tests=tests)

    def unlist(self, suite: SuiteResult, tests: list[str]) -> None:
        """Take tests that have not run out of a budget's sample."""
        if tests:
            self._write("unlisted", (suite.name, suite.variant), tests=tests)

    def attempt(self, suite: SuiteResult, test: str, attempt: Result, decisive: bool = True) -> None:
        """One that is not decisive, such as a pass that was no fair repeat, leaves the test's outcome as it is."""
        fields = {"test": test, "outcome": attempt.outcome, "seconds": attempt.seconds, "text": attempt.message}
        if attempt.cause and attempt.has_failed:
            fields.update(cause=attempt.cause, case=attempt.case)
        self._write("attempt" if decisive else "repeat", (suite.name, suite.variant), **fields)

    def evidence(self, suite: SuiteResult, test: str, evidence: Evidence) -> None:
        self._write("evidence", (suite.name, suite.variant), test=test, evidence=evidence)

    def settle(self, suite: SuiteResult, tests: list[str]) -> None:
        """Record that the process that ran these tests exited cleanly."""
        self._write("settled", (suite.name, suite.variant), tests=tests)

    def span(self, suite: SuiteResult, span: Span) -> None:
        self._write("process", (suite.name, suite.variant), **span._asdict())

    def _write(self, kind: str, suite: tuple[str, str | None] | None, /, **fields: Any) -> None:
        record = {"record": kind, "suite": suite, **fields}
        for key in FREE_TEXT:
            if record.get(key) and self.secrets.marks:
                record[key] = self.secrets.hide_cut(record[key])
        line = json.dumps(record).encode() + b"\n"
        try:
            while line and not self._failure:  # whatever followed half a line could not be read back
                line = line[self._file.write(line) :]
        except OSError as error:
            self._failure = OSError(error.errno, error.strerror, str(self._path))
        if self._failure:
            raise self._failure
        _apply(self.results, record)


def read(path: Path) -> Results:
    with path.open("rb") as lines:
        results = _parse(lines, path)[0]
    if path.name == FILE and (results.invocation or results.repeat):  # it may have moved
        results.folder = str(path.parent.absolute())
    return results


def _parse(lines: Iterable[bytes], path: Path) -> tuple[Results, int]:
    """Also returns the length of the complete lines, since a killed runner may leave half a line."""
    results, length = Results(), 0
    try:
        for line in (line for line in lines if line.endswith(b"\n")):
            record = json.loads(line)
            if not length and record["format"] != FORMAT:
                raise OtherRun(f"{path} has format {record['format']}, and this torchgate reads {FORMAT}; upgrade it")
            _apply(results, record)
            length += len(line)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise OtherRun(f"{path} is damaged, or is not a torchgate journal ({error!r})") from None
    if length and not results.version:
        _from_old_release(results)
    return results, length


def _from_old_release(results: Results) -> None:
    """They recorded no version, and set SANDCASTLE=1 unless the user had set it."""
    results.version = FIRST_VERSION if results.unlisted is None else SECOND_VERSION
    variables = {**results.invocation.get("inherited", {}), **results.invocation.get("variables", {})}
    results.sandcastle = variables.get("SANDCASTLE", "1") == "1"


def _apply(results: Results, record: dict[str, Any]) -> None:
    kind, key = record.pop("record"), record.pop("suite")
    if kind == "run":
        vars(results).update(record)
    elif kind == "note":
        results.notes.append(record["text"])
    elif kind == "suite":
        _set_fields(results.suites.setdefault((key[0], key[1]), SuiteResult(*key)), record)
    elif kind == "drop":
        del results.suites[key[0], key[1]]
    elif kind == "replace":
        for old in [each for each in results.suites if each[0] == key[0]]:
            del results.suites[old]
        for fields in record["variants"]:
            results.suites[key[0], fields["variant"]] = _suite_from(fields)
    elif kind != "format":
        _apply_to_suite(results.suites[key[0], key[1]], kind, record, results.node)


def _set_fields(suite: SuiteResult, fields: dict[str, Any]) -> None:
    vars(suite).update(fields, status=Status(fields.get("status", suite.status)))
    suite.unnamed = Counter({Outcome(outcome): count for outcome, count in suite.unnamed.items()})
    suite.reference = {test: Outcome(outcome) for test, outcome in suite.reference.items()}


def _suite_from(fields: dict[str, Any]) -> SuiteResult:
    _set_fields(suite := SuiteResult(fields["name"]), fields)
    suite.spans = list(map(Span._make, suite.spans))
    suite.tests = {test: _result(*values) for test, values in suite.tests.items()}
    return suite


def _result(
    outcome: str,
    seconds: float,
    text: str,
    attempts: int,
    node: str,
    cause: str | None = None,
    case: str = "",
    settled: bool = False,
    evidence: str | None = None,
) -> Result:
    known = Cause(cause) if cause else None
    found = Evidence(evidence) if evidence else Evidence.UNTRIED
    return Result(Outcome(outcome), seconds, sys.intern(text), attempts, sys.intern(node), known, case, settled, found)


def _apply_to_suite(suite: SuiteResult, kind: str, record: dict[str, Any], node: str) -> None:
    if kind == "attempt":
        diagnosis = record.get("cause"), record.get("case", "")
        attempt = _result(record["outcome"], record["seconds"], record["text"], 0, node, *diagnosis)
        suite.tests[record["test"]] = suite.tests.get(record["test"], UNRUN).after(attempt)
    elif kind == "listed":
        suite.tests = dict.fromkeys(record["tests"], UNRUN) | suite.tests
        suite.status, suite.reason = Status.RAN, ""
    elif kind == "unlisted":
        suite.unchosen, suite.is_partial = suite.unchosen + len([suite.tests.pop(t) for t in record["tests"]]), True
    elif kind == "settled":
        suite.tests.update({test: suite.tests[test]._replace(settled=True) for test in record["tests"]})
    elif kind == "evidence":
        suite.tests[record["test"]] = suite.tests[record["test"]]._replace(evidence=Evidence(record["evidence"]))
    elif kind == "process":
        suite.spans.append(Span(**record))
    elif kind == "forget" and record["test"] is not None:
        suite.tests[record["test"]] = UNRUN
    elif kind == "forget":
        kept = {"log": suite.log, "env": suite.env, "required": suite.required}
        vars(suite).update(vars(SuiteResult(suite.name, suite.variant)), **kept)
    elif kind != "repeat":
        raise ValueError(f"unknown record {kind}")
