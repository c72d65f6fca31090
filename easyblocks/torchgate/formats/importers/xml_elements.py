"""Reads a test report in XML one element at a time, so that a large file needs little memory."""

from __future__ import annotations

import contextlib
import zlib
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError
from xml.parsers.expat import errors

from defusedxml import DefusedXmlException, ElementTree

from torchgate.formats.importers import lines
from torchgate.util.errors import UsageError

DEEPEST = 20
DETAILS = ("failure", "error", "skipped", "rerun", "system-out")  # of a test case; the first of each is kept


class Damaged(Exception):
    """The file is empty, cut off, or not valid XML."""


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
            yield from ElementTree.iterparse(file, ("start", "end"), forbid_dtd=True)
    except DefusedXmlException:
        raise UsageError(f"{path.name} declares a document type or entities, which are not allowed") from None
    except (ParseError, ValueError, LookupError, EOFError, zlib.error) as error:
        if getattr(error, "code", None) == errors.codes[errors.XML_ERROR_NO_MEMORY]:
            raise MemoryError from None
        raise Damaged(str(error)) from None
