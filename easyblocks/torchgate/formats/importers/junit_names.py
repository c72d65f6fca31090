"""Gives the tests in JUnit XML the names that they have in torchgate's own runs."""

from __future__ import annotations

import re
from pathlib import Path, PurePath
from typing import NamedTuple
from xml.etree.ElementTree import Element

_SUBTEST = re.compile(r"([^\s\[]+) (?:\[.*\]|(?:\[.*\] )?\(\w+=.*\)|\(<subtest>\))", re.DOTALL)
_FIXTURE = re.compile(r"((?:setUp|tearDown)(?:Class|Module)) \((.*)\)")
_TEST_MODULE = re.compile(r"test_.*|.*_test")
_PYTORCH_RUNNER = re.compile(r"python-(?:pytest|unittest)|dist-((?:gloo|nccl|mpi|ucc|xccl|test)\b.*)")
_PYTORCH_FILE = re.compile(r"([\w.]*test_[\w.]+)-[0-9a-f]{16}\.xml")


class Name(NamedTuple):
    suite: str
    module: str
    cls: str
    method: str


def of_pytorch(path: Path) -> tuple[str, str | None]:
    """The suite and backend of a report that PyTorch wrote, or an empty name.

    Its suites run classes from many modules, so only the path says which suite it was: RUNNER/SUITE/SUITE-DIGITS.xml.
    """
    folder = path.absolute().parent
    if runner := _PYTORCH_RUNNER.fullmatch(folder.parent.name):
        return folder.name.replace(".", "/"), runner[1] and runner[1].removesuffix("-init-env")
    file = _PYTORCH_FILE.fullmatch(path.name)
    return file[1].replace(".", "/") if file else "", None


def is_like_pytest(parent: Element) -> bool:
    return "hostname" in parent.attrib


def of_case(case: Element, parent: Element) -> Name:
    where, method = case.get("classname", ""), case.get("name", "")
    if parent.get("package") == "reframe":  # the class name is the path of a file of tests
        return Name(PurePath(where).stem or "reframe", "", "", method)
    if "status" in case.attrib and where == method:  # CTest, where each test is a suite
        return Name(method, "", "", method)
    file = case.get("file", "").removesuffix(".py")
    if fixture := _FIXTURE.fullmatch(method):
        method, where = fixture.groups()
    elif not is_like_pytest(parent) and (subtest := _SUBTEST.fullmatch(method)):
        method = subtest[1]
    if not is_like_pytest(parent):
        module, cls = _split(where)
    elif where:
        module, cls = _split_for_pytest(where, file.replace("/", "."))
    else:  # a module that was skipped, or that could not be imported
        module, cls = method, ""
    if module in ("", "__main__") or module == file.replace("/", "."):
        title = re.sub(r"-[0-9]{14}$", "", parent.get("name", ""))  # xmlrunner adds the time
        return Name(file or title or "tests", module, cls, method)
    return Name(module.replace(".", "/"), module, cls, method)


def _split(classname: str) -> tuple[str, str]:
    """Into module and class. A plain function has no class."""
    module, _, last = classname.rpartition(".")
    return (classname, "") if _TEST_MODULE.fullmatch(last) else (module, last)


def _split_for_pytest(classname: str, file: str) -> tuple[str, str]:
    """pytest joins folders, module and classes with dots. Only some of its formats name the file too."""
    if file and f"{classname}.".startswith(f"{file}."):
        return file, classname[len(file) + 1 :]
    module, cls = _split(classname)
    if file and not module:  # PyTorch moves the module out of the class name
        return file, cls
    if cls[:1].islower() and not _TEST_MODULE.fullmatch(module.rpartition(".")[2]):
        return classname, ""
    parts = module.split(".")
    while cls and len(parts) > 1 and parts[-1][:1].isupper() and not _TEST_MODULE.fullmatch(parts[-1]):
        cls = f"{parts.pop()}.{cls}"  # a class within a class
    return ".".join(parts), cls
