"""Groups failures by their cause. Pure."""

from __future__ import annotations

import functools
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from torchgate.model import crashes, wrong
from torchgate.model.failures import NOUNS, WRAPPER, Kind, diagnose
from torchgate.model.kernels import Faults
from torchgate.model.results import Evidence, Outcome, Result, Results, SuiteResult
from torchgate.worker.kernel_faults import KERNELS

LONGEST_LINE = 300
MOST_DTYPES = 4  # in a group's line
_AFTER_FRAMES = re.compile(r'^  File ".*", line [0-9]+(?:, in .*)?\n(?:  (?!File ").*\n)*(\w.*)', re.MULTILINE)
_EXCEPTION = re.compile(
    r"^(?:E +(?=[\w.]+: |assert )|(?:E +)?(?=[\w.]*(?:Error|Exception|Exit|Failed)(?::|$)))(.*)", re.MULTILINE
)
_PATH = r"(?<![\w.+-])[\w.+-]*(?:/[\w.+:/-]*)"
_ADDRESS = r"0x[0-9a-f]+|(?<=\[)[0-9a-f]*:[0-9a-f:]*|\b(?=[a-f]*[0-9])[0-9a-f]{8,}\b"
_VARYING = re.compile(rf"{_PATH}|{_ADDRESS}|[-+]?[0-9]+(?:\.[0-9]*)?(?:e[-+]?[0-9]+)?")
# The first that fits names the cause.
WELL_KNOWN = {
    "out of memory": (
        r"out of memory|MemoryError|can't allocate memory|bad_alloc|ended with signal 9 ",
        "Give the job more memory, or fewer cores.",
    ),
    "broken CUDA context": (
        r"(CUDA|HIP) error: (device-side assert|an illegal|unspecified launch|misaligned)",
        "A GPU kernel failed. To see which, repeat one of these tests with CUDA_LAUNCH_BLOCKING=1.",
    ),
    "missing library": (
        r"cannot open shared object file|Could not load this library",
        "Check the dependencies. PyTorch's own test libraries exist only in source builds with BUILD_TEST on.",
    ),
    "missing Python package": (r"No module named", "Add it to the build dependencies, or skip what needs it."),
    "no network": (
        r"name resolution|Name or service not known|Network is unreachable|URLError",
        "These tests need a network. Skip them with a rule.",
    ),
    "distributed timeout": (
        r"terminated or timed out after|(gloo|nccl|store|socket|collective).{0,200}time(d )?out",
        "A rank died or got too little CPU time. Check the cores and GPUs of the job, and GLOO_SOCKET_IFNAME.",
    ),
}


@dataclass
class Group:
    line: str  # of the example; for wrong results and near misses, as "sin is wrong for float32 on the CPU"
    name: str = ""  # if it is well known
    advice: str = ""
    tests: list[tuple[SuiteResult, str]] = field(default_factory=list)
    kind: Kind = Kind.OTHER
    # Of wrong results and near misses, whose tests come the confirmed first, and then the worst
    operator: str = ""
    device: str = ""
    dtypes: Counter[str] = field(default_factory=Counter)
    worst: str = ""  # the size of the example's miss, in words
    evidence: Evidence = Evidence.UNTRIED  # of the example, which is a confirmed one if there is any
    # Of a faulty kernel, whose own tests come first
    reproducer: str = ""
    callers: list[str] = field(default_factory=list)  # the other kernels that are wrong through it

    @property
    def size(self) -> int:
        return len(self.tests)

    @property
    def example(self) -> tuple[SuiteResult, str]:
        return self.tests[0]

    @property
    def suites(self) -> Counter[str]:
        return Counter(suite.label for suite, _ in self.tests)

    @property
    def package(self) -> str:
        """The Python package that its tests lack, if that is the cause."""
        suite, test = self.example
        return missing_package(suite.tests[test].message) if self.name else ""


def group(results: Results) -> list[Group]:
    """Each failure is in one, and so is a flaky test that is wrong by chance. What an interrupted run never ran is not.

    A test that has found several faulty kernels is in the group of each.
    Those come first, then other wrong results with the confirmed ones ahead, and near misses last. Otherwise the
    largest come first.
    """
    causes: dict[tuple[str, ...], Group] = {}
    misses = list(wrong.find(results))
    for suite in results.suites.values():
        for test, result in suite.failures().items():
            if result.outcome is Outcome.NOT_RUN and results.interrupted:
                continue
            found = diagnose(test, result)
            if found.kind is Kind.NEAR:
                misses.append(wrong.Miss(suite, test, found, Evidence.UNTRIED))
            if found.mismatch or found.faults:
                continue
            line = headline(result.message) or f"{result.outcome.value}, with no message"
            key = found.kind.value, *_key(line, result.message)
            if key not in causes:
                causes[key] = Group(line, *_well_known(line), kind=found.kind)
            causes[key].tests.append((suite, test))
    others = [miss for miss in misses if not miss.kernels]
    return [*_by_kernel(misses, Faults(results)), *sorted([*causes.values(), *_by_operator(others)], key=_rank)]


def _by_kernel(misses: list[wrong.Miss], faults: Faults) -> list[Group]:
    groups = {}
    for kernel, fault in faults.causes.items():
        groups[kernel] = Group(
            line=fault.line,
            kind=Kind.WRONG,
            operator=kernel.name,
            device=kernel.device,
            dtypes=Counter([kernel.dtype]),
            worst=fault.size,
            evidence=Evidence.KERNEL,
            reproducer=kernel.reproducer,
            callers=faults.callers(kernel),
        )
    for miss in misses:
        for kernel in miss.kernels:
            groups[kernel].tests.append((miss.suite, miss.test))
    for kernel, each in groups.items():
        each.tests.sort(key=lambda test: (test[0].name != KERNELS, f".test_{kernel.name}_" not in test[1]))
    return sorted(groups.values(), key=lambda each: -each.size)


def _rank(cause: Group) -> tuple[bool, bool, bool, int]:
    return not cause.evidence.confirms, cause.kind is not Kind.WRONG, cause.kind is Kind.NEAR, -cause.size


def _by_operator(misses: list[wrong.Miss]) -> list[Group]:
    alike = defaultdict(list)
    for miss in misses:
        kind, subject = miss.diagnosis.kind, miss.diagnosis.subject
        alike[kind, subject.operator, subject.device].append(miss)
    return [_of_operator(*key, each) for key, each in alike.items()]


def _of_operator(kind: Kind, operator: str, device: str, misses: list[wrong.Miss]) -> Group:
    misses.sort(key=lambda miss: (not miss.evidence.confirms, -miss.diagnosis.excess))
    dtypes = Counter(filter(None, (miss.diagnosis.subject.dtype for miss in misses)))
    line = _sentence(kind, operator, sorted(dtypes, key=lambda dtype: (-dtypes[dtype], dtype)), device)
    tests = [(miss.suite, miss.test) for miss in misses]
    return Group(line, "", "", tests, kind, operator, device, dtypes, misses[0].diagnosis.size, misses[0].evidence)


def _sentence(kind: Kind, operator: str, dtypes: list[str], device: str) -> str:
    """Floating types come first, since an operator that promotes its integers is wrong for those only in their wake."""
    dtypes = sorted(dtypes, key=lambda dtype: "float" not in dtype)
    words = [operator, "is wrong" if kind is Kind.WRONG else "just misses its tolerance"]
    if dtypes:
        words.append(f"for {', '.join(dtypes[:MOST_DTYPES])}")
    if dtypes[MOST_DTYPES:]:
        words.append(f"and {len(dtypes) - MOST_DTYPES} more")
    if device:
        words.append("on the CPU" if device == "cpu" else f"on {device.upper()}")
    return " ".join(words)


def last_exception(message: str) -> str:
    """Not one that only wraps its cause, as PyTorch's operator tests and TorchScript tests do."""
    lines = _AFTER_FRAMES.findall(message) or _EXCEPTION.findall(message)
    telling = [line for line in lines if not line.startswith(WRAPPER) and line.strip() != "Exception:"]
    return "".join((telling or lines)[-1:])[:LONGEST_LINE]


@functools.lru_cache(maxsize=1024)
def headline(message: str) -> str:
    """One line of a message: the exception if it is a traceback, and otherwise the first.

    For a process that crashed or hung it goes on to say where that was, and what the process wrote last.
    """
    own_words = message.partition(crashes.OUTPUT)[0]
    if exception := last_exception(own_words):
        return exception
    line = own_words.strip().partition("\n")[0][:LONGEST_LINE]
    if frames := crashes.frames(message):
        line += f" At {', from '.join(frames)[:LONGEST_LINE]}."
    words = crashes.last_words(message)[:LONGEST_LINE]
    return f"{line} Last words: {words}" if words else line


def summary(test: str, result: Result) -> str:
    """One line for a test that has failed: the size of its miss if that is known, and otherwise the headline."""
    found = diagnose(test, result)
    if found.faults:
        return found.faults[0].line
    return (
        f"{NOUNS[found.kind]}: {found.subject.operator}: {found.size}" if found.mismatch else headline(result.message)
    )


def missing_package(message: str) -> str:
    """The package whose import ended it. A missing part of a package that is there has another cause."""
    found = re.search(r"No module named '?(\w+)(?:'|$)", last_exception(message) or headline(message))
    return found[1] if found else ""


def _key(line: str, message: str) -> tuple[str, ...]:
    """Crashes with one top frame are one cause, whichever tests led there."""
    frames = crashes.frames(message) if " At " in line else []
    return _VARYING.sub(_placeholder, line.replace(", from ".join(frames), "", 1)), *frames[:1]


def _placeholder(match: re.Match[str]) -> str:
    """A library's name is the cause itself, so only its folder is left out."""
    library = re.search(r"/(lib[\w+-]+\.so)", match[0])
    return library[1] if library else "_"


def _well_known(line: str) -> tuple[str, str]:
    fitting = ((name, advice) for name, (signs, advice) in WELL_KNOWN.items() if re.search(signs, line, re.IGNORECASE))
    return next(fitting, ("", ""))
