"""Reads a test-reports folder: VARIANT/SUITE/*.xml, as PyTorch's tests write it under unittest and pytest."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from torchgate.errors import UsageError
from torchgate.importers.ledger import Ledger, stable, within
from torchgate.results import Outcome, Result, Results, SuiteResult

DEEPEST = 20
NESTED = "-c"  # the folder of runs that a test started
DETAILS = ("failure", "error", "skipped", "rerun")
Tests = dict[tuple[str, str], Result]  # by class, with its module if that is given, and method


def read(files: list[Path]) -> Results | None:
    """None if none of them is a report."""
    ledger, failures = Ledger(), []
    modules: dict[tuple[str, str], list[str]] = defaultdict(list)  # those that have a class of this suite and name
    for path in (path for path in files if path.parent.name != NESTED):
        tests, whole = _parse(path, ledger)
        if not whole:
            ledger.break_off(_suite(ledger, path, ""), f"{path.name} is empty or cut off.")
        for suite, name, result in _named(ledger, path, tests, modules):
            if result.outcome.counts:
                failures.append((suite, name, result))
            else:
                ledger.add(suite, name, result)
    for suite, name, result in failures:  # last, since the files have no order and a pass anywhere counts
        elsewhere = suite.tests.get(name)
        ledger.put(suite, name, _with(result, elsewhere))
    ledger.doubt("a process that crashes or hangs leaves no XML, so its tests may be missing")
    return ledger.results if ledger.results.suites else None


def _with(failure: Result, other: Result | None) -> Result:
    if other and other.outcome is Outcome.FLAKY:
        return other
    return failure.after(other) if other else failure


def _parse(path: Path, ledger: Ledger) -> tuple[Tests, bool]:
    """What a file holds, and whether it is whole."""
    tests: Tests = {}
    try:
        for case in _cases(path):
            key, result = (case.get("classname", ""), _method(case)), _result(case, ledger)
            # Within one file, more entries are subtests or phases, and the worst one stands.
            tests[key] = max(tests.get(key, result), result, key=_badness)
            within(len(tests))
    except DefusedXmlException:
        raise UsageError(f"{path.name} declares a document type or entities, which test reports never do") from None
    except (ParseError, ValueError, LookupError):
        return tests, False
    return tests, True


def _cases(path: Path) -> Iterator[Element]:
    ancestors: list[Element] = []
    for event, element in ElementTree.iterparse(path, ("start", "end"), forbid_dtd=True):
        if event == "start":
            if not ancestors and element.tag not in ("testsuites", "testsuite"):
                raise UsageError(f"{path.name} is XML, but not a test report")
            ancestors.append(element)
            if len(ancestors) > DEEPEST:
                raise UsageError(f"{path.name} is nested more deeply than the limit of {DEEPEST}")
            continue
        if ancestors.pop().tag == "testcase" and element.get("name"):
            yield element
        if ancestors and not (
            ancestors[-1].tag == "testcase" and element.tag in DETAILS and ancestors[-1].find(element.tag) is element
        ):
            ancestors[-1].remove(element)


def _method(case: Element) -> str:
    return re.split(r" [(\[]", case.get("name", ""), maxsplit=1)[0]  # without a subtest's parameters


def _result(case: Element, ledger: Ledger) -> Result:
    time = case.get("time", "")
    seconds = float(time) if re.fullmatch(r"[0-9]{1,9}(\.[0-9]*)?", time) else 0
    for tag, outcome in (("failure", Outcome.FAILED), ("error", Outcome.ERROR), ("skipped", Outcome.SKIPPED)):
        if (detail := case.find(tag)) is not None:
            expected = tag == "skipped" and "xfail" in detail.get("type", "").lower()
            text, message = detail.text or "", detail.get("message", "")
            said = (message or text) if tag == "skipped" else (text or message)
            return ledger.result(Outcome.XFAILED if expected else outcome, said, seconds)
    rerun = case.find("rerun")
    if rerun is not None:
        return ledger.result(Outcome.FLAKY, rerun.text or rerun.get("message") or "", seconds)
    return ledger.result(Outcome.PASSED, "", seconds)


def _badness(result: Result) -> tuple[bool, bool, bool]:
    return result.outcome.counts, result.outcome is Outcome.FLAKY, result.outcome is not Outcome.SKIPPED


def _named(
    ledger: Ledger, path: Path, tests: Tests, modules: dict[tuple[str, str], list[str]]
) -> Iterator[tuple[SuiteResult, str, Result]]:
    for (where, method), result in tests.items():
        module, _, cls = where.rpartition(".")
        if cls.startswith("test_") or cls.endswith("_test"):  # a plain function
            module, cls = where, ""
        suite = _suite(ledger, path, module)
        if method.startswith("setUp"):
            ledger.doubt(f"{suite.label}: unittest does not count the tests that {method} blocked")
        if not where and result.outcome.counts and not method.startswith(("setUp", "tearDown", "test_")):
            ledger.break_off(suite, f"pytest cannot collect its tests.\n{result.message}")
            continue
        own = suite.name.replace("/", ".")
        module = "" if module in ("__main__", own, f"test.{own}", own.rpartition(".")[2]) else module
        namesakes = modules[suite.name, cls]
        namesakes += [module] * (module not in namesakes)
        number = f"#{namesakes.index(module) + 1}" if module != namesakes[0] else ""
        yield suite, stable(f"{cls}.{method}" if cls else method) + number, result


def _suite(ledger: Ledger, path: Path, module: str) -> SuiteResult:
    folder, above = path.absolute().parent.name, path.absolute().parent.parent.name
    name = module.removeprefix("test.") if folder == "run_test" and module else folder
    variant = above.removeprefix("dist-").removesuffix("-init-env") if above.startswith("dist-") else None
    return ledger.suite(name.replace(".", "/"), variant)
