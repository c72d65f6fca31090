"""Decides which of an earlier run's results still hold, and judges those by today's rules."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict

from torchgate.config.request import Request
from torchgate.config.rules import policy
from torchgate.config.settings import Settings
from torchgate.model.results import EXIT, LISTING, UNLISTED, Evidence, Outcome, Result, Results, Status, SuiteResult
from torchgate.model.verdict import some
from torchgate.pipeline.plan import Plan
from torchgate.runner.model import Suite
from torchgate.runner.run import register
from torchgate.store.fingerprint import EXECUTABLE
from torchgate.store.journal import Journal
from torchgate.util.errors import OtherRun
from torchgate.worker.contents import ON_THE_PATH

Decisions = Mapping[str, policy.Decision]
BUILD = ("pytorch", "python", "accelerator", "toolkit")
MACHINE = ("cpu_arch", "cpu_microarch", "gpus", "gpu_arch", "gpu_model")


def check(earlier: Results, plan: Plan, request: Request, machine: Sequence[str]) -> None:
    """Raises unless the results are for this build, and for a machine that is the same in the facts named."""
    if not earlier.build and earlier.suites:
        raise OtherRun("the results are those of a test command that ran as it was written")
    if not earlier.build:
        return
    now = asdict(plan.facts)
    for key in (key for key in (*BUILD, *machine) if earlier.facts.get(key) != now[key]):
        other = "build" if key in BUILD else "kind of machine"
        raise OtherRun(f"the results are for another {other}: {key} was {earlier.facts.get(key)} and is {now[key]}")
    if earlier.build != plan.build:
        raise OtherRun("the results are for another build: torch's files have changed")
    if sorted(earlier.tests) != sorted(request.tests):
        raise OtherRun(f"the results are for another choice of tests: --test was {earlier.tests or 'not given'}")


def prepare(journal: Journal, plan: Plan, files: dict[str, str], environment: dict[str, str]) -> None:
    """Leave the journal with every suite of the plan, each either done or with what it lacks marked as not run.

    A runner may be killed between any two records, so what shows a suite to be out of date is replaced last.
    """
    earlier, hash_seed = journal.results, plan.env["PYTHONHASHSEED"]
    records = earlier.by_name()
    # A test can reach any file, by a name that it works out as it runs. So one change voids all results.
    changed = changes(earlier, files, environment, hash_seed) if records else []
    if changed:
        journal.note(f"every suite ran again, after a change to {some(changed)}")
    for name in records.keys() - set(plan.names):
        journal.replace(name)
    for name, reason in plan.excluded.items():
        journal.replace(name, [SuiteResult(name, status=Status.EXCLUDED, reason=reason, done=True)])
    for suite in plan.suites:
        kept, env = records[suite.name], journal.secrets.masked(plan.policy.for_suite(suite.name).env)
        if changed or any(record.env != env or _was_ruled_out(record) for record in kept):
            journal.replace(suite.name)
            kept = []
        _carry_over(journal, plan, suite, kept)
    inputs = {name: digest for name, digest in files.items() if name not in earlier.written}
    journal.run(files=inputs, environment=environment, hash_seed=hash_seed, retries=plan.settings.retries)


def _was_ruled_out(record: SuiteResult) -> bool:
    return record.status is Status.EXCLUDED and not record.is_partial


def changes(earlier: Results, files: Mapping[str, str], environment: Mapping[str, str], hash_seed: str) -> list[str]:
    """The files, packages and variables that differ. What the tests wrote may be gone, but not altered."""
    old = {**{name: earlier.written[name] for name in earlier.written.keys() & files}, **earlier.files}
    old, new = {**old, **earlier.environment}, {**files, **environment}
    changed = sorted(name for name in {*old, *new} if old.get(name) != new.get(name))
    if not earlier.hash_seed:  # version 0.1.0 did not look at modes, or beyond the tests' folder
        unseen = (name for name in changed if name.startswith(("../", ON_THE_PATH)) or name.endswith(EXECUTABLE))
        return sorted(set(changed) - (set(unseen) - old.keys()))
    return changed + ["PYTHONHASHSEED"] * (earlier.hash_seed != hash_seed)


def _carry_over(journal: Journal, plan: Plan, suite: Suite, records: list[SuiteResult]) -> None:
    settings, retries = plan.settings, journal.results.retries
    tries_more = settings.only_failed or (retries is not None and settings.retries > retries)
    for record in records:
        still_due = record.required if record.is_partial or not record.done else ()
        if (required := sorted({*still_due, *_failed(record)})) != record.required:
            journal.update(record, required=required)
        forgave_more = settings.retries < (retries or 0) and record.tally()[Outcome.FLAKY]
        decisions = plan.policy.for_tests(record.name, list(record.tests)) if record.tests else {}
        starts_anew = record.status is Status.EXCLUDED or forgave_more or _lost_a_suspect(record, decisions)
        is_repeated = record.status is Status.BROKEN or (settings.only_failed and EXIT in record.failures())
        if starts_anew or (is_repeated and not (settings.budget and EXIT in required)):
            journal.forget(record)
        elif _rejudge(journal, settings, record, decisions) or (tries_more and record.failed) or record.is_partial:
            journal.update(record, done=False)
    ruled = plan.policy.for_suite(suite.name)
    limit = ruled.whole.get("max_failed")
    topic = {"topic": suite.topic} if settings.budget else {}
    register(journal, suite, records, max_failed=limit and limit.value, env=journal.secrets.masked(ruled.env), **topic)


def _failed(record: SuiteResult) -> list[str]:
    """What a later sample must have, also if this resume is killed after it has forgotten them."""
    is_broken = record.status is Status.BROKEN and record.reason != UNLISTED
    tests = [test for test, result in record.failures().items() if result.attempts]
    return tests + [EXIT if record.tests else LISTING] * is_broken


def _lost_a_suspect(record: SuiteResult, decisions: Decisions) -> bool:
    """Whether a new rule skips a test that may be to blame for another's crash or failed teardown, or a bad exit."""
    skipped = {test for test, decision in decisions.items() if "skip" in decision and test != EXIT}
    is_new = any(record.tests[test].outcome not in (Outcome.SKIPPED, Outcome.NOT_RUN) for test in skipped)
    return is_new and any(result.needs_replay for test, result in record.failures().items() if test not in skipped)


def _rejudge(journal: Journal, settings: Settings, record: SuiteResult, decisions: Decisions) -> bool:
    """Returns whether any test is left to run."""
    for test, result in list(record.tests.items()):
        if test == EXIT or not result.attempts:
            continue
        decision = decisions.get(test, {})
        if is_void(result, decision, settings):
            journal.forget(record, test)
        elif (ruled := policy.overrule(decision, result)) != result:
            journal.forget(record, test)
            journal.attempt(record, test, ruled)
            journal.settle(record, [test] * result.settled)
    return any(not result.attempts for result in record.tests.values())


def is_void(result: Result, decision: policy.Decision, settings: Settings) -> bool:
    """Whether a fresh run might end otherwise, under today's rules and limits."""
    ruled = {action for action, text in policy.BY_RULE.items() if result.message.startswith(text)}
    limit = decision["timeout"].value if "timeout" in decision else settings.test_timeout
    if ruled - decision.keys() or result.outcome is Outcome.NOT_RUN:
        return True
    if "skip" in decision:  # the tests that shared its fixtures now run without it
        return "skip" not in ruled
    if (
        result.evidence is not Evidence.UNTRIED
        and result.outcome is Outcome.FLAKY
        and decision.keys() & {"xfail", "flaky"}
    ):
        return True  # the rule is newer than its repeats
    if result.outcome is Outcome.FLAKY and result.cause is None:  # from version 0.1.0, whose retries were not all fair
        return True
    return result.seconds < limit if result.outcome is Outcome.TIMEOUT else result.seconds > limit
