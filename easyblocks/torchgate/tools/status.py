"""Says whether a run is alive and how far it is, from its folder alone."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

from torchgate.formats.reports import live, text, wording
from torchgate.model.results import Outcome, Results, State
from torchgate.model.verdict import judge, plural
from torchgate.store import folder, pulse
from torchgate.store.pulse import Pulse

MOST_LINES = 20  # in each list


def render(out: Path, results: Results) -> Iterator[str]:
    return (wording.printable(line) + "\n" for line in _lines(out, results))


def _lines(out: Path, results: Results) -> Iterator[str]:
    runner, verdict = pulse.read(out), judge(results)
    tasks = [each for place in folder.shares(out) if (each := pulse.read(place)) and each.is_alive]
    if runner and results.is_going:
        yield f"ALIVE: {_who(runner)}, running for {wording.clock(runner.gone + runner.age)}"
        yield from filter(None, [runner.doing[:1].upper() + runner.doing[1:]])
        yield f"Time: {runner.at(runner.gone + runner.age).time_left or 'no estimate yet'}"
    elif runner:
        yield f"DEAD: {_who(runner)}. Resume the run to finish it"
        if tasks:
            yield f"{plural(len(tasks), 'Slurm task')} of this run still running"
    elif results.state is State.KILLED:
        yield "DEAD: the run did not finish, and its process was not found. Resume the run to finish it"
    else:
        yield from [f"ENDED: {verdict.word}", *(f"Reason: {reason}" for reason in verdict.reasons[:MOST_LINES])]
    counts = live.count(results)
    yield f"Suites: {counts.finished} of {counts.suites} finished"
    yield f"Tests: {counts.tests} finished, {results.tally()[Outcome.PASSED]} passed, {counts.failing} failing"
    if tasks or results.is_going:
        yield from _section("Running", _running(tasks or [runner or Pulse()]))
    elif runner:
        yield from _section("Running at its last update", runner.running)
    failures = [each for each in live.failures(results, results.is_going) if each.result.outcome.counts]
    yield from _section("Failures so far" if runner else "Failures", failures)


def _who(runner: Pulse) -> str:
    if not runner.pid:
        return f"its {pulse.FILE} is damaged"
    return f"process {runner.pid} on {runner.node}, last update {wording.clock(runner.age)} ago"


def _running(pulses: list[Pulse]) -> list[str]:
    found = [(each._replace(seconds=each.seconds + its.age), its.node) for its in pulses for each in its.running]
    found.sort(key=lambda pair: (not pair[0].limit, -pair[0].seconds))
    return [f"{each}, on {node}" for each, node in found]


def _section(title: str, lines: Sequence[object]) -> Iterator[str]:
    yield from text.section(title, list(map(str, lines[:MOST_LINES])), MOST_LINES)
    if len(lines) > MOST_LINES:
        yield f"  ... and {len(lines) - MOST_LINES} more"
