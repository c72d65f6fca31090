"""Decides which of an earlier run's results still hold, and judges those by today's rules."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace

from torchgate.config.request import Request
from torchgate.config.rules import policy
from torchgate.config.settings import Settings
from torchgate.model import events
from torchgate.model.results import EXIT, Evidence, Fingerprint, Key, Outcome, Result, Results, Status, SuiteResult
from torchgate.model.verdict import plural, some
from torchgate.pipeline.plan import VERSION, Plan
from torchgate.runner import confirm
from torchgate.runner.context import log_name
from torchgate.runner.model import Suite
from torchgate.runner.run import key_of
from torchgate.store import fingerprint
from torchgate.store.journal import Journal
from torchgate.util.errors import OtherRun

Decisions = Mapping[str, policy.Decision]
BUILD = ("pytorch", "python", "accelerator", "toolkit")
MACHINE = ("cpu_arch", "cpu_microarch", "gpus", "gpu_arch", "gpu_model")
ACTIONS = {Outcome.SKIPPED: "skip", Outcome.XFAILED: "xfail"}  # of the rules that give these outcomes


def check(earlier: Results, plan: Plan, request: Request, machine: Sequence[str]) -> None:
    """Raises unless the results are for this build, and for a machine that is the same in the facts named."""
    if earlier.suites and not earlier.selection.wanted:
        raise OtherRun("the results come from a custom test command, so they cannot be resumed")
    if not earlier.fingerprint.build:
        return
    then, now = earlier.origin.facts, asdict(plan.facts)
    for key in (*BUILD, *machine):
        if then.get(key) != now[key]:
            other = "build" if key in BUILD else "kind of machine"
            raise OtherRun(f"the results are for another {other}: {key} was {then.get(key)} and is {now[key]}")
    has_same_digests = earlier.fingerprint.environment.get(VERSION) == plan.surroundings[VERSION]
    if has_same_digests and earlier.fingerprint.build != plan.build:
        raise OtherRun("the results are for another build: torch's files have changed")
    if sorted(tests := earlier.selection.tests) != sorted(request.tests):
        raise OtherRun(f"the results are for another selection of tests: --test was {tests or 'not given'}")


def prepare(journal: Journal, plan: Plan, now: Fingerprint) -> str:
    """Leave the journal with every suite of the plan, each either done or with what it lacks marked as not run.

    Returns what was kept, or why nothing was. A runner may be killed between any two records, so what shows a suite to
    be out of date is replaced last.
    """
    earlier, records = journal.results.fingerprint, journal.results.by_name()
    had_results = _count(journal.results) > 0
    # A test can reach any file, by a name that it works out as it runs. So one change voids all results.
    changed = changes(earlier, now) if records else []
    for name in records.keys() - set(plan.names):
        journal.add(events.Replaced(name))
    for name, reason in plan.excluded.items():
        journal.add(events.Replaced(name, [SuiteResult(name, status=Status.EXCLUDED, reason=reason, done=True)]))
    for suite in plan.suites:
        kept, env = records[suite.name], journal.secrets.masked(plan.policy.for_suite(suite.name).env)
        if changed or any(record.env != env or _was_ruled_out(record) for record in kept):
            journal.add(events.Replaced(suite.name))
            kept = []
        for record in kept:
            _carry_over(journal, plan, record)
        register(journal, plan, suite, [record.key for record in kept])
    inputs = {name: digest for name, digest in now.files.items() if name not in earlier.written}
    loaded = {} if changed else earlier.loaded
    journal.add(events.Fingerprinted(replace(now, files=inputs, written=earlier.written, loaded=loaded)))
    journal.add(events.Reused(reused := _count(journal.results)))
    if changed and had_results:
        return f"every suite ran again, after a change to {some(changed)}"
    verb = "was" if reused == 1 else "were"
    return f"{plural(reused, 'result')} of an earlier run {verb} kept" if had_results else ""


def _count(results: Results) -> int:
    """The results that hold. Those of a process that was not seen to end do not."""
    tests = ((suite, result) for suite in results.suites.values() for result in suite.tests.values())
    return sum(result.attempts > 0 and (suite.done or result.settled or result.has_failed) for suite, result in tests)


def register(journal: Journal, plan: Plan, suite: Suite, variants: Sequence[Key] = ()) -> None:
    """The variants are those that it has from an earlier run."""
    records, ruled, own = journal.results.suites, plan.policy.for_suite(suite.name), key_of(suite)
    logs = {key: records[key].log for key in variants}
    if not variants or not all(records[key].done for key in variants):
        part = journal.results.selection.parts.get(suite.name)
        logs[own] = log_name(suite.name, f"part{part[0] + 1}") if part else log_name(*own)
        if own in records and records[own].done:  # a handler must run again for any of its variants
            journal.add(events.Reopened(own))
    limit = ruled.whole["max_failed"].value if "max_failed" in ruled.whole else None
    topic = plan.topics[suite.name].name if suite.name in plan.topics else ""
    for key, log in logs.items():
        journal.add(events.Registered(key, log, limit, journal.secrets.masked(ruled.env), topic))


def _was_ruled_out(record: SuiteResult) -> bool:
    return record.status is Status.EXCLUDED and not record.is_partial


def changes(earlier: Fingerprint, now: Fingerprint) -> list[str]:
    """The files, packages, libraries and variables that differ. What the tests wrote may be gone, but not altered."""
    if earlier.environment.get(VERSION) != now.environment.get(VERSION):
        return [VERSION]
    written = {name: earlier.written[name] for name in earlier.written.keys() & now.files}
    old = {**written, **earlier.files, **earlier.environment, **earlier.loaded}
    new = {**now.files, **now.environment, **{path: fingerprint.of_loaded(path) for path in earlier.loaded}}
    return sorted(name for name in {*old, *new} if old.get(name) != new.get(name))


def _carry_over(journal: Journal, plan: Plan, record: SuiteResult) -> None:
    settings, retries = plan.settings, journal.results.fingerprint.retries
    decisions = plan.policy.for_tests(record.name, list(record.tests)) if record.tests else {}
    forgave_more = settings.retries < retries and record.tally()[Outcome.FLAKY] > 0
    ended_badly = (
        EXIT in record.failures() or EXIT in record.forgotten or (record.status is Status.BROKEN and record.tests)
    )
    if settings.budget and ended_badly:  # any of its tests may be to blame, so a sample cannot clear it
        is_repeated = False
    else:
        is_repeated = record.status is Status.BROKEN or (settings.only_failed and EXIT in record.failures())
    if is_repeated or record.status is Status.EXCLUDED or forgave_more or _lost_a_suspect(record, decisions):
        journal.add(events.SuiteForgotten(record.key))
        return
    _rejudge(journal, settings, record, decisions)
    tries_more = (settings.only_failed or settings.retries > retries) and record.failed > 0
    lacks_results = any(not result.attempts for result in record.tests.values())
    lacks_evidence = any("flaky" not in decisions.get(test, {}) for test in confirm.suspects(record))
    if tries_more or lacks_results or lacks_evidence or record.is_partial:
        journal.add(events.Reopened(record.key, with_retries=tries_more))


def _lost_a_suspect(record: SuiteResult, decisions: Decisions) -> bool:
    """Whether a new rule skips a test that may be to blame for another's crash or failed teardown, or a bad exit."""
    skipped = {test for test, decision in decisions.items() if "skip" in decision and test != EXIT}
    is_new = any(record.tests[test].outcome not in (Outcome.SKIPPED, Outcome.NOT_RUN) for test in skipped)
    return is_new and any(result.needs_replay for test, result in record.failures().items() if test not in skipped)


def _rejudge(journal: Journal, settings: Settings, record: SuiteResult, decisions: Decisions) -> None:
    for test, result in list(record.tests.items()):
        if test == EXIT or not result.attempts:
            continue
        decision = decisions.get(test, {})
        if is_void(result, decision, settings):
            journal.add(events.TestForgotten(record.key, test))
        elif (ruled := policy.overrule(decision, result)) != result:
            journal.add(events.Overruled(record.key, test, ruled.outcome, ruled.message))


def is_void(result: Result, decision: policy.Decision, settings: Settings) -> bool:
    """Whether a fresh run might end otherwise, under today's rules and limits."""
    action = ACTIONS[result.outcome] if result.by_rule else None
    if (action and action not in decision) or result.outcome is Outcome.NOT_RUN:
        return True
    if "skip" in decision:  # the tests that shared its fixtures now run without it
        return action != "skip"
    was_repeated = result.outcome is Outcome.FLAKY and result.evidence is not Evidence.UNTRIED
    if was_repeated and decision.keys() & {"xfail", "flaky"}:  # the rule is newer than its repeats
        return True
    limit = decision["timeout"].value if "timeout" in decision else settings.test_timeout
    return result.seconds < limit if result.outcome is Outcome.TIMEOUT else result.seconds > limit
