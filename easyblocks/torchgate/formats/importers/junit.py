"""Reads a test-reports folder: VARIANT/SUITE/*.xml, as PyTorch's tests write it under unittest and pytest."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from torchgate.formats.importers import own
from torchgate.formats.importers.builder import MAY_HAVE_STOPPED, Builder, check_limit, numbered
from torchgate.model import retries
from torchgate.model.results import Outcome, Result, Results, SuiteResult
from torchgate.util.errors import UsageError

DEEPEST = 20
NESTED = "-c"  # the folder of runs that a test started
DETAILS = ("failure", "error", "skipped", "rerun", "system-out")
Tests = dict[tuple[str, str], Result]  # by class, with its module if that is given, and method
_SUBTEST = re.compile(r"([^\s\[]+) (?:\[.*\]|(?:\[.*\] )?\(\w+=.*\)|\(<subtest>\))", re.DOTALL)
_FIXTURE = re.compile(r"((?:setUp|tearDown)(?:Class|Module)) \((.*)\)")
_LOST = re.compile(r"collection failure$|internal error$|(?:failed on setup with .)?worker '\w+' crashed")


def read(files: list[Path]) -> Results | None:
    """None if none of them is a report."""
    if ours := [path for path in files if _is_ours(path)]:
        if len(files) > 1:
            raise UsageError(f"{ours[0].name} is a whole run of torchgate's, among other reports; name one file")
        try:
            return own.read_xml(_elements(ours[0], "property"))
        except (ParseError, *own.DAMAGE) as error:
            raise UsageError(f"it is cut off or damaged ({error!r:.200})") from None
    builder, failures = Builder(), []
    beside = Counter(path.parent for path in files)
    modules: dict[tuple[str, str], list[str]] = defaultdict(list)  # those that have a class of this suite and name
    for path in (path for path in files if path.parent.name != NESTED):
        tests, problem = _parse(path, builder, alone=beside[path.parent] == 1)
        if problem:
            builder.mark_broken(_suite(builder, path, ""), problem)
        for suite, name, result in _named(builder, path, tests, modules):
            if result.outcome.counts:
                failures.append((suite, name, result))
            else:
                builder.add(suite, name, result)
    for suite, name, result in failures:  # last, since the files have no order and a pass anywhere counts
        builder.put(suite, name, _merged(result, suite.tests.get(name)))
    builder.mark_inexact("a process that crashes or hangs leaves no XML, so its tests may be missing")
    return builder.results if builder.results.suites else None


def _merged(failure: Result, other: Result | None) -> Result:
    if other and other.outcome is Outcome.FLAKY:
        return other
    return retries.after(failure, other) if other else failure


def _is_ours(path: Path) -> bool:
    with path.open("rb") as file:
        return b'<testsuites name="torchgate"' in file.read(200)


def _parse(path: Path, builder: Builder, alone: bool) -> tuple[Tests, str]:
    """What a file holds, and why it is not a whole run. Other files beside it may go on after a failure."""
    tests: Tests = {}
    failures: Counter[tuple[str, str]] = Counter()
    problem, may_have_stopped = "", False
    try:
        for parent, case in _elements(path):
            by_pytest, result = "hostname" in parent.attrib, _result(case, builder)
            said = "".join(error.get("message", "") for error in case.findall("error"))
            if not case.get("name") or _LOST.match(said) or case.get("classname", "").endswith("_FailedTest"):
                problem = problem or f"{path.name} is of a run that did not reach all its tests.\n{result.message}"
            if not case.get("name") or said in ("collection failure", "internal error"):
                continue
            key, is_part = _identity(case, by_pytest)
            if result.outcome.counts and not is_part and "on teardown" not in said:
                failures[key] += 1
                key = key[0], numbered(key[1], failures[key])
            tests[key] = max(tests.get(key, result), result, key=_severity)  # of its subtests and phases
            may_have_stopped = by_pytest and result.outcome.counts
            check_limit(len(tests))
    except (ParseError, ValueError, LookupError):
        return tests, f"{path.name} is empty or cut off."
    if alone and may_have_stopped and sum(result.outcome.counts for result in tests.values()) == 1:
        problem = problem or MAY_HAVE_STOPPED
    return tests, problem


def _elements(path: Path, *more: str) -> Iterator[tuple[Element, Element]]:
    """Each test case, with the suite that it is in."""
    ancestors: list[Element] = []
    for event, element in _events(path):
        if event == "start":
            if not ancestors and element.tag not in ("testsuites", "testsuite"):
                raise UsageError(f"{path.name} is XML, but not a test report")
            ancestors.append(element)
            if len(ancestors) > DEEPEST:
                raise UsageError(f"{path.name} is nested more deeply than the limit of {DEEPEST}")
            continue
        if ancestors.pop().tag in ("testcase", *more):
            yield next((each for each in reversed(ancestors) if each.tag == "testsuite"), ancestors[0]), element
        if ancestors and not (
            ancestors[-1].tag == "testcase" and element.tag in DETAILS and ancestors[-1].find(element.tag) is element
        ):
            ancestors[-1].remove(element)


def _events(path: Path) -> Iterator[tuple[str, Element]]:
    try:
        yield from ElementTree.iterparse(path, ("start", "end"), forbid_dtd=True)
    except DefusedXmlException:
        raise UsageError(f"{path.name} declares a document type or entities, which test reports never do") from None


def _identity(case: Element, by_pytest: bool) -> tuple[tuple[str, str], bool]:
    """Also returns whether the entry is for a part of that test, as xmlrunner writes for subtests."""
    where, name = case.get("classname", ""), case.get("name", "")
    if by_pytest and "file" in case.attrib and re.fullmatch(r"[A-Z]\w*", where):  # PyTorch moves the module there
        where = f"{case.attrib['file'].removesuffix('.py').replace('/', '.')}.{where}"
    if fixture := _FIXTURE.fullmatch(name):
        return (fixture[2], fixture[1]), False
    subtest = None if by_pytest else _SUBTEST.fullmatch(name)
    return (where, subtest[1] if subtest else name), bool(subtest)


def _result(case: Element, builder: Builder) -> Result:
    time = case.get("time", "")
    seconds = float(time) if re.fullmatch(r"[0-9]{1,9}(\.[0-9]*)?", time) else 0
    for tag, outcome in (("failure", Outcome.FAILED), ("error", Outcome.ERROR), ("skipped", Outcome.SKIPPED)):
        if (detail := case.find(tag)) is not None:
            expected = tag == "skipped" and "xfail" in detail.get("type", "").lower()
            text, message = detail.text or "", detail.get("message", "")
            said = (message or text) if tag == "skipped" else (text or message)
            if case.get("status") == "notrun" and not message.startswith("SKIP_"):  # CTest could not start it
                return builder.result(Outcome.ERROR, said, seconds)
            return builder.result(Outcome.XFAILED if expected else outcome, said, seconds)
    rerun = case.find("rerun")
    if rerun is not None:
        return builder.result(Outcome.FLAKY, rerun.text or rerun.get("message") or "", seconds)
    return builder.result(Outcome.PASSED, "", seconds)


def _severity(result: Result) -> tuple[bool, bool, bool]:
    return result.outcome.counts, result.outcome is Outcome.FLAKY, result.outcome is not Outcome.SKIPPED


def _named(
    builder: Builder, path: Path, tests: Tests, modules: dict[tuple[str, str], list[str]]
) -> Iterator[tuple[SuiteResult, str, Result]]:
    first_alias: dict[str, str] = {}
    for (where, method), result in tests.items():
        module, _, cls = where.rpartition(".")
        if cls.startswith("test_") or cls.endswith("_test"):  # a plain function
            module, cls = where, ""
        suite = _suite(builder, path, module)
        if method.startswith("setUp"):
            builder.mark_inexact(f"{suite.label}: unittest does not count the tests that {method} blocked")
        dotted = suite.name.replace("/", ".")
        aliases = ("__main__", dotted, f"test.{dotted}", dotted.rpartition(".")[2])
        if module in aliases and first_alias.setdefault(cls, module) == module:  # two in one file are two modules
            module = ""
        same_name = modules[suite.name, cls]
        if module not in same_name:
            same_name.append(module)
        name = builder.name(suite, f"{cls}.{method}" if cls else method)
        yield suite, numbered(name, same_name.index(module) + 1), result


def _suite(builder: Builder, path: Path, module: str) -> SuiteResult:
    folder, above = path.absolute().parent.name, path.absolute().parent.parent.name
    name = module.removeprefix("test.") if folder == "run_test" and module else folder
    variant = above.removeprefix("dist-").removesuffix("-init-env") if above.startswith("dist-") else None
    if not above.startswith(("dist-", "python-")):  # two projects may each have a folder of this name
        number = (folders := builder.folders[name]).setdefault(path.absolute().parent, len(folders) + 1)
        variant = f"folder {number}" if number > 1 else None
    return builder.suite(name.replace(".", "/"), variant)
