"""Decides which of an earlier run's results still hold, and judges those by today's rules."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import PurePath

from torchgate import fingerprint
from torchgate.errors import OtherRun
from torchgate.journal import Journal
from torchgate.plan import Plan
from torchgate.request import Request, Role
from torchgate.results import EXIT, Outcome, Result, Results, Status, SuiteResult
from torchgate.rules import policy
from torchgate.runner import local
from torchgate.runner.model import Suite
from torchgate.verdict import some
from torchgate.worker.channel import FINAL

BUILD = ("pytorch", "python", "accelerator", "toolkit")
MACHINE = ("cpu_arch", "cpu_microarch", "gpus", "gpu_arch", "gpu_model")
FOUND_BY_PYTEST = ("conftest.py", "__init__.py", "pytest.ini", "pytest.toml", "pyproject.toml", "setup.cfg", "tox.ini")


def check(earlier: Results, plan: Plan, request: Request) -> None:
    if not earlier.build:
        return
    is_share = request.role is Role.SHARE
    machine = ("cpu_arch", "gpus", "gpu_arch") if is_share else MACHINE  # a partition often has several kinds of CPU
    now = asdict(plan.facts)
    for key in (key for key in (*BUILD, *machine) if earlier.facts.get(key) != now[key]):
        other = "build" if key in BUILD else "kind of machine"
        raise OtherRun(f"the results are for another {other}: {key} was {earlier.facts.get(key)} and is {now[key]}")
    if earlier.build != plan.build:
        raise OtherRun("the results are for another build: torch's files have changed")
    if sorted(earlier.tests) != sorted(request.tests):
        raise OtherRun(f"the results are for another choice of tests: --test was {earlier.tests or 'not given'}")
    odd = [name for name, digest in plan.surroundings.items() if earlier.environment.get(name) != digest]
    if is_share and odd:
        raise OtherRun(f"this node differs from the first in {some(odd)}")


def prepare(journal: Journal, plan: Plan, files: dict[str, str], environment: dict[str, str]) -> None:
    """Leave the journal with every suite of the plan, each either done or with what it lacks marked as not run.

    A runner may be killed between any two records, so what shows a suite to be out of date is replaced last.
    """
    earlier = journal.results
    records = earlier.by_name()
    changed = _changed_suites(journal, plan, files, environment) if records else set()
    for name in records.keys() - set(plan.names):
        journal.replace(name)
    for name, reason in plan.excluded.items():
        journal.replace(name, [SuiteResult(name, status=Status.EXCLUDED, reason=reason, done=True)])
    for suite in plan.suites:
        kept, env = records[suite.name], plan.policy.for_suite(suite.name).env
        if suite.name in changed or any(record.env != env or record.status is Status.EXCLUDED for record in kept):
            journal.replace(suite.name)
            kept = []
        _carry_over(journal, plan, suite, kept)
    # The other new files are what the tests have written.
    inputs = (".py", *FOUND_BY_PYTEST)
    tracked = {name: text for name, text in files.items() if name in earlier.files or name.endswith(inputs)}
    journal.run(files=tracked if earlier.files else files, environment=environment)


def _changed_suites(journal: Journal, plan: Plan, files: Mapping[str, str], environment: Mapping[str, str]) -> set[str]:
    earlier = journal.results
    users = defaultdict(set, {f"{name.removesuffix('.py')}.py": {name} for name in plan.names})
    for record in earlier.suites.values():
        for file in record.files:
            users[file].add(record.name)
    touched = [name for name, text in earlier.files.items() if files.get(name) != text]
    if earlier.files:
        touched += [name for name in files.keys() - earlier.files.keys() if PurePath(name).name in FOUND_BY_PYTEST]
    old = earlier.environment
    shared = sorted(name for name in {*old, *environment} if old.get(name) != environment.get(name))
    shared += [name for name in touched if name not in users]
    if shared:
        journal.note(f"every suite ran again, after a change to {some(shared)}")
        return set(plan.names)
    if touched:
        journal.note(f"suites ran again, after a change to {some(touched)}")
    declined = {each.name for each in earlier.suites.values() if touched and each.status is Status.DECLINED}
    reached = fingerprint.with_importers(plan.folder, files.keys() - {"run_test.py"}, touched)  # which names them all
    return declined.union(*(users[name] for name in reached))


def _carry_over(journal: Journal, plan: Plan, suite: Suite, records: list[SuiteResult]) -> None:
    again = plan.settings.only_failed
    for record in records:
        needs_all = any(test == EXIT or each.message.endswith(FINAL) for test, each in record.failures().items())
        if record.status is Status.BROKEN or (again and needs_all):
            journal.forget(record)
        elif _rejudge(journal, plan, record) or (again and record.failed):
            journal.update(record, done=False)
    ruled = plan.policy.for_suite(suite.name)
    limit = ruled.whole.get("max_failed")
    local.enrol(journal, suite, records, max_failed=limit and limit.value, env=ruled.env)


def _rejudge(journal: Journal, plan: Plan, record: SuiteResult) -> bool:
    """Returns whether any test is left to run."""
    decisions = plan.policy.for_tests(record.name, list(record.tests)) if record.tests else {}
    for test, result in list(record.tests.items()):
        if test == EXIT:
            continue
        decision = decisions.get(test, {})
        ruled = policy.overrule(decision, result)
        if ruled != result or _is_void(result, decision, plan.settings.test_timeout):
            journal.forget(record, test)
        if ruled != result:
            journal.attempt(record, test, ruled.outcome, ruled.message, ruled.seconds)
    return any(not result.attempts for result in record.tests.values())


def _is_void(result: Result, decision: policy.Decision, limit: float) -> bool:
    if result.outcome is Outcome.TIMEOUT:
        return result.seconds < (decision["timeout"].value if "timeout" in decision else limit)
    if result.outcome is Outcome.NOT_RUN:
        return result.attempts > 0
    return any(result.message.startswith(text) and action not in decision for action, text in policy.BY_RULE.items())
