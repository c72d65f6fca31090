"""Reads a test report in XML one element at a time, so that a large file needs little memory."""

from __future__ import annotations

import contextlib
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO
from xml.etree.ElementTree import Element, ParseError
from xml.parsers.expat import errors

from defusedxml import DefusedXmlException, ElementTree

from torchgate.formats.importers import lines
from torchgate.util.errors import UsageError

DEEPEST = 20
DETAILS = ("failure", "error", "skipped", "rerun", "system-out")  # of a test case; the first of each is kept


class Damaged(Exception):
    """The file is empty, cut off, or not valid XML."""


class _GrowingReads:
    """expat parses an unfinished tag again after each read. With reads of one size, a huge tag would take hours."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._size = file, 0
        self.is_within_a_tag = False

    def read(self, size: int = 1 << 14) -> bytes:
        self._size = self._size * 2 if self.is_within_a_tag else size
        self.is_within_a_tag = True  # until the parser reports its end
        return self._file.read(self._size)


def root_name(path: Path) -> str:
    with contextlib.suppress(Damaged):
        for _, root in _events(path):
            return root.get("name", "") if root.tag == "testsuites" else ""
    return ""


def read(path: Path, *tags: str) -> Iterator[tuple[Element, Element]]:
    """Each element that has one of these tags, after the suite that it is in."""
    ancestors: list[Element] = []
    for event, element in _events(path):
        if event == "start":
            if not ancestors and element.tag not in ("testsuites", "testsuite"):
                raise UsageError(f"{path.name} is XML, but not a test report")
            ancestors.append(element)
            if len(ancestors) > DEEPEST:
                raise UsageError(f"{path.name} is nested more deeply than the limit of {DEEPEST}")
            continue
        if ancestors.pop().tag in tags:
            yield next((each for each in reversed(ancestors) if each.tag == "testsuite"), ancestors[0]), element
        if ancestors and not (
            ancestors[-1].tag == "testcase" and element.tag in DETAILS and ancestors[-1].find(element.tag) is element
        ):
            ancestors[-1].remove(element)


def _events(path: Path) -> Iterator[tuple[str, Element]]:
    try:
        with lines.as_bytes(path) as file:
            source = _GrowingReads(file)
            for event in ElementTree.iterparse(source, ("start", "end"), forbid_dtd=True):
                source.is_within_a_tag = False
                yield event
    except DefusedXmlException:
        raise UsageError(f"{path.name} declares a document type or entities, which are not allowed") from None
    except (ParseError, ValueError, LookupError, EOFError, zlib.error) as error:
        if getattr(error, "code", None) == errors.codes[errors.XML_ERROR_NO_MEMORY]:
            raise MemoryError from None
        raise Damaged(str(error)) from None
