"""What rerun does with a suite that is ready for trials. Each job prints its findings, and gives one result."""

from __future__ import annotations

import sys
from collections import Counter

from torchgate.formats.reports.wording import printable, printable_lines
from torchgate.model.results import Outcome, Result
from torchgate.model.verdict import plural
from torchgate.runner.trials import Trials
from torchgate.tools.rerun import order
from torchgate.tools.rerun.target import Target

UNTESTED = (Outcome.SKIPPED, Outcome.NOT_RUN)


def has_failed(result: Result) -> bool:
    return result.has_failed and result.outcome not in UNTESTED


def say(text: str) -> None:
    print(f"torchgate: {printable(text)}", flush=True)


def _progress(text: str) -> None:
    print(f"torchgate: {text}", file=sys.stderr, flush=True)


def _write(output: bytes) -> None:
    sys.stdout.buffer.write(output)
    sys.stdout.buffer.flush()


def _show_failure(trials: Trials, result: Result) -> None:
    """The message, unless the test framework has printed it."""
    if not trials.show:
        _write(trials.output)
    if result.message.strip() not in trials.output.decode(errors="replace"):
        print(printable_lines(result.message.strip()), flush=True)


async def repeat(trials: Trials, target: Target, times: int, debug: bool) -> Result:
    """The result is the first failure; or else a skip, unless it passed each time."""
    trials.debug, trials.show = debug, _write if debug or times == 1 else None
    results: list[Result] = []
    for number in range(1, times + 1):
        result = await trials.attempt(target.test, target.earlier if target.is_whole else ())
        if has_failed(result) and not any(map(has_failed, results)):
            _show_failure(trials, result)
        results.append(result)
        if times > 1:
            _progress(f"{number} of {times}: {result.outcome.value}")
    failures, untested = list(filter(has_failed, results)), [each for each in results if each.outcome in UNTESTED]
    if times > 1:
        counts = ", ".join(f"{count} {name}" for name, count in Counter(each.outcome.value for each in results).items())
        say(f"it failed {len(failures)} of {times} times ({100 * len(failures) / times:.3g}%): {counts}")
    if not failures and not untested and has_failed(target.result) and target.earlier and not target.is_whole:
        say("it failed in the run and passes alone; --bisect looks for an earlier test that makes it fail")
    return [*failures, *untested, *results][0]


async def bisect(trials: Trials, target: Target) -> Result:
    failures: list[tuple[Result, bytes]] = []

    async def fails(earlier: list[str]) -> bool:
        result = await trials.attempt(target.test, earlier)
        _progress(f"after {plural(len(earlier), 'earlier test')}: {result.outcome.value}")
        if has_failed(result):
            failures.append((result, trials.output))
        return has_failed(result)

    alone = await trials.attempt(target.test)
    if has_failed(alone):
        _show_failure(trials, alone)
        say("it fails alone, so the cause is not an earlier test")
    if has_failed(alone) or alone.outcome in UNTESTED:
        return alone
    earlier = [] if trials.launch.per_test and not target.is_whole else target.earlier
    if not (found := await order.culprits(earlier, fails)):
        say(f"it passes alone and after {plural(len(earlier), 'earlier test')}; try it many times with --repeat")
        return alone
    is_confirmed = await order.is_confirmed(found, fails)
    result, trials.output = failures[-1]
    _show_failure(trials, result)
    if is_confirmed:
        say(f"the failure depends on order: it passes alone, and fails after {' and '.join(found)}")
    else:
        say("it fails only sometimes, so the cause is not an earlier test; --repeat shows how often it fails")
    return result
