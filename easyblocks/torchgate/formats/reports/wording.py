"""Phrases that several formats share."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from torchgate.formats.reports import commands
from torchgate.model import causes, smoke, untested, wrong
from torchgate.model.failures import Kind
from torchgate.model.results import REPORTED, Outcome, Results, SmokeCheck, SuiteResult, Verdict
from torchgate.model.verdict import plural, short, some
from torchgate.worker.kernel_faults import KERNELS

MOST_REASONS = 4
NOUNS = {
    Outcome.FAILED: ("failure", "failures"),
    Outcome.ERROR: ("error", "errors"),
    Outcome.CRASHED: ("crash", "crashes"),
    Outcome.TIMEOUT: ("timeout", "timeouts"),
    Outcome.NOT_RUN: ("not run", "not run"),
}


def printable(text: str) -> str:
    """Control characters, and bytes that were not text, are shown as escapes."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def clock(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}h{minutes % 60:02}m" if minutes >= 60 else f"{minutes}m{rest:02}s"


def counts(results: Results, verdict: Verdict) -> str:
    """43 test failures, 151 test errors (out of 86678)"""
    tally = results.tally()
    shown = [kind for kind in NOUNS if tally[kind] or kind in (Outcome.FAILED, Outcome.ERROR)]
    parts = ", ".join(plural(tally[kind], *(f"test {noun}" for noun in NOUNS[kind])) for kind in shown)
    total = f"(out of {verdict.total}){_of_sample(results)}{_of_profile(results)}{_rest(results)}"
    return f"{_at_least(results)}{parts.replace('test not run', 'not run')} {total}"


def _rest(results: Results) -> str:
    numbers = {"test": results.waiting, "suite": len(results.unlisted)}
    rest = " and ".join(plural(number, noun) for noun, number in numbers.items() if number)
    return rest and f"; {rest} {'to come' if results.is_going else 'not reached'}"


def _of_sample(results: Results) -> str:
    return f"; a sample of about {results.sample['of']} tests" if results.sample else ""


def _of_profile(results: Results) -> str:
    profile = results.selection.profile
    if profile in ("", "full"):
        return ""
    return ", ".join(filter(None, [f"; profile {profile}", share(results)]))


def share(results: Results) -> str:
    """Of all the project's tests. Empty if it is not known."""
    if (part := untested.share(results)) is None:
        return ""
    if part == 1:
        return "all tests"
    return "less than 1% of all tests" if part < 0.01 else f"about {min(part, 0.99):.0%} of all tests"


def coverage(results: Results) -> list[str]:
    topics = results.sample["topics"] if results.sample else {}
    counts = ", ".join(f"{topic} {tests}" for topic, tests in topics.items())
    return [f"tests that ran for each part of the build: {counts}"] if counts else []


def see_everything(results: Results) -> str:
    if results.origin.folder:
        return commands.full_report(results.origin.folder)
    return "run torchgate report, with the path of the results and --format full"


def first_reasons(verdict: Verdict) -> list[str]:
    """For a summary."""
    if len(verdict.reasons) <= MOST_REASONS:
        return verdict.reasons
    first = verdict.reasons[: MOST_REASONS - 1]
    return [*first, f"and {len(verdict.reasons) - len(first)} more reasons"]


def against_limit(results: Results, verdict: Verdict) -> str:
    tally, statuses = results.tally(), Counter(suite.status for suite in results.suites.values())
    not_counted = ", ".join(f"{tally[kind]} {kind.value}" for kind in Outcome if not kind.counts)
    suites = ", ".join(f"{statuses[status]} {status.value}" for status in REPORTED)
    time = f"; {results.seconds:.0f} s" if results.seconds else ""
    return (
        f"{_at_least(results)}{verdict.failed} failed tests (out of {verdict.total}), "
        f"limit {results.limits.max_failed_tests}; {not_counted}; suites: {suites}{_of_sample(results)}{time}"
    )


def against_gpu_limit(verdict: Verdict) -> str:
    if not (gpu := verdict.gpu):
        return ""
    return f"GPU variants, counted apart: {gpu.failed} failed (out of {gpu.ran} that ran), limit {gpu.limit}"


def comparisons(results: Results, verdict: Verdict) -> list[str]:
    """What stands beside the count."""
    return list(filter(None, [against_gpu_limit(verdict), against_reference(results), against_baseline(results)]))


def evidence(cause: causes.Group) -> str:
    return wrong.describe(cause.evidence) if cause.kind is Kind.WRONG and not cause.reproducer else ""


def consequences(cause: causes.Group) -> str:
    """Of a faulty kernel: what else fails through it."""
    tests = Counter(suite.label for suite, _ in cause.tests if suite.name != KERNELS)
    parts = [f"the kernels {some(cause.callers)}"] if cause.callers else []
    if tests:
        parts.append(f"{plural(sum(tests.values()), 'test')} of {some([label for label, _ in tests.most_common()])}")
    return f"these call it and fail too: {'; '.join(parts)}" if parts else ""


def on_reference(suite: SuiteResult, test: str) -> str:
    """A mark to put behind a failure."""
    if suite.fails_on_reference(test):
        return " [fails on the reference too]"
    return f" [{suite.reference[test].value} on the reference]" if test in suite.reference else ""


def against_reference(results: Results) -> str:
    tried = [(suite, test) for suite in results.suites.values() for test in suite.failures() if test in suite.reference]
    shared = sum(suite.fails_on_reference(test) for suite, test in tried)
    return f"Failures that the reference, {results.reference}, has too: {shared} of {len(tried)}" if tried else ""


def losses(results: Results) -> list[str]:
    return [
        f"{loss['suite']}: {plural(len(loss['tests']), 'test')}, such as {short(loss['tests'][0])}: {loss['reason']}"
        for loss in (results.baseline["lost"] if results.baseline else ())
    ]


def against_baseline(results: Results) -> str:
    if not (baseline := results.baseline):
        return ""
    lost = sum(len(loss["tests"]) for loss in baseline["lost"])
    return f"Tests of the baseline, {baseline['source']}, that no longer ran: {lost} of {baseline['ran']}"


def smoke_line(check: SmokeCheck) -> str:
    state = check["state"].upper() if check["state"] in (smoke.FAILED, smoke.WARNING) else check["state"]
    return f"{state:8}{check['name']:24} {check['detail']}".rstrip()


def smoke_counts(checks: Sequence[SmokeCheck]) -> str:
    return ", ".join(f"{sum(each['state'] == state for each in checks)} {state}" for state in smoke.STATES)


def _at_least(results: Results) -> str:
    return "at least " if results.inexact else ""


def failures_of(suite: SuiteResult) -> str:
    tally = suite.tally()
    return ", ".join(plural(tally[kind], *NOUNS[kind]) for kind in NOUNS if tally[kind])


def why_broken(suite: SuiteResult) -> str:
    first, last = suite.reason.partition("\n")[0][:200], causes.last_exception(suite.reason)
    if package := causes.missing_package(suite.reason):
        return f"It needs the Python package {package}: {last or first}"
    if not last and "\n" in suite.reason:
        return causes.headline(suite.reason)
    return first if last in first else f"{first} {last}"


def machine(results: Results) -> str:
    facts = results.origin.facts
    gpus = facts.get("gpus") and f"{facts['gpus']} x {', '.join(facts['gpu_model'])} ({', '.join(facts['gpu_arch'])})"
    parts = [
        facts.get("pytorch") and f"PyTorch {facts['pytorch']}",
        facts.get("python") and f"Python {facts['python']}",
        facts.get("accelerator") and f"built for {facts['accelerator']} {facts.get('toolkit') or ''}".strip(),
        facts.get("cpu_arch") and f"{facts['cpu_arch']} ({facts.get('cpu_microarch')})",
        facts.get("vector_level") and f"kernels for {facts['vector_level']}",
        facts.get("blas") and f"BLAS: {facts['blas']}",
        "no GPU" if gpus == 0 else gpus,
    ]
    return ", ".join(filter(None, parts))
