"""What happened in a run. Pure data: the events fill it, the verdict and the reports read it.

The journal's reader evaluates these annotations, so they use Optional, which Python 3.9 knows.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from enum import Enum
from operator import attrgetter
from typing import Any, NamedTuple, Optional, TypedDict

from torchgate.worker.kernel_faults import KERNELS

EXIT, LISTING = "<exit>", "<listing>"
FIRST_VERSION, SECOND_VERSION = "0.1.0", "0.2.0"  # the releases that did not record theirs
ARGUMENTS = "the arguments of the tests"  # a key of Fingerprint.environment
Key = tuple[str, Optional[str]]  # a suite's name and variant


class State(str, Enum):
    """Of a run."""

    ENDED = "ended"
    STOPPED = "stopped"  # before its end, for a reason that is known
    KILLED = "killed"  # its journal has no end
    DEAD = "dead"  # nor does its runner give a sign of life any more
    GOING = "going"
    WAS_GOING = "was-going"  # when this report was written


NO_END = {
    State.KILLED: "the runner was killed, or is still running",
    State.DEAD: "the runner was killed, or its node was lost",
    State.GOING: "the run is still going, so there is no verdict yet",
    State.WAS_GOING: (
        "the run was still going when this was written, and may have been interrupted since; see torchgate status"
    ),
}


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
BY_RULE = {Outcome.SKIPPED: "Skipped by rule: ", Outcome.XFAILED: "Expected to fail by rule: "}  # how messages start


class Status(str, Enum):
    RAN = "ran"
    DECLINED = "declined"
    BROKEN = "broken"
    EXCLUDED = "excluded"
    UNLISTED = "unlisted"  # so far; a report shows such suites apart


REPORTED = (Status.RAN, Status.DECLINED, Status.BROKEN, Status.EXCLUDED)


class Cause(str, Enum):
    """Where an attempt failed, which decides how it is retried."""

    TEST = "test"
    TEARDOWN = "teardown"  # of a fixture that it shares with other tests
    GROUP = "group"  # in a CTest test that depends on others, or others on it
    CRASH = "crash"  # its process ended, hung, or lost its GPU
    MEMORY = "memory"
    PORT = "port"  # which was taken


class Evidence(str, Enum):
    """What is known of a wrong result beyond its figures. The first seven put the fault in the build."""

    KERNEL = "kernel"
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
        return self in list(Evidence)[:7]


class Result(NamedTuple):
    """One attempt, or the state of a test after all its attempts so far."""

    outcome: Outcome
    seconds: float = 0.0
    message: str = ""  # a traceback, stacks, or the reason for a skip; for a flaky test, how it failed
    attempts: int = 0
    node: str = ""
    cause: Optional[Cause] = None  # of a failure, if it is known
    case: str = ""  # a digest of its parameters
    settled: bool = False  # whether the process of its first attempt was seen to exit cleanly
    evidence: Evidence = Evidence.UNTRIED  # of a wrong result, from runs under other conditions
    by_rule: bool = False  # whether a rule has made it a skip or an xfail
    is_final: bool = False  # of a failure: whether its retries are over
    failed_as: Optional[Outcome] = None  # of a flaky test: the outcome that its pass has forgiven

    @property
    def has_failed(self) -> bool:
        """At any attempt."""
        return self.outcome.counts or self.outcome is Outcome.FLAKY

    @property
    def awaits_retry(self) -> bool:
        return self.outcome.counts and self.attempts > 0 and not self.is_final

    @property
    def needs_replay(self) -> bool:
        """Whether it is a failure in which the earlier tests of its process may have a part."""
        if self.outcome in (Outcome.FAILED, Outcome.ERROR):
            return self.cause not in (Cause.TEST, Cause.MEMORY, Cause.PORT)
        return self.outcome in (Outcome.CRASHED, Outcome.TIMEOUT)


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
    variant: Optional[str] = None
    status: Status = Status.UNLISTED
    reason: str = ""  # why it did not run
    log: Optional[str] = None
    max_failed: Optional[int] = None  # a limit of its own, for all its variants, in place of the run's
    env: dict[str, str] = field(default_factory=dict)  # what rules add
    tests: dict[str, Result] = field(default_factory=dict)
    unnamed: Counter[Outcome] = field(default_factory=Counter)  # tests that a printed summary only counts
    spans: list[Span] = field(default_factory=list)
    done: bool = False  # whether its retries are over too, and its end has been seen
    reference: dict[str, Outcome] = field(default_factory=dict)  # the outcomes of its failures on another PyTorch
    parts: list[str] = field(default_factory=list)  # if it is split over nodes: a digest for each part that is in
    forgotten: list[str] = field(default_factory=list)  # failures that a resume has set aside, to run them again
    kernels: dict[str, list[str]] = field(default_factory=dict)  # that its wrong results call: name, device and dtype
    # In a sample
    is_partial: bool = False  # whether a later run has more to do in it
    unchosen: int = 0  # tests that are not in the sample; an estimate if it was not listed
    cut_off: dict[str, float] = field(default_factory=dict)  # what the end of the time stopped, after so many seconds
    topic: str = ""  # the part of the build that it stands for

    @property
    def key(self) -> Key:
        return self.name, self.variant

    @property
    def has_open_failures(self) -> bool:
        """Whether something has failed that must run again before it can be judged."""
        return bool(self.forgotten) or any(result.awaits_retry for result in self.tests.values())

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
    """How a run differs from an earlier, good one. Before 0.3.0 it lacked the last three."""

    source: str
    ran: int  # the tests that ran there, of those that are selected here
    lost: list[Loss]  # the largest first
    regressions: dict[str, list[str]]  # by suite
    doubts: list[str]  # what the comparison cannot show
    lost_suites: list[str]  # of which no test runs any more
    unchosen: int  # the tests that ran there, and that a sample leaves out here
    other_libraries: bool  # whether its NumPy or SciPy was another release


class Sample(TypedDict, total=False):
    """What a budget covered. Before 0.3.0 it lacked the last."""

    tests: int
    of: int
    suites: int
    of_suites: int
    budget: float
    seed: int
    topics: dict[str, int]  # the tests that ran, and did not skip, for each part of the build
    cut_off: dict[str, float]  # the tests and listings that its end stopped, with their seconds


class SmokeCheck(TypedDict):
    name: str  # a check, and what it is on: conv2d:gpu0
    state: str  # one of the four in model/smoke.py
    detail: str
    speeds: dict[str, float]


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


@dataclass(frozen=True)
class Limits:
    max_failed_tests: int = 10
    max_failed_gpu_tests: Optional[int] = None  # None: a share of the GPU variants that ran
    allowed_broken: Optional[int] = 0  # None: any number
    max_flaky: Optional[int] = None
    max_wrong: Optional[int] = None
    max_lost: Optional[int] = None  # None: a hundredth of those that ran in the baseline
    max_regressions: Optional[int] = None

    def reported(self) -> dict[str, Optional[int]]:
        return {name: limit for name, limit in vars(self).items() if name.startswith("max_")}


@dataclass(frozen=True)
class Origin:
    """What was tested, where and how."""

    version: str = ""  # of the torchgate that ran the tests, if one did
    kind: str = "pytorch"
    sandcastle: bool = True  # whether SANDCASTLE=1 was set, as by the stock easyblock and by torchgate before 0.3.0
    started: str = ""  # in ISO 8601, with the offset from UTC; empty if it was not recorded
    resumed: str = ""  # when it was last resumed, in the same form
    node: str = ""  # where the next results come from
    build_is_reused: bool = False  # whether an earlier eb command has compiled it
    source: str = ""  # the tree that was tested
    folder: str = ""  # that holds the results, if rerun can use it
    invocation: dict[str, Any] = field(default_factory=dict)  # how the run was asked for
    facts: dict[str, Any] = field(default_factory=dict)
    rules: Optional[list[str]] = None  # those that held, by their effects; None if that was not recorded


@dataclass(frozen=True)
class Selection:
    """What was chosen to run."""

    names: list[str] = field(default_factory=list)  # of all the project's suites, selected or not
    left_out: list[str] = field(default_factory=list)  # those that its own runner does not run for this build
    wanted: list[str] = field(default_factory=list)  # suites
    tests: list[str] = field(default_factory=list)  # globs
    filter: str = ""  # the arguments of the tests, if they may choose among a suite's tests
    parts: dict[str, tuple[int, int]] = field(default_factory=dict)  # in a Slurm task: which part, of how many
    profile: str = ""  # empty if no profile chose the suites
    other_tests: Optional[int] = None  # an estimate of the tests in the suites that do not run; None if not known

    def reported(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("wanted", "parts")}


@dataclass(frozen=True)
class Fingerprint:
    """Digests of what the results depend on. A resumed run compares them with its own."""

    build: str = ""  # torch's files
    files: dict[str, str] = field(default_factory=dict)  # of the tests
    environment: dict[str, str] = field(default_factory=dict)
    retries: int = 0
    # Added while the tests run
    written: dict[str, str] = field(default_factory=dict)  # files that appeared among the tests'
    loaded: dict[str, str] = field(default_factory=dict)  # libraries and packages, by their paths


@dataclass
class Results:
    limits: Limits = field(default_factory=Limits)
    origin: Origin = field(default_factory=Origin)
    selection: Selection = field(default_factory=Selection)
    fingerprint: Fingerprint = field(default_factory=Fingerprint)
    state: State = State.KILLED
    stop_reason: str = ""
    seconds: float = 0.0
    suites: dict[Key, SuiteResult] = field(default_factory=dict)
    gpu_error: str = ""
    missing: list[str] = field(default_factory=list)  # features that the build should have
    baseline: Baseline | None = None
    sample: Sample | None = None
    smoke: list[SmokeCheck] = field(default_factory=list)  # of the installed module
    reused: int | None = None  # the results of tests that an earlier run gave; None if that was not recorded
    reference: str = ""  # the version of the PyTorch on which failures were tried too
    reference_has_other_libraries: bool = False  # whether its NumPy or SciPy is another release
    inexact: list[str] = field(default_factory=list)  # why counts that were read from other output are lower bounds
    notes: list[str] = field(default_factory=list)
    stored_reasons: list[str] = field(default_factory=list)  # of a stored report that lacks the facts behind them
    # What model/unfinished.py has taken out of the suites
    unlisted: list[str] = field(default_factory=list)  # names of suites
    waiting: int = 0  # tests
    verdict: Verdict | None = None  # in a copy for publication: that of the real results

    @property
    def interrupted(self) -> str:
        """Why the run has not come to its end. Empty if it has."""
        return NO_END.get(self.state, self.stop_reason)

    @property
    def is_going(self) -> bool:
        return self.state in (State.GOING, State.WAS_GOING)

    @property
    def kernel_check(self) -> SuiteResult | None:
        return self.suites.get((KERNELS, None))

    def end(self, stop_reason: str = "") -> None:
        self.state = State.STOPPED if stop_reason else State.ENDED
        self.stop_reason = stop_reason

    @property
    def elapsed(self) -> float:
        """Also for a run that was killed."""
        return max([self.seconds, *(span.start + span.seconds for each in self.suites.values() for span in each.spans)])

    def without_unrun(self) -> Results:
        """Of an interrupted run, a copy without the tests that never ran, since those have not failed."""
        if not self.interrupted:
            return self
        suites = {}
        for key, suite in self.suites.items():
            tests = {test: result for test, result in suite.tests.items() if result.outcome is not Outcome.NOT_RUN}
            unnamed = suite.unnamed.copy()
            del unnamed[Outcome.NOT_RUN]
            suites[key] = replace(suite, tests=tests, unnamed=unnamed)
        return replace(self, suites=suites)

    def by_name(self) -> dict[str, list[SuiteResult]]:
        """Each suite's variants."""
        variants = defaultdict(list)
        for suite in self.suites.values():
            variants[suite.name].append(suite)
        return variants

    def tally(self) -> Counter[Outcome]:
        return sum((suite.tally() for suite in self.suites.values()), Counter())
