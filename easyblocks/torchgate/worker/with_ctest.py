"""Has CTest list and run the tests of a CMake build, and reads its own record of how they went."""

from __future__ import annotations

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from xml.etree import ElementTree

from .channel import Channel
from .protocol import Command, Suites, Table
from .session import Session, Test, unique_names

LABEL = "torchgate-chosen"  # a regular expression of all the names would be too long for CMake
FIXTURES = ("FIXTURES_SETUP", "FIXTURES_CLEANUP", "FIXTURES_REQUIRED")
HARMLESS = ("passed", "skipped")
Ending = tuple[str, str, float]  # outcome, message and seconds
NO_RESULT = ("error", "CTest gave no result for this test.", 0.0)


def has_torch() -> bool:
    return False


def accelerator() -> str:
    cache = Path("CMakeCache.txt").read_text(errors="replace") if os.path.exists("CMakeCache.txt") else ""
    signs = {"rocm": ("HIP", "ROCM"), "cuda": ("CUDA", "GPU")}
    pattern = r"^(CMAKE_{}_COMPILER:\w+=/|WITH_{}:\w+=(?i:ON|1|TRUE|YES)$)"
    return next((name for name, words in signs.items() if re.search(pattern.format(*words), cache, re.M)), "cpu")


def _enter(args: Sequence[str]) -> tuple[list[str], list[str]]:
    """Go to the tests' folder. Returns the arguments for listing, and those for running tests by name."""
    parser = argparse.ArgumentParser("ctest", add_help=False, allow_abbrev=False)
    parser.add_argument("--test-dir", default=".")
    parser.add_argument("-I", "--tests-information", dest="numbers")
    taken, rest = parser.parse_known_args(args)
    os.chdir(taken.test_dir)
    return [*rest, "-I", taken.numbers] if taken.numbers else rest, rest


def _properties(args: list[str]) -> dict[str, Table]:
    if not shutil.which("ctest"):
        sys.exit("ctest is not on the PATH")
    listing = subprocess.run(["ctest", *args, "--show-only=json-v1"], cwd=_scratch_project(), stdout=subprocess.PIPE)
    if listing.returncode:
        sys.exit(listing.returncode)
    tests: dict[str, Table] = {}
    for test in json.loads(listing.stdout)["tests"]:
        known = tests.setdefault(test["name"], {"count": 0})  # two folders can each have a test of one name
        known["count"] += 1
        for each in test.get("properties", ()):
            name, value = each["name"], each["value"]
            known[name] = known.get(name, []) + value if isinstance(value, list) else value
    return tests


def describe(command: Command) -> Suites:
    tests = _properties(_enter(command.args)[0])
    links = {
        name: [
            name,
            *each.get("DEPENDS", ()),
            *(f"fixture {fixture}" for key in FIXTURES for fixture in each.get(key, ())),
        ]
        for name, each in tests.items()
    }
    groups = _connected(links)
    locks = {group[0]: [lock for name in group for lock in tests[name].get("RESOURCE_LOCK", ())] for group in groups}
    queues = {name: f"lock of {queue[0]}" for queue in _connected(locks) for name in queue if locks[name]}
    groups = [[name for name in group for _ in range(tests[name]["count"])] for group in groups]
    suites = [
        {
            "name": group[0],
            "tests": group,
            "labels": dict(zip(unique_names(group), (tests[name].get("LABELS", []) for name in group))),
            "cores": max(tests[name].get("PROCESSORS", 1) for name in group),
            "serial": any(tests[name].get("RUN_SERIAL") for name in group),
            "lock": queues.get(group[0]),
        }
        for group in groups
    ]
    return Suites(suites)


def _connected(links: Mapping[str, Iterable[str]]) -> list[list[str]]:
    """The groups of names that have a link in common, directly or through others."""
    leaders = {name: name for name in links}
    holders: dict[str, str] = {}

    def leader(name: str) -> str:
        while leaders[name] != name:
            leaders[name] = name = leaders[leaders[name]]
        return name

    for name, its_links in links.items():
        for link in its_links:
            leaders[leader(name)] = leader(holders.setdefault(link, name))
    groups: dict[str, list[str]] = {}
    for name in links:
        groups.setdefault(leader(name), []).append(name)
    return list(groups.values())


def run(channel: Channel) -> None:
    session = Session(channel)
    args, names = _enter(session.command.args)[1], session.command.tests
    real_names = dict(zip(unique_names(names), names))
    results: dict[str, list[Ending]] | None = None
    for name in session.offer([Test(name, name) for name in names]):
        session.start()
        if results is None:
            results = _call([real_names[test] for test in session.batch.tests], session.batch.timeout, args)
        outcome, message, seconds = (results[name] or [NO_RESULT]).pop(0)
        session.note(outcome, message, cause="group" if len(names) > 1 else "test")
        if name == real_names[session.batch.tests[-1]] and results[""]:
            session.note(*results[""][0][:2], cause="teardown")
        session.end(seconds)


def _call(names: list[str], timeout: float, args: list[str]) -> dict[str, list[Ending]]:
    """In one call, so that fixtures are set up and cleaned up once. Trouble outside the tests is under no name."""
    folder = _scratch_project(f"set_tests_properties({' '.join(map(_quoted, names))} PROPERTIES LABELS {LABEL})")
    ours = ["-R", ".", "-L", f"^{LABEL}$", "-j1", "-T", "Test", "--no-compress-output", "--output-on-failure"]
    command = ["ctest", "--timeout", str(timeout), *args, *ours, "--test-output-size-failed", "1000000"]
    code = subprocess.call(command, cwd=folder)
    records = [
        test for path in folder.glob("Testing/*/Test.xml") for test in ElementTree.parse(path).iterfind("*/Test")
    ]
    results = defaultdict(list)
    for record in sorted(records, key=lambda record: record.findtext("Path", "")):
        results[record.findtext("Name", "")].append(_result(record))
    if code and all(outcome in HARMLESS for name in names for outcome, _, _ in results[name]):
        # A hook in CTestCustom.cmake, or a fixture's cleanup that CTest has added.
        results[""].append(("error", f"CTest ended with exit code {code}, although none of these tests failed.", 0.0))
    return results


def _quoted(text: str) -> str:
    bar = "=" * (text.count("=") + 1)
    return f"[{bar}[{text}]{bar}]"


def _result(test: ElementTree.Element) -> Ending:
    said = {each.get("name"): each.findtext("Value", "") for each in test.iter("NamedMeasurement")}
    completion, end = said.get("Completion Status", ""), said.get("Exit Code", "")
    seconds, output = float(said.get("Execution Time", 0)), test.findtext("Results/Measurement/Value", "").strip()
    if test.get("Status") == "passed":
        return "passed", "", seconds
    if test.get("Status") == "notrun":  # CTest's word for a missing program or a failed fixture too
        skipped = completion == "Disabled" or completion.startswith("SKIP_")
        return ("skipped", completion, seconds) if skipped else ("error", f"{output}\n{completion}".strip(), seconds)
    outcome = {"Timeout": "timeout", "Failed": "failed", "Completed": "failed", "": "failed"}.get(end, "crashed")
    headline = " ".join([f"CTest says: {said.get('Fail Reason') or end}.", *output.splitlines()[-1:]])
    return outcome, f"{headline}\n{output}".strip(), seconds


def _scratch_project(script: str = "") -> Path:
    """A folder from which CTest sees the build's tests, since calls in one folder overwrite each other's records."""
    folder = Path(tempfile.mkdtemp())
    (folder / "CTestTestfile.cmake").write_bytes(os.fsencode(f"subdirs({_quoted(os.getcwd())})\n{script}\n"))
    for custom in Path.cwd().glob("CTestCustom.c*"):
        (folder / custom.name).symlink_to(custom)
    return folder
