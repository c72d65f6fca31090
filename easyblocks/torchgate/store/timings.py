"""How long suites take, how much memory they need and what has failed: shipped figures, and this site's own."""

from __future__ import annotations

import contextlib
import json
import statistics
import uuid
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from torchgate.model.operators import parts
from torchgate.model.results import EXIT, LISTING, Outcome, Results, Status, SuiteResult

FORMAT = 1
SLOW = 0.5  # seconds; a test that takes this long, and five times its suite's median, is known by name
MOST_FAILURES = 20  # that are remembered for a suite
Document = dict[str, Any]


class Timing(NamedTuple):
    seconds: float
    memory: int  # the peak of one process, in bytes; 0 if not known
    tests: int | None = None  # None if it is not known, nor the rest
    listing: float = 0.0  # seconds until the first test can start
    pace: float = 0.0  # the mean seconds of a test that is not slow
    slow: Mapping[str, float] = {}  # seconds, by a test's name without its device and dtype
    gpu_part: float | None = None  # of the seconds, in which it held a GPU; None if it was timed without one

    def slowness(self, test: str) -> float:
        """How many usual tests it is worth."""
        return max(1, self.slow.get(parts(test)[0], 0) / self.pace) if self.slow else 1


NOT_TIMED = Timing(0, 0)


def site_file(environ: Mapping[str, str], name: str) -> Path:
    return Path(environ.get("XDG_CACHE_HOME") or "~/.cache", "torchgate", f"timings-{name}.json").expanduser()


def load(*paths: Path) -> dict[str, Timing]:
    documents = [document for path in paths if (document := _read(path))]
    suites, tests = (
        {name: row for each in documents for name, row in each[key].items()} for key in ("suites", "tests")
    )
    return {name: Timing(*row, *tests.get(name, ())) for name, row in suites.items()}


def failures(path: Path) -> dict[str, list[str]]:
    """The tests that failed when they last ran at this site, by their suites."""
    return dict(document["failed"]) if (document := _read(path)) else {}


def measure(variants: Sequence[SuiteResult]) -> Timing:
    results = [(test, result) for each in variants for test, result in each.tests.items() if test != EXIT]
    spans = [span for each in variants for span in each.spans]
    line = max(SLOW, 5 * statistics.median([result.seconds for _, result in results if result.seconds > 0.01] or [0]))
    slow: dict[str, list[float]] = defaultdict(list)
    usual: list[float] = []
    for test, result in results:
        (slow[parts(test)[0]] if result.seconds > line else usual).append(result.seconds)
    return Timing(
        round(0.1 + max(sum(result.seconds for _, result in results), sum(span.cpu for span in spans)), 1),
        max(span.memory for span in spans),
        sum(each.total + each.unchosen for each in variants),
        round(sum(_listing(each) for each in variants if each.spans), 1),
        round(0.001 + statistics.fmean(usual or [0]), 3),
        {name: round(statistics.fmean(times), 1) for name, times in slow.items()},
    )


def _listing(suite: SuiteResult) -> float:
    """The time of its first process, if that forked the others. If it ran tests too, each process has listed them."""
    first = min(suite.spans)
    outside_tests = sum(span.seconds for span in suite.spans) - sum(result.seconds for result in suite.tests.values())
    if outside_tests < first.seconds:
        return min(first.cpu, max(0, outside_tests) / len(suite.spans))
    return min(first.cpu, first.seconds)


def learn(path: Path, results: Results, gpu_parts: Mapping[str, float]) -> None:
    """A file that cannot be read or written changes no verdict. A sample leaves the timings, which it follows from."""
    if (document := _read(path)) is None:
        return
    for name, variants in results.by_name().items():
        if not results.sample and name not in results.selection.parts and all(map(_is_whole, variants)):
            timing = measure(variants)
            if results.origin.facts.get("gpus"):
                timing = timing._replace(gpu_part=gpu_parts.get(name, 1))
            document["suites"][name], document["tests"][name] = timing[:2], timing[2:]
        if failed := _still_failing(document["failed"].pop(name, []), variants):
            document["failed"][name] = failed[:MOST_FAILURES]
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{uuid.uuid4()}")
        draft.write_text(json.dumps({"format": FORMAT, **document}, sort_keys=True))
        draft.replace(path)


def _is_whole(suite: SuiteResult) -> bool:
    return bool(suite.spans) and suite.status in (Status.RAN, Status.DECLINED) and not suite.tally()[Outcome.NOT_RUN]


def _still_failing(earlier: list[str], variants: Sequence[SuiteResult]) -> list[str]:
    failed = [test for each in variants for test, its in each.failures().items() if its.outcome is not Outcome.NOT_RUN]
    broken = [LISTING for each in variants if each.status is Status.BROKEN]
    seen = {test for each in variants for test, result in each.tests.items() if result.attempts}
    if all(map(_is_whole, variants)):
        seen.update([LISTING, EXIT])
    return list(dict.fromkeys([*broken, *failed, *(test for test in earlier if test not in seen)]))


def _read(path: Path) -> Document | None:
    """None if a later version of torchgate wrote the file, which must then be left alone."""
    try:
        document = json.loads(path.read_bytes())
        if document["format"] != FORMAT:
            return None
        return {
            "suites": {name: (max(0.1, time), max(0, memory)) for name, (time, memory) in document["suites"].items()},
            "tests": {name: _details(*row) for name, row in document.get("tests", {}).items()},
            "failed": {name: list(map(str, tests)) for name, tests in document.get("failed", {}).items()},
        }
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return {"suites": {}, "tests": {}, "failed": {}}


def _details(
    tests: int, listing: float, pace: float, slow: Mapping[str, float], gpu_part: float | None = None
) -> tuple[Any, ...]:
    slow = {name: float(slow[name]) for name in slow}
    if gpu_part is not None:
        gpu_part = min(1, max(0.01, gpu_part))  # every suite holds a GPU while it is listed
    return max(0, int(tests)), max(0.0, listing), max(0.001, pace), slow, gpu_part
