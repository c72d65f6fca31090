"""What the results mean."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace

from torchgate.model import failures, smoke, wrong
from torchgate.model.kernels import Faults
from torchgate.model.operators import is_gpu_variant
from torchgate.model.results import (
    EXIT,
    FIRST_VERSION,
    SECOND_VERSION,
    Evidence,
    GpuCount,
    Outcome,
    Results,
    Sample,
    State,
    Status,
    SuiteResult,
    Verdict,
)
from torchgate.worker.kernel_faults import KERNELS

MANY_FLAKY = 20
LONGEST_NAME = 500
CONCENTRATED = 10  # this many failures in one suite are worth a look, if they are a fifth of all or of that suite
GPU_SHARE, GPU_LEAST = 0.002, 10  # the default of max_failed_gpu_tests
LEAST_MAJORITY = 3  # tests; where others have passed, fewer are not "most"
LEAST_MAJORITY_OF_SAMPLE = 30  # more, since a sample starts with the tests that are known to fail
IDLE = (Outcome.NOT_RUN, Outcome.SKIPPED)
MAY_HANG = 1 / 3  # of a budget: a test that its end cuts off after so long gets a warning
# The reader of stored reports knows these reasons by their words.
INTERRUPTED = "the run was interrupted: "
NO_GPU = "PyTorch cannot initialise a GPU that is visible here: "
HIDES_FAILURES = "may hide any number of failures"


def judge(results: Results) -> Verdict:
    """While a run is going, a limit that it has passed is only a warning, since retries may take that back."""
    if results.verdict:
        return results.verdict
    verdict = _judge(results)
    if not results.interrupted:
        return verdict
    if not results.is_going:
        so_far = _judge(results.without_unrun())
        return replace(verdict, reasons=[INTERRUPTED + results.interrupted, *so_far.reasons], gpu=so_far.gpu)
    warnings = [f"so far, {reason}" for reason in verdict.reasons] + verdict.warnings
    return replace(verdict, reasons=[results.interrupted], warnings=warnings, is_going=True)


def limits_passed(results: Results) -> list[str]:
    """The reasons to reject a run, apart from its being unfinished."""
    return _judge(replace(results, state=State.GOING)).reasons


def _judge(results: Results) -> Verdict:
    suites = list(results.suites.values())
    theirs = [suite for suite in suites if suite.name != KERNELS]  # the kernel check has an allowance of its own
    limits = {suite.name: suite.max_failed for suite in theirs if suite.max_failed is not None}
    counts: Counter[str] = Counter()
    for suite in theirs:
        counts[suite.name] += suite.failed
    failed = sum(count for name, count in counts.items() if count > limits.get(name, 0))
    if gpu := _gpu_count(results):
        failed -= gpu.failed
    broken = [suite.label for suite in suites if suite.status is Status.BROKEN]
    too_broken = results.limits.allowed_broken is not None and len(broken) > results.limits.allowed_broken
    uncounted = f"{plural(len(broken), 'broken suite')} {HIDES_FAILURES}: {some(broken)}"

    reasons = [*results.stored_reasons, *_cannot_start(results), *_faulty_kernels(results), *_too_wrong(results)]
    if checks := [check["name"] for check in smoke.failed(results.smoke)]:
        reasons.append(f"{plural(len(checks), 'failed smoke check')}: {some(checks)}")
    if failed > results.limits.max_failed_tests:
        reasons.append(
            f"{plural(failed, 'failed test')}, more than max_failed_tests = {results.limits.max_failed_tests}"
        )
    reasons += _too_many_on_gpus(results, gpu)
    reasons += [
        f"{plural(counts[name], 'failed test')} in {name}, more than its max_failed = {limit}"
        for name, limit in limits.items()
        if counts[name] > limit
    ]
    if too_broken:
        reasons.append(uncounted)
    if results.limits.max_flaky is not None and (flaky := results.tally()[Outcome.FLAKY]) > results.limits.max_flaky:
        reasons.append(f"{plural(flaky, 'flaky test')}, more than max_flaky = {results.limits.max_flaky}")
    unfinished = [suite.label for suite in suites if _is_unfinished(results, suite)] + results.unlisted
    if unfinished and not results.interrupted:
        reasons.append(f"{plural(len(unfinished), 'suite')} did not finish: {some(unfinished)}")
    reasons += [*_too_many_lost(results), *_too_many_regressions(results)]
    if not results.missing and not results.is_going:
        # A small budget may end before any other suite has started.
        has_only_kernels = not theirs or (results.sample and not any(map(_ran, theirs)))
        reasons += _too_few_passed(suites if has_only_kernels else theirs)

    warnings = [f"{uncounted} (allowed by allow_missing_failures)"] if broken and not too_broken else []
    if results.sample:
        warnings += _of_sample(results.sample, is_accepted=not reasons and not results.interrupted)
    return Verdict(reasons, warnings + _warnings(results), sum(suite.total for suite in suites), failed, gpu)


def _faulty_kernels(results: Results) -> Iterator[str]:
    """Tests that have yet to run are left to the reason for an unfinished run."""
    if not (check := results.kernel_check):
        return
    failed = {test: result for test, result in check.failures().items() if result.attempts}
    if len(failed) <= (check.max_failed or 0):
        return
    dtypes = defaultdict(list)
    for kernel in Faults(results).causes:
        dtypes[kernel.name].append(kernel.dtype)
    names = [f"{name} for {'/'.join(each)}" for name, each in dtypes.items()]
    names += [test for test, result in failed.items() if not failures.diagnose(test, result).faults]
    limit = f", in more tests than its max_failed = {check.max_failed}" if check.max_failed else ""
    yield f"the kernel check failed{limit}: {some(names)}"


def _is_unfinished(results: Results, suite: SuiteResult) -> bool:
    """Only a run of suites records their ends, and not a log or a command that ran as it was written."""
    return suite.status is Status.UNLISTED or (bool(results.selection.wanted) and not suite.done)


def _gpu_count(results: Results) -> GpuCount | None:
    """Stock limits were set without these tests. A suite with a limit of its own keeps them under that."""
    limit = results.limits.max_failed_gpu_tests
    if results.origin.kind != "pytorch" or (
        limit is None and results.origin.version in (FIRST_VERSION, SECOND_VERSION)
    ):
        return None
    outcomes: Counter[Outcome] = Counter()
    for suite in results.suites.values():
        if suite.max_failed is None:
            outcomes.update(result.outcome for test, result in suite.tests.items() if is_gpu_variant(test))
    if not outcomes:
        return None
    failed = sum(count for outcome, count in outcomes.items() if outcome.counts)
    ran = sum(count for outcome, count in outcomes.items() if outcome not in IDLE)
    return GpuCount(failed, ran, max(GPU_LEAST, int(GPU_SHARE * ran)) if limit is None else limit)


def _too_many_on_gpus(results: Results, gpu: GpuCount | None) -> Iterator[str]:
    may_grow = results.is_going and results.limits.max_failed_gpu_tests is None
    if gpu and gpu.failed > gpu.limit and not may_grow:
        yield f"{plural(gpu.failed, 'failed GPU variant')}, more than max_failed_gpu_tests = {gpu.limit}"


def _too_few_passed(suites: list[SuiteResult]) -> Iterator[str]:
    """A suite that a rule has given its own limit answers only to that."""
    if not any(map(_ran, suites)):
        yield "no test ran at all"
    ran = sum((_ran(suite) for suite in suites if suite.max_failed is None), Counter[Outcome]())
    good = ran[Outcome.PASSED] + ran[Outcome.XFAILED]
    bad = sum(ran.values()) - good
    least = LEAST_MAJORITY_OF_SAMPLE if any(suite.is_partial for suite in suites) else LEAST_MAJORITY
    if bad > good and (not good or bad >= least):
        yield f"most of the tests that ran failed, or passed only on a retry: {bad} of {good + bad}"


def _ran(suite: SuiteResult) -> Counter[Outcome]:
    outcomes = suite.tally()
    if EXIT in suite.tests:
        outcomes[suite.tests[EXIT].outcome] -= 1
    return Counter({outcome: count for outcome, count in outcomes.items() if count and outcome not in IDLE})


def _of_sample(sample: Sample, is_accepted: bool) -> Iterator[str]:
    if is_accepted and (sample["tests"] < sample["of"] or sample["suites"] < sample["of_suites"]):
        yield (
            f"this is a sample of {plural(sample['tests'], 'test')}, and a whole run may fail more than the limit "
            "allows; --resume without the budget runs the rest"
        )
    if missed := [topic for topic, tests in sample["topics"].items() if not tests]:
        yield f"the sample ran no test of: {', '.join(missed)}"
    for name, seconds in sample.get("cut_off", {}).items():
        if seconds > MAY_HANG * sample["budget"]:
            yield f"{name} may hang: the budget ended after it had run for {seconds:.0f} s; --resume runs it again"


def _cannot_start(results: Results) -> Iterator[str]:
    if results.missing:
        yield f"torch lacks {', '.join(results.missing)}"
    if results.gpu_error:
        yield NO_GPU + results.gpu_error


def _too_many_lost(results: Results) -> Iterator[str]:
    if not (baseline := results.baseline):
        return
    lost = sum(len(loss["tests"]) for loss in baseline["lost"])
    of_whole_run = baseline["ran"] + baseline.get("unchosen", 0)
    limit = of_whole_run // 100 if results.limits.max_lost is None else results.limits.max_lost
    if not baseline["ran"] and not results.interrupted:
        yield "none of the selected tests ran in the baseline, so it shows nothing"
    if lost > limit:
        where = some(list(dict.fromkeys(loss["suite"] for loss in baseline["lost"])))
        yield f"{plural(lost, 'test')} of the baseline no longer ran, more than max_lost = {limit}: {where}"
    elif whole := baseline.get("lost_suites"):
        yield f"{plural(len(whole), 'suite')} of the baseline no longer ran any test: {some(whole)}"


def regressions(results: Results) -> list[str]:
    """The failures that pass in the baseline or on the reference."""
    new = results.baseline["regressions"] if results.baseline else {}
    found = [(label, test) for label, tests in new.items() for test in tests]
    if found and results.interrupted:
        ran = {suite.label: suite.tests for suite in results.without_unrun().suites.values()}
        found = [(label, test) for label, test in found if test in ran.get(label, ())]
    for suite in results.suites.values():
        found += [(suite.label, test) for test in suite.failures() if suite.reference.get(test) is Outcome.PASSED]
    return [f"{label} {short(test)}" for label, test in dict.fromkeys(found)]


def _too_many_regressions(results: Results) -> Iterator[str]:
    """Without a baseline, a failure that the reference did not try may be one too."""
    if (limit := results.limits.max_regressions) is None:
        return
    new, suites = regressions(results), () if results.baseline else results.suites.values()
    untried = sum(suite.failed - sum(map(suite.fails_on_reference, suite.failures())) for suite in suites) - len(new)
    if len(new) > limit:
        yield f"{plural(len(new), 'regression')}, more than max_regressions = {limit}: {some(new)}"
    elif not results.baseline and len(new) + untried > limit:
        failures = plural(untried, "failure")
        yield f"with no baseline or reference for {failures}, they count as regressions: max_regressions = {limit}"


def _too_wrong(results: Results) -> list[str]:
    """With a limit, a failure whose figures are not in the input may be a wrong result too."""
    found = list(wrong.find(results))
    if results.limits.max_wrong is None:
        confirmed = [each for each in found if each.evidence.confirms and (each.suite.done or not results.is_going)]
        confirmed = [each for each in confirmed if each.suite.name != KERNELS or each.evidence is not Evidence.KERNEL]
        return [f"{plural(len(confirmed), 'confirmed wrong result')}: {_operators(confirmed)}"] if confirmed else []
    limit = f"max_wrong = {results.limits.max_wrong}"
    if len(found) > results.limits.max_wrong:
        return [f"{plural(len(found), 'wrong result')}, more than {limit}: {_operators(found)}"]
    unread = sum(each.kind is failures.Kind.UNREAD for each in failures.diagnoses(results))
    unread += sum(suite.unnamed_failures for suite in results.suites.values())
    if len(found) + unread > results.limits.max_wrong:
        return [f"the figures of {plural(unread, 'failure')} are not known, so they count as wrong results: {limit}"]
    return []


def _operators(misses: list[wrong.Miss]) -> str:
    names = (miss.kernels[0].name if miss.kernels else miss.diagnosis.subject.operator for miss in misses)
    operators = Counter(sorted(names))
    return some([operator for operator, _ in operators.most_common()])


def _warnings(results: Results) -> list[str]:
    theirs = [suite for suite in results.suites.values() if suite.name != KERNELS]
    failed = [(suite, suite.failed - suite.tally()[Outcome.NOT_RUN]) for suite in theirs]
    total = sum(count for _, count in failed)
    is_explained = bool(Faults(results).causes)
    warnings = [
        f"{count} of the {total} failures are in {suite.label}, which has {suite.total} tests: "
        "that suggests a broken feature rather than unlucky tests"
        for suite, count in failed
        if count >= CONCENTRATED and 5 * count >= min(total, suite.total) and not is_explained
    ]
    flaky = results.tally()[Outcome.FLAKY]
    if flaky >= MANY_FLAKY:
        warnings.append(f"{flaky} tests passed only when retried: suspect test pollution or a faulty machine")
    warnings += results.baseline["doubts"] if results.baseline else []
    if (
        results.origin.facts.get("accelerator") in ("cuda", "rocm")
        and results.origin.facts.get("gpus") == 0
        and results.suites
    ):
        warnings.insert(
            0, f"this is a {results.origin.facts['accelerator']} build and there was no GPU, so no GPU code was tested"
        )
    return warnings


def plural(count: int, noun: str, nouns: str = "") -> str:
    return f"{count} {noun if count == 1 else nouns or noun + 's'}"


def short(name: str) -> str:
    """pytest puts a whole text parameter in a test's name."""
    return name if len(name) <= LONGEST_NAME else f"{name[:LONGEST_NAME]}..."


def some(names: list[str]) -> str:
    return ", ".join(map(short, names[:5])) + (", ..." if len(names) > 5 else "")
