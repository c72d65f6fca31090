"""Reads torchgate's own summary, by itself or within a log of EasyBuild's."""

from __future__ import annotations

import contextlib
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Callable

from torchgate.formats.importers import own
from torchgate.formats.reports import compare, provenance, screen, wording
from torchgate.formats.reports.sections import SMOKE
from torchgate.model import smoke
from torchgate.model.results import Results, Sample, SmokeCheck, State
from torchgate.model.verdict import judge
from torchgate.util.errors import UsageError

_EB_LINE = re.compile(r"== (?:[0-9-]+ \S+ \S+ INFO )?torchgate: (?:summary of |results and logs are (kept )?in (.*))")
_COUNT_LINE = re.compile(r"torchgate: (\w+): (?:at least )?([0-9]+) failed tests \(out of ([0-9]+)\), limit ([0-9]+); ")
_GPU_LINE = re.compile(r"GPU variants, counted apart: .* limit ([0-9]+)$")
_WORDS = {word: outcome.value for outcome, words in wording.NOUNS.items() for word in words}
_COUNTS = re.compile(rf"([0-9]+) (?:test )?({'|'.join(_WORDS)}|passed|skipped|xfailed|flaky)\b")
_SMOKE_TITLE = re.compile(r"== (?:[0-9-]+ \S+ \S+ INFO )?torchgate: smoke checks$")
_SMOKE_LINE = re.compile(r"(passed|FAILED|WARNING|skipped) +(\S+) *(.*)")
_SUITE_LINE = re.compile(r"(.*?): (.*?) \(out of [0-9]+(?:, own limit ([0-9]+))?[;)]")
_TEST_LINE = re.compile(r"(.*?): (failed|error|crashed|timeout):(.*)")
_RUN_LINE = re.compile(r"Run: (?:torchgate ([^ ,]+)[^,]*, (?:started ([^,]+))?(?:, on node (.*))?)?")
APART = "<counted apart>"  # the suite of the unnamed failures that have a limit of their own
ONLY_SUMMARY = "Only the summary was found. It may name some of the failures, and only counts the other tests."


class Summaries:
    def __init__(self) -> None:
        self.announced = 0  # runs in a log of EasyBuild's
        self._folders: list[Path] = []
        self._found: list[list[str]] = []
        self._smoke: list[str] = []

    def watch(self, lines: Iterable[str]) -> Iterator[str]:
        """Passes on all but the summaries, whose messages may look like the output of tests."""
        taking = in_smoke = False
        for number, line in enumerate(lines):
            said = _EB_LINE.match(line)
            in_smoke = bool(_SMOKE_TITLE.match(line) or (in_smoke and _SMOKE_LINE.match(line)))
            if in_smoke:
                self._smoke.append(line)
            elif said and said[2]:
                self.announced += not said[1]
                self._folders.append(Path(said[2]))
            elif said or (not number and re.match("ACCEPTED$|REJECTED: |UNFINISHED: ", line)):
                taking = True
                self._found.append([] if said else [line])
            elif taking and line.startswith(screen.CONTINUED) and self._found[-1]:
                self._found[-1][-1] += f" {line.strip()}"
            elif taking:
                self._found[-1].append(line)
                taking = not _COUNT_LINE.match(line)
            else:
                yield line

    def results(self, log: Path, load: Callable[[Path], Results]) -> Results | None:
        """Of several runs, as a bundle has, the last one that was rejected or else the last."""
        whole = [lines for lines in self._found if lines and _COUNT_LINE.match(lines[-1])]
        if len(whole) < max(self.announced, len(self._found)):
            return Results(state=State.STOPPED, stop_reason="the log ends before torchgate's summary does")
        if not whole:
            return None
        lines = max(reversed(whole), key=lambda lines: not lines[-1].startswith("torchgate: accepted"))
        folders = [log.parent, *sorted(log.parent.glob("*torchgate*")), *self._folders]
        results = _kept(folders, lines, load) or _parse(lines)
        results.smoke = _smoke_checks(self._smoke) or results.smoke  # which come after the summary
        if len(whole) > 1:
            results.notes.append(f"The log has {len(whole)} runs of tests, and this is one of them.")
        return results


def _kept(folders: list[Path], lines: list[str], load: Callable[[Path], Results]) -> Results | None:
    """A later run may have taken the folder, so it must still give this summary's counts and time."""
    for path in folders:
        with contextlib.suppress(UsageError, OSError):
            results = load(path)
            verdict = judge(results)
            is_kinder = verdict.accepted and not lines[-1].startswith("torchgate: accepted")
            if lines[-1].endswith(f": {wording.against_limit(results, verdict)}") and not is_kinder:
                return results
    return None


def _parse(lines: list[str]) -> Results:
    try:
        results = own.restore(_document(lines))
    except own.DAMAGE as error:
        raise UsageError(f"torchgate's summary in it is damaged ({own.describe(error)})") from None
    results.notes.append(ONLY_SUMMARY)
    return results


def _document(lines: list[str]) -> own.Document:
    sections: dict[str, list[str]] = defaultdict(list)
    title = ""
    for line in lines:
        if not line.startswith("  "):
            title = re.sub(r" \([0-9]+ of [0-9]+\):$", ":", line)
        elif not line.startswith(("  ... and ", "    ")):
            sections[title].append(line[2:])
    head = _COUNT_LINE.match(lines[-1])
    assert head
    reasons = [line.partition(": ")[2] for line in lines if line.startswith(("REJECTED: ", "UNFINISHED: "))]
    rest = _counts(lines[len(reasons) or 1]) + _counts(lines[-1][head.end() :])
    apart = _take_apart(sections, rest, failed=int(head[2]))
    suites = [*apart, *_suites(sections, rest)]
    how = sections[f"{provenance.TITLE}:"]
    sample = [line.removeprefix("Sample: ") for line in how if line.startswith("Sample: ")]
    gpu_limits = [int(found[1]) for found in map(_GPU_LINE.match, lines) if found]
    return {
        **_origin(how),
        "max_failed_gpu_tests": max(gpu_limits, default=None),
        "verdict": head[1],
        "reasons": reasons,
        "failed": int(head[2]),
        "total": int(head[3]),
        "max_failed_tests": int(head[4]),
        "sample": _sample(sample + sections["Sample:"]),
        "smoke": _smoke_checks(sections[f"{SMOKE}:"]),
        "inexact": sections["Why the count is not exact:"],
        "suites": [*suites, {**own.empty_suite(compare.OTHERS), "unnamed": +rest}],
    }


def _origin(lines: list[str]) -> own.Document:
    origin: own.Document = {}
    for line in lines:
        if run := _RUN_LINE.match(line):
            version, started, node = run.groups(default="")
            origin.update(version=version, started=started.replace(" ", "T"), node=node)
        if profile := re.match(r"Tests: profile (\w+):", line):
            origin["profile"] = profile[1]
    return origin


def _take_apart(sections: dict[str, list[str]], rest: Counter[str], failed: int) -> list[own.Document]:
    """A summary that names no test cannot tell which failures have a limit of their own, but only how many."""
    failures = Counter({outcome: rest[outcome] for outcome in _WORDS.values()})
    number = sum(failures.values()) - failed
    if number <= 0 or sections["Failing tests:"]:
        return []
    sections["Failing suites:"] = []
    apart: Counter[str] = Counter()
    for outcome, count in failures.items():
        apart[outcome] = min(count, number - sum(apart.values()))
    rest.subtract(apart)
    return [{**own.empty_suite(APART), "unnamed": +apart, "max_failed": number}]


def _smoke_checks(lines: list[str]) -> list[SmokeCheck]:
    return [smoke.outcome(found[2], found[1].lower(), found[3]) for found in map(_SMOKE_LINE.match, lines) if found]


def _sample(lines: list[str]) -> Sample | None:
    if not lines:
        return None
    *counts, budget, seed = map(float, re.findall(r"[0-9][0-9.]*", lines[0]))
    tests, of, suites, of_suites = map(int, counts)
    topics = {topic: int(n) for topic, n in re.findall(r"[:,] ([^,:]+) ([0-9]+)", "".join(lines[1:]))}
    return Sample(tests=tests, of=of, suites=suites, of_suites=of_suites, budget=budget, seed=int(seed), topics=topics)


def _suites(sections: dict[str, list[str]], rest: Counter[str]) -> Iterable[own.Document]:
    """Takes what they account for out of the rest."""
    suites = {}
    for parts in filter(None, map(_SUITE_LINE.match, sections["Failing suites:"])):
        label, counts, limit = parts.groups()
        suites[label] = {
            **own.empty_suite(label),
            "unnamed": _counts(counts),
            "max_failed": int(limit) if limit else None,
        }
        rest.subtract(_counts(counts))
    for line in sections["Failing tests:"]:
        label = max((label for label in suites if line.startswith(f"{label} ")), key=len, default="")
        if label and (found := _TEST_LINE.match(line, len(label) + 1)):  # unless the line was cut before that
            test, outcome, message = found.groups()
            if all(test != other["id"] for other in suites[label]["tests"]):
                suites[label]["tests"].append({"id": test, "outcome": outcome, "message": message.strip()})
                suites[label]["unnamed"] -= Counter([outcome])
    for label, _, reason in (line.partition(": ") for line in sections["Broken suites:"]):
        suites.setdefault(label, own.empty_suite(label)).update(status="broken", reason=reason)
    return suites.values()


def _counts(line: str) -> Counter[str]:
    return Counter({_WORDS.get(word, word): int(count) for count, word in _COUNTS.findall(line)})
