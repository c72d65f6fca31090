"""Reads JUnit XML of pytest, xmlrunner, CTest and ReFrame: one file, or a folder such as PyTorch's test-reports."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element

from torchgate.formats.importers import junit_names, own, xml_elements
from torchgate.formats.importers.builder import MAY_HAVE_STOPPED, Builder, check_limit, numbered
from torchgate.formats.importers.junit_names import Name
from torchgate.formats.importers.xml_elements import Damaged
from torchgate.model import retries
from torchgate.model.results import Outcome, Result, Results, SuiteResult
from torchgate.util.errors import UsageError

NESTED = "-c"  # the folder of runs that a test started
_LOST = re.compile(r"collection failure$|internal error$|(?:failed on setup with .)?worker '\w+' crashed")
_TEARDOWN = re.compile(r"on teardown|test teardown failure|\bin tearDown\b")  # pytest, older pytest, xmlrunner


def read(files: list[Path]) -> Results | None:
    """None if none of them is a report."""
    if ours := [path for path in files if xml_elements.root_name(path) == "torchgate"]:
        if len(files) > 1:
            raise UsageError(f"it has torchgate's report {ours[0].name} and other reports; name only one file")
        try:
            return own.read_xml(xml_elements.read(ours[0], "testcase", "property"))
        except (Damaged, *own.DAMAGE) as error:
            raise UsageError(f"it is cut off or damaged ({own.describe(error)})") from None
    builder, failures = Builder(), []
    beside = Counter(path.parent for path in files)
    modules: dict[tuple[str, str], list[str]] = defaultdict(list)  # those that have a class of this suite and name
    for path in (path for path in files if path.parent.name != NESTED):
        report = _Report(path, builder)
        report.read(is_alone=beside[path.parent] == 1)
        for suite, name, result in report.named(modules):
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


class _Report:
    """The tests of one file."""

    def __init__(self, path: Path, builder: Builder) -> None:
        self._path, self._builder = path, builder
        self._tests: dict[Name, Result] = {}
        self._failures: Counter[Name] = Counter()  # different tests can have the same name
        self._rounds: dict[Element, dict[Name, Result]] = defaultdict(dict)  # of ReFrame
        self._pytorch_suite, self._backend = junit_names.of_pytorch(path)

    def read(self, is_alone: bool) -> None:
        """A report that is not alone in its folder may be continued by another one after a failure."""
        suite, failed_entries, ends_with_failure = self._path.stem, 0, False
        try:
            for parent, case in xml_elements.read(self._path, "testcase"):
                name, result = junit_names.of_case(case, parent), _result(case, self._builder)
                suite = name.suite
                if parent.get("package") == "reframe":
                    self._add_to_round(parent, case, name, result)
                else:
                    self._add(case, name, result)
                    failed_entries += result.outcome.counts
                    ends_with_failure = result.outcome.counts and junit_names.is_like_pytest(parent)
        except Damaged as error:
            self._builder.mark_broken(self._suite(suite), f"{self._path.name} is empty, cut off or damaged ({error}).")
        self._join_rounds()
        if is_alone and ends_with_failure and failed_entries == 1:
            self._builder.mark_broken(self._suite(suite), MAY_HAVE_STOPPED)
        elif is_alone and ends_with_failure and sum(self._failures.values()) == 1:
            self._builder.mark_inexact(f"{self._suite(suite).label}: {MAY_HAVE_STOPPED}")

    def _add(self, case: Element, name: Name, result: Result) -> None:
        error = "".join(each.get("message", "") for each in case.findall("error"))
        if not name.method or _LOST.match(error) or name.cls.endswith("_FailedTest"):
            why = f"{self._path.name} is from a run that did not reach all its tests.\n{result.message}"
            self._builder.mark_broken(self._suite(name.suite), why)
        if not name.method or error in ("collection failure", "internal error"):
            return
        if result.outcome.counts:
            # A subtest has its parameters after the name of its test.
            is_further_part = name.method != case.get("name") or self._is_teardown(name, error, result)
            if not (is_further_part and self._failures[name]):
                self._failures[name] += 1
            name = name._replace(method=numbered(name.method, self._failures[name]))
        self._tests[name] = max(self._tests.get(name, result), result, key=_severity)
        check_limit(len(self._tests))

    def _is_teardown(self, name: Name, error: str, result: Result) -> bool:
        """A test that fails and then has an error in its teardown gets a second entry for that error."""
        if result.outcome is not Outcome.ERROR or name not in self._tests:
            return False
        follows_failure = self._tests[name].outcome is Outcome.FAILED and "setup" not in error
        return follows_failure or bool(_TEARDOWN.search(error + result.message))

    def _add_to_round(self, parent: Element, case: Element, name: Name, result: Result) -> None:
        if case.get("time") == "0" and result.outcome is Outcome.PASSED:  # ReFrame has no other sign of a skip
            result = result._replace(outcome=Outcome.SKIPPED, message="ReFrame did not run it.")
        self._rounds[parent][name] = result
        check_limit(len(self._rounds[parent]))

    def _join_rounds(self) -> None:
        """With --max-retries only failures run again. With --reruns all tests do, and a pass undoes no failure."""
        for tests in self._rounds.values():
            earlier = {name: self._tests[name] for name in tests if name in self._tests}
            is_retry = all(result.outcome is not Outcome.PASSED for result in earlier.values())
            for name, result in tests.items():
                old = earlier.get(name, result)
                if name in earlier and is_retry and old.outcome.counts:
                    self._tests[name] = retries.after(old, result)
                else:
                    self._tests[name] = max(old, result, key=_severity)

    def named(self, modules: dict[tuple[str, str], list[str]]) -> Iterator[tuple[SuiteResult, str, Result]]:
        """Classes of one name in different modules of a suite are numbered."""
        first_alias: dict[str, str] = {}
        for (suite_name, module, cls, method), result in self._tests.items():
            suite = self._suite(suite_name)
            if method.startswith("setUp"):
                self._builder.mark_inexact(f"{suite.label}: unittest does not count the tests that {method} blocked")
            dotted = suite.name.replace("/", ".")
            aliases = ("__main__", dotted, f"test.{dotted}", dotted.rpartition(".")[2])
            if module in aliases and first_alias.setdefault(cls, module) == module:  # two in one file are two modules
                module = ""
            same_name = modules[suite.name, cls]
            if module not in same_name:
                same_name.append(module)
            name = f"{cls}.{method}" if cls else method
            if not (name == suite.name and "::" in name):  # a name of CTest keeps its colons
                name = self._builder.name(suite, name)
            yield suite, numbered(name, same_name.index(module) + 1), result

    def _suite(self, name: str) -> SuiteResult:
        if self._pytorch_suite == "run_test":  # its reports are of many suites
            return self._builder.suite(name.removeprefix("test/"), self._backend)
        if self._pytorch_suite:
            return self._builder.suite(self._pytorch_suite, self._backend)
        folders = self._builder.folders[name]  # two projects may each have a suite of this name
        number = folders.setdefault(self._path.parent, len(folders) + 1)
        return self._builder.suite(name, f"folder {number}" if number > 1 else None)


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
