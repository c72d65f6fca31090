"""Says whether a run is alive and how far it has come, from its folder alone."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from torchgate.formats.reports import text, wording
from torchgate.model import causes
from torchgate.model.results import Outcome, Results, State, Status
from torchgate.model.verdict import judge, plural, short
from torchgate.store import folder, pulse
from torchgate.store.pulse import Pulse

MOST_LINES = 20  # in each list


def render(out: Path, results: Results) -> Iterator[str]:
    return (wording.printable(line) + "\n" for line in _lines(out, results))


def _lines(out: Path, results: Results) -> Iterator[str]:
    runner, verdict = pulse.read(out), judge(results)
    tasks = [each for place in folder.shares(out) if (each := pulse.read(place)) and each.is_alive]
    if runner and results.is_going:
        yield f"ALIVE: {_who(runner)}, {wording.clock(runner.gone + runner.age)} after its start"
        yield from filter(None, [runner.doing[:1].upper() + runner.doing[1:]])
        yield f"Time: {runner.time_left or 'too little is known to say how much is left'}"
    elif runner:
        yield f"DEAD: {_who(runner)}. Resume the run to finish it"
        if tasks:
            yield f"{plural(len(tasks), 'Slurm task')} of it still alive"
    elif results.state is State.KILLED:
        yield "DEAD: it has no end, and no runner gives a sign of life"
    else:
        yield from [f"ENDED: {verdict.word}", *(f"Reason: {reason}" for reason in verdict.reasons[:MOST_LINES])]
    names, unlisted = results.by_name(), set(results.unlisted)
    is_whole = not results.selection.wanted and not results.interrupted  # as a command that ran as it was written
    finished = sum(is_whole or all(suite.done for suite in names[name]) for name in names.keys() - unlisted)
    yield f"Suites: {finished} of {len(names.keys() | unlisted)} finished"
    yield f"Tests: {results.tally()[Outcome.PASSED]} passed, {wording.counts(results, verdict)}"
    if tasks or results.is_going:
        yield from _section("Running", _running(tasks or [runner or Pulse()]))
    elif runner:
        yield from _section("Running when it was last heard of", list(map(str, runner.running)))
    yield from _section("Failures so far" if runner else "Failures", list(_failures(results)))


def _who(runner: Pulse) -> str:
    if not runner.pid:
        return f"its {pulse.FILE} is damaged"
    return f"process {runner.pid} on {runner.node}, last heard of {wording.clock(runner.age)} ago"


def _running(pulses: list[Pulse]) -> list[str]:
    found = [(each._replace(seconds=each.seconds + its.age), its.node) for its in pulses for each in its.running]
    found.sort(key=lambda pair: (not pair[0].limit, -pair[0].seconds))
    return [f"{each}, on {node}" for each, node in found]


def _failures(results: Results) -> Iterator[str]:
    for suite in results.suites.values():
        if suite.status is Status.BROKEN:
            yield f"{suite.label}: broken: {wording.why_broken(suite)}"
        may_retry = results.is_going and results.fingerprint.retries > 0
        for test, result in suite.failures().items():
            if result.outcome is not Outcome.NOT_RUN:
                retry = " [retries are not over]" if may_retry and result.awaits_retry else ""
                why = causes.summary(test, result)[: text.LONGEST_REASON]
                yield f"{suite.label} {short(test)}: {result.outcome.value}: {why}{retry}"


def _section(title: str, lines: list[str]) -> Iterator[str]:
    yield from text.section(title, lines[:MOST_LINES], MOST_LINES)
    if len(lines) > MOST_LINES:
        yield f"  ... and {len(lines) - MOST_LINES} more"
