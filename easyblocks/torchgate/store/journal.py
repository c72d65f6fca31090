"""The record of a run: its events, each written as a line of JSON when it happens."""

from __future__ import annotations

import functools
import gzip
import json
import zlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, get_type_hints

from torchgate.model import events
from torchgate.model.events import Event
from torchgate.model.results import Result, Results, Span, SuiteResult
from torchgate.store import old_journal
from torchgate.store.lock import Lock
from torchgate.util.errors import OtherRun
from torchgate.util.secrets import Secrets

FORMAT = 2  # a record of its own gives the format of those that follow it
FILE, PACKED = "journal.jsonl", "journal.jsonl.gz"  # the second in an installation
LONGEST_LINE = 1 << 30  # bytes; one record can hold all the results of a suite
FREE_TEXT = ("text", "reason", "gpu_error")  # fields that may quote a test, a rule or a program
DAMAGE = (ValueError, LookupError, TypeError, AttributeError, RecursionError, EOFError, zlib.error, gzip.BadGzipFile)
Parsed = tuple[Results, int, int]  # with the last format, and the length of the complete lines
_to_json = json.JSONEncoder(default=vars).encode


class Journal:
    """Holds its file's lock until it is closed, so that two runs cannot share a folder."""

    def __init__(self, folder: Path) -> None:
        self.results = Results()
        self.secrets = Secrets({})
        self._path = folder / FILE
        self._lock = Lock(self._path)
        self._file = self._lock.file  # unbuffered, so that a killed runner loses nothing
        self._failure: OSError | None = None
        self._format = 0  # of the file's last records

    def __enter__(self) -> Journal:
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.close()

    @property
    def is_empty(self) -> bool:
        return self._file.tell() == 0

    def load(self) -> None:
        """Read what an earlier run wrote, and cut off the half line that it may have left."""
        # Through our own descriptor: where NFS emulates the lock, closing any other one would release it.
        self._file.seek(0)
        with open(self._file.fileno(), "rb", closefd=False) as lines:
            self.results, self._format, length = _parse(lines, self._path)
        self._truncate(length)

    def clear(self) -> None:
        self.results, self._format = Results(), 0
        self._truncate(0)

    def _truncate(self, length: int) -> None:
        self._file.truncate(length)
        self._file.seek(length)

    def add(self, event: Event) -> None:
        if self._format != FORMAT:
            self._write({"record": "format", "suite": None, "format": FORMAT})
            self._format = FORMAT
        if self.secrets.marks:
            for name in vars(event).keys() & FREE_TEXT:
                setattr(event, name, self.secrets.hide_cut(getattr(event, name)))
        event.apply(self.results)  # first, so that one that is refused is never written
        self._write({"record": type(event).__name__, **vars(event)})

    def note(self, text: str) -> None:
        self.add(events.Noted(text))

    def attempt(self, suite: SuiteResult, test: str, attempt: Result, is_decisive: bool = True) -> None:
        cause, case = (attempt.cause, attempt.case) if attempt.has_failed else (None, "")
        outcome, seconds, text = attempt.outcome, attempt.seconds, attempt.message
        self.add(events.Attempted(suite.key, test, outcome, seconds, text, cause, case, attempt.by_rule, is_decisive))

    def take(self, other: Results) -> None:
        """Merge in what another journal has recorded."""
        if other.fingerprint.loaded:
            self.add(events.Loaded(other.fingerprint.loaded))
        ours = self.results.by_name()
        for name, variants in other.by_name().items():
            if variants != ours[name]:
                self.add(events.Replaced(name, variants))
        for text in other.notes:
            if text not in self.results.notes:
                self.note(text)
        if other.reference:
            self.add(events.ReferenceNamed(other.reference, other.reference_has_other_libraries))

    def _write(self, record: dict[str, Any]) -> None:
        line = _to_json(record).encode() + b"\n"
        try:
            self._lock.check()
            while line and not self._failure:  # whatever followed half a line could not be read back
                line = line[self._file.write(line) :]
        except OSError as error:
            self._failure = OSError(error.errno, error.strerror, str(self._path))
        if self._failure:
            raise self._failure


def read(path: Path) -> Results:
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as lines:
        results = _parse(lines, path)[0]
    if path.name in (FILE, PACKED) and results.origin.invocation:  # it may have moved
        results.origin = replace(results.origin, folder=str(path.parent.absolute()))
    return results


class Follower:
    """Reads journals that other processes are still writing, and parses each line only once."""

    def __init__(self) -> None:
        self._parsed: dict[Path, Parsed] = {}

    def read(self, path: Path) -> Results:
        earlier = self._parsed.pop(path, None)  # after an error, the next call starts at the first line
        with path.open("rb") as lines:
            lines.seek(earlier[2] if earlier else 0)
            self._parsed[path] = _parse(lines, path, earlier)
        return self._parsed[path][0]


def _parse(file: IO[bytes] | gzip.GzipFile, path: Path, earlier: Parsed | None = None) -> Parsed:
    """A last line without its end is left out: a killed runner may leave half a line."""
    results, version, length = earlier or (Results(), 0, 0)
    try:
        while line := file.readline(LONGEST_LINE + 1):
            if len(line) > LONGEST_LINE:
                raise OtherRun(f"{path} is damaged: it has a line longer than the limit of {LONGEST_LINE >> 30} GB")
            if not line.endswith(b"\n"):
                break
            record = json.loads(line)
            kind = record.pop("record", "")
            if kind == "format" or not version:
                version = _known(record["format"], path)
            elif version == old_journal.FORMAT:
                old_journal.apply(results, kind, record)
            else:
                _converter().structure(record, events.TYPES[kind]).apply(results)
            length += len(line)
    except DAMAGE as error:
        raise OtherRun(f"{path} is damaged, or is not a torchgate journal ({error!r:.200})") from None
    return results, version, length


def _known(version: int, path: Path) -> int:
    if version not in (old_journal.FORMAT, FORMAT):
        raise OtherRun(f"{path} has format {version}, but this torchgate reads only up to format {FORMAT}; upgrade it")
    return version


@functools.cache
def _converter() -> Any:
    import cattrs  # here, since it is slow to import and a new run reads no journal

    converter = cattrs.Converter(detailed_validation=False)
    for kind in (Result, Span):  # cattrs does not evaluate the postponed annotations of a named tuple
        converter.register_structure_hook(kind, _tuple_hook(converter, kind))
    return converter


def _tuple_hook(converter: Any, kind: type) -> Callable[[Any, Any], Any]:
    hooks = [(converter.get_structure_hook(hint), hint) for hint in get_type_hints(kind).values()]
    return lambda values, _: kind(*(hook(value, hint) for (hook, hint), value in zip(hooks, values)))
