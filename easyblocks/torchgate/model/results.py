"""What happened in a run. Pure data: the journal fills it, the verdict and the reports read it."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from enum import Enum
from operator import attrgetter
from typing import Any, NamedTuple, TypedDict

EXIT, LISTING = "<exit>", "<listing>"
FIRST_VERSION, SECOND_VERSION = "0.1.0", "0.2.0"  # the releases that did not record theirs
ARGUMENTS = "the arguments of the tests"  # a key of Results.environment
SELECTION = ("names", "left_out", "tests", "filter")  # the fields of Results that say what was chosen to run
UNLISTED = "The run ended before its tests were listed."
KILLED = "the runner was killed, or is still running"
GOING = "the run is still going, so there is no verdict yet"
WAS_GOING = "the run was still going when this was written, and may have been interrupted since; see torchgate status"


class Outcome(str, Enum):
    PASSED = "passed"
    SKIPPED = "skipped"
    XFAILED = "xfailed"
    FLAKY = "flaky"
    FAILED = "failed"
    ERROR = "error"
    CRASHED = "crashed"
    TIMEOUT = "timeout"
    NOT_RUN = "not-run"

    @property
    def counts(self) -> bool:
        """Whether it is held against max_failed_tests."""
        return self not in _NOT_COUNTED


_NOT_COUNTED = frozenset({Outcome.PASSED, Outcome.SKIPPED, Outcome.XFAILED, Outcome.FLAKY})


class Status(str, Enum):
    RAN = "ran"
    DECLINED = "declined"
    BROKEN = "broken"
    EXCLUDED = "excluded"


class Cause(str, Enum):
    """Where an attempt failed, which decides how it is retried."""

    TEST = "test"
    TEARDOWN = "teardown"  # of a fixture that it shares with other tests
    GROUP = "group"  # in a CTest test that depends on others, or others on it
    CRASH = "crash"  # its process ended, hung, or lost its GPU
    MEMORY = "memory"
    PORT = "port"  # which was taken


class Evidence(str, Enum):
    """What is known of a wrong result beyond its figures. The first six put the fault in the build."""

    SCALAR = "scalar"
    ONE_THREAD = "one-thread"
    RACE = "race"
    ITSELF = "itself"
    BASELINE = "baseline"
    REFERENCE = "reference"
    OTHER_LIBRARIES = "other-libraries"
    EVERY_PATH = "every-path"
    ONCE = "once"
    CONTEXT = "context"
    UNTRIED = "untried"

    @property
    def confirms(self) -> bool:
        return self in list(Evidence)[:6]


class Result(NamedTuple):
    """One attempt, or the state of a test after all its attempts so far."""

    outcome: Outcome
    seconds: float = 0.0
    message: str = ""  # a traceback, stacks, or the reason for a skip; for a flaky test, how it failed
    attempts: int = 0
    node: str = ""
    cause: Cause | None = None  # of a failure, if it is known
    case: str = ""  # a digest of its parameters
    settled: bool = False  # whether the process of its first attempt was seen to exit cleanly
    evidence: Evidence = Evidence.UNTRIED  # of a wrong result, from runs under other conditions

    @property
    def has_failed(self) -> bool:
        """At any attempt."""
        return self.outcome.counts or self.outcome is Outcome.FLAKY

    @property
    def needs_replay(self) -> bool:
        """Whether it is a failure in which the earlier tests of its process may have a part."""
        if self.outcome in (Outcome.FAILED, Outcome.ERROR):
            return self.cause not in (Cause.TEST, Cause.MEMORY, Cause.PORT)
        return self.outcome in (Outcome.CRASHED, Outcome.TIMEOUT)

    def after(self, attempt: Result) -> Result:
        """Its state after one more attempt. Only a pass undoes a failure; a skip proves nothing."""
        if self.attempts == 0:
            return attempt._replace(attempts=1)
        if attempt.outcome in (Outcome.PASSED, Outcome.XFAILED):
            message = f"{self.outcome.value}: {self.message}"
            attempt = attempt._replace(outcome=Outcome.FLAKY, message=message, cause=self.cause)
        elif self.needs_replay and not attempt.needs_replay:
            attempt = attempt._replace(cause=Cause.CRASH if self.cause is not Cause.TEARDOWN else self.cause)
        kept = self if attempt.outcome in (Outcome.SKIPPED, Outcome.NOT_RUN) else attempt
        evidence = self.evidence if self.evidence.confirms else Evidence.UNTRIED
        settled = self.settled and not kept.needs_replay
        return kept._replace(attempts=self.attempts + 1, settled=settled, evidence=evidence)


UNRUN = Result(Outcome.NOT_RUN, message="The run ended before this test had a result.")


class Span(NamedTuple):
    """When one process ran, and what it used."""

    start: float  # seconds into the run
    seconds: float
    cpu: float
    memory: int  # peak, in bytes


@dataclass
class SuiteResult:
    name: str
    variant: str | None = None
    status: Status = Status.BROKEN
    reason: str = UNLISTED
    log: str | None = None
    max_failed: int | None = None  # a limit of its own, for all its variants, in place of the run's
    env: dict[str, str] = field(default_factory=dict)  # what rules add
    tests: dict[str, Result] = field(default_factory=dict)
    unnamed: Counter[Outcome] = field(default_factory=Counter)  # tests that a printed summary only counts
    spans: list[Span] = field(default_factory=list)
    done: bool = False  # whether its retries are over too, and its end has been seen
    reference: dict[str, Outcome] = field(default_factory=dict)  # the outcomes of its failures on another PyTorch
    parts: list[str] = field(default_factory=list)  # if it is split over nodes: a digest for each part that is in
    # Under a budget
    is_partial: bool = False  # whether a later run has more to do in it
    unchosen: int = 0  # tests that are not in the sample; an estimate if it was not listed
    topic: str = ""  # the part of the build that it stands for
    required: list[str] = field(default_factory=list)  # what has failed in this folder, and so stays in the sample

    @property
    def label(self) -> str:
        return f"{self.name} [{self.variant}]" if self.variant else self.name

    @property
    def failed(self) -> int:
        return sum(count for outcome, count in self.tally().items() if outcome.counts)

    @property
    def unnamed_failures(self) -> int:
        return sum(count for outcome, count in self.unnamed.items() if outcome.counts)

    @property
    def total(self) -> int:
        return len(self.tests) + sum(self.unnamed.values())

    def failures(self) -> dict[str, Result]:
        return {name: result for name, result in self.tests.items() if result.outcome not in _NOT_COUNTED}

    def fails_on_reference(self, test: str) -> bool:
        return self.reference.get(test, Outcome.NOT_RUN) not in (*_NOT_COUNTED, Outcome.NOT_RUN)

    def tally(self) -> Counter[Outcome]:
        return Counter(map(attrgetter("outcome"), self.tests.values())) + self.unnamed


class Loss(TypedDict):
    suite: str
    reason: str
    tests: list[str]


class Baseline(TypedDict, total=False):
    """How a run differs from an earlier, good one. Before 0.3.0 it lacked the last two."""

    source: str
    ran: int  # the tests that ran there, of those that are selected here
    lost: list[Loss]  # the largest first
    regressions: dict[str, list[str]]  # by suite
    doubts: list[str]  # what the comparison cannot show
    lost_suites: list[str]  # of which no test runs any more
    other_libraries: bool  # whether its NumPy or SciPy was another release


class Sample(TypedDict):
    """What a budget covered."""

    tests: int
    of: int
    suites: int
    of_suites: int
    budget: float
    seed: int
    topics: dict[str, int]  # the tests that ran, and did not skip, for each part of the build


class GpuCount(NamedTuple):
    """Of the GPU variants of device-generic tests."""

    failed: int
    ran: int
    limit: int


@dataclass(frozen=True)
class Verdict:
    reasons: list[str]  # why the run is rejected
    warnings: list[str]
    total: int
    failed: int  # the number held against max_failed_tests
    gpu: GpuCount | None = None  # if there are any
    is_going: bool = False

    @property
    def accepted(self) -> bool:
        return not self.reasons

    @property
    def word(self) -> str:
        return "accepted" if self.accepted else "unfinished" if self.is_going else "rejected"


@dataclass
class Results:
    version: str = ""  # of the torchgate that ran the tests, if one did
    max_failed_tests: int = 10
    max_failed_gpu_tests: int | None = None  # None: a share of the GPU variants that ran
    allowed_broken: int | None = 0  # None: any number
    max_flaky: int | None = None
    max_wrong: int | None = None
    max_lost: int | None = None  # None: a hundredth of those that ran in the baseline
    max_regressions: int | None = None
    interrupted: str = KILLED  # empty after a run that came to its end
    gpu_error: str = ""
    missing: list[str] = field(default_factory=list)  # features that the build should have
    baseline: Baseline | None = None
    sample: Sample | None = None
    names: list[str] = field(default_factory=list)  # of all the project's suites, selected or not
    filter: str = ""  # the arguments of the tests, if they may choose among a suite's tests
    left_out: list[str] = field(default_factory=list)  # those that its own runner does not run for this build
    started: str = ""  # in ISO 8601, with the offset from UTC; empty if it was not recorded
    seconds: float = 0.0
    repeat: str = ""  # what version 0.1.0 has in place of the invocation
    invocation: dict[str, Any] = field(default_factory=dict)  # how the run was asked for
    folder: str = ""  # that holds the results, if rerun can use it
    source: str = ""  # the tree that was tested
    inexact: list[str] = field(default_factory=list)  # why counts that were read from other output are lower bounds
    facts: dict[str, Any] = field(default_factory=dict)
    rules: list[str] | None = None  # those that held, by their effects; None if that was not recorded
    notes: list[str] = field(default_factory=list)
    suites: dict[tuple[str, str | None], SuiteResult] = field(default_factory=dict)
    kind: str = "pytorch"
    sandcastle: bool = True  # whether SANDCASTLE=1 was set, as by the stock easyblock and by torchgate before 0.3.0
    node: str = ""  # where the next results come from
    reference: str = ""  # the version of the PyTorch on which failures were tried too
    reference_has_other_libraries: bool = False  # whether its NumPy or SciPy is another release
    # A resumed run compares these with its own
    build: str = ""
    wanted: list[str] = field(default_factory=list)  # suites
    tests: list[str] = field(default_factory=list)  # globs
    files: dict[str, str] = field(default_factory=dict)
    written: dict[str, str] = field(default_factory=dict)  # files that appeared while tests ran
    environment: dict[str, str] = field(default_factory=dict)
    retries: int | None = None
    hash_seed: str = ""
    parts: dict[str, list[int]] = field(default_factory=dict)  # in a Slurm task: which part of a suite, of how many
    # What model/unfinished.py has taken out of the suites
    unlisted: list[str] | None = None  # names of suites; None from version 0.1.0, which calls them broken
    waiting: int = 0  # tests
    verdict: Verdict | None = None  # in a copy for publication: that of the real results

    @property
    def is_going(self) -> bool:
        return self.interrupted in (GOING, WAS_GOING)

    @property
    def elapsed(self) -> float:
        """Also for a run that was killed."""
        return max([self.seconds, *(span.start + span.seconds for each in self.suites.values() for span in each.spans)])

    def fields(self, *names: str) -> dict[str, Any]:
        return {name: getattr(self, name) for name in names}

    def by_name(self) -> dict[str, list[SuiteResult]]:
        """Each suite's variants."""
        variants = defaultdict(list)
        for suite in self.suites.values():
            variants[suite.name].append(suite)
        return variants

    def tally(self) -> Counter[Outcome]:
        return sum((suite.tally() for suite in self.suites.values()), Counter())
