"""Runs a suite's wrong results again under other conditions, to learn whether the build or the test is at fault.

Only two runs that differ in one thing are evidence. So a pass on another path counts only if the same tests, run in the
same way, fail on the usual one. A race needs both outcomes from processes that are alike.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from torchgate.model import events
from torchgate.model.failures import was_wrong
from torchgate.model.results import Evidence, Outcome, Result, SuiteResult
from torchgate.runner.batch import Orders
from torchgate.runner.context import RuledSuite
from torchgate.runner.schedule import Grant
from torchgate.runner.spawner import Spawner
from torchgate.worker.kernel_faults import KERNELS
from torchgate.worker.protocol import Listed

THREADS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "BLIS_NUM_THREADS")
OTHER_PATHS = {
    Evidence.SCALAR: {"ATEN_CPU_CAPABILITY": "default"},
    Evidence.ONE_THREAD: dict.fromkeys(THREADS, "1"),
}
REPEATS = 30  # a race that strikes in one run of ten shows in 96% of such series
REPEAT_SECONDS, BRIEF_SECONDS = 600, 30  # after which no further repeat starts


def suspects(record: SuiteResult) -> list[str]:
    """The wrong results that have yet to be run under other conditions."""
    untried = (item for item in record.tests.items() if item[1].message and item[1].evidence is Evidence.UNTRIED)
    if record.name == KERNELS:  # whose failures bring their own evidence
        untried = (item for item in untried if not item[1].outcome.counts)
    return [test for test, result in untried if was_wrong(test, result)]


@dataclass
class Sightings:
    """Where a suite's tests were wrong in their ordinary attempts."""

    histories: dict[str, Sequence[str]] = field(default_factory=dict)  # the tests of the first process that had each
    alone: set[tuple[str, bool]] = field(default_factory=set)  # in a retry with no test before it; whether forked

    def note(self, test: str, history: Sequence[str], is_retry: bool, forked: bool) -> None:
        self.histories.setdefault(test, history)  # which may grow, and is cut when it is used
        if is_retry and len(history) == 1:
            self.alone.add((test, forked))


@dataclass
class Confirmation:
    suite: RuledSuite
    grant: Grant
    sightings: Sightings

    async def run(self, tests: Sequence[str]) -> None:
        """Records the evidence on each. Tests run backwards, as their retries do."""
        results = self.suite.record.tests
        failed = [test for test in reversed(tests) if results[test].outcome.counts]
        flaky = [test for test in reversed(tests) if not results[test].outcome.counts]
        await self._trace(failed)
        for evidence, env in OTHER_PATHS.items():
            there = await self._in_new_interpreter(failed, env)
            passing = {test for test in there if self._has_passed(test, there[test])}
            here = await self._in_new_interpreter(failed, {}) if passing else {}
            for test in failed:
                if test in passing and test in here and was_wrong(test, here[test]):
                    self._record(test, evidence)
                elif test in passing:
                    flaky.append(test)
            failed = [test for test in failed if test not in passing]
        await self._repeat_failed(failed)
        await self._repeat_flaky(flaky)

    async def _trace(self, tests: Sequence[str]) -> None:
        """Learn which kernels they call, if the kernel check has failed or still may."""
        journal, key = self.suite.context.journal, self.suite.record.key
        check = journal.results.kernel_check
        if not tests or not check or (check.done and not check.failed):
            return
        spawner = Spawner(self.suite, is_plain=True)
        orders = Orders(lambda *_: None, trace=lambda test, found: journal.add(events.Traced(key, test, list(found))))
        try:
            if await self._open(spawner):
                await spawner.run_all(tests, self.grant, orders)
        finally:
            await spawner.close()

    async def _repeat_failed(self, tests: list[str]) -> None:
        """A race may strike in nearly every run. Most such failures are steady, so they get little time."""
        by_chance = self.suite.ruled("flaky")
        wrong, right = await self._repeat([test for test in tests if test not in by_chance], BRIEF_SECONDS)
        for test in tests:
            self._record(test, Evidence.RACE if test in wrong and test in right else Evidence.EVERY_PATH)

    async def _repeat_flaky(self, tests: list[str]) -> None:
        wrong, right = await self._repeat(tests, REPEAT_SECONDS)
        for test in tests:
            if test in wrong:
                self._record(test, Evidence.RACE if test in right else Evidence.CONTEXT)
            elif test in right:
                self._record(test, Evidence.CONTEXT if await self._is_polluted(test) else Evidence.ONCE)

    async def _repeat(self, tests: list[str], seconds: float) -> tuple[set[str], set[str]]:
        """Returns those that were wrong in any repeat, and those that were right in any."""
        wrong, right = set[str](), set[str]()
        spawner = Spawner(self.suite)
        end = self.suite.time.spent + seconds
        try:
            if not tests or not await self._open(spawner):
                return wrong, right
            wrong.update(test for test in tests if (test, spawner.can_fork) in self.sightings.alone)
            for _ in range(REPEATS):
                seen = await self._run(spawner, tests)
                wrong.update(test for test in seen if was_wrong(test, seen[test]))
                right.update(test for test in seen if self._has_passed(test, seen[test]))
                if len(wrong & right) == len(tests) or self.suite.time.spent > end:
                    break
        finally:
            await spawner.close()
        return wrong, right

    async def _is_polluted(self, test: str) -> bool:
        """Whether it is wrong again after the tests that came before it."""
        history = self.sightings.histories.get(test, [test])
        if history[0] == test:
            return False
        seen = await self._in_new_interpreter(history[: history.index(test) + 1], {})
        return test in seen and was_wrong(test, seen[test])

    def _has_passed(self, test: str, attempt: Result) -> bool:
        return attempt.outcome is Outcome.PASSED and self.suite.record.tests[test].case in ("", attempt.case)

    def _record(self, test: str, evidence: Evidence) -> None:
        self.suite.context.journal.add(events.Examined(self.suite.record.key, test, evidence))

    async def _in_new_interpreter(self, tests: Sequence[str], env: Mapping[str, str]) -> dict[str, Result]:
        if not tests:
            return {}
        spawner = Spawner(self.suite, env, is_plain=True)
        try:
            return await self._run(spawner, tests) if await self._open(spawner) else {}
        finally:
            await spawner.close()

    async def _open(self, spawner: Spawner) -> bool:
        return isinstance(await spawner.open(self.grant), Listed)

    async def _run(self, spawner: Spawner, tests: Sequence[str]) -> dict[str, Result]:
        seen: dict[str, Result] = {}

        def report(test: str, attempt: Result, _: list[str]) -> None:
            seen[test] = attempt
            self.suite.context.journal.attempt(self.suite.record, test, attempt, is_decisive=False)

        await spawner.run_all(tests, self.grant, Orders(report, is_retry=True))
        return seen
