"""Groups failures by their cause. Pure."""

from __future__ import annotations

import functools
import re
from collections import Counter
from dataclasses import dataclass, field

from torchgate.model.results import Results, SuiteResult

LONGEST_LINE = 300
_AFTER_FRAMES = re.compile(r'^  File ".*", line [0-9]+(?:, in .*)?\n(?:  (?!File ").*\n)*(\w.*)', re.MULTILINE)
_EXCEPTION = re.compile(
    r"^(?:E +(?=[\w.]+: |assert )|(?:E +)?(?=[\w.]*(?:Error|Exception|Exit|Failed)(?::|$)))(.*)", re.MULTILINE
)
_WRAPPER = "Exception: Caused by "  # what PyTorch's operator tests put around any failure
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
        "A kernel faulted. Repeat one of these with CUDA_LAUNCH_BLOCKING=1 to see which.",
    ),
    "missing library": (
        r"cannot open shared object file|Could not load this library",
        "Check the dependencies. PyTorch's own test libraries exist only in source builds with BUILD_TEST on.",
    ),
    "missing Python package": (r"No module named", "Add it to the build dependencies, or skip what needs it."),
    "no network": (
        r"name resolution|Name or service not known|Network is unreachable|URLError",
        "These tests want a network. Skip them with a rule.",
    ),
    "distributed timeout": (
        r"terminated or timed out after|(gloo|nccl|store|socket|collective).{0,200}time(d )?out",
        "A rank died or was starved. Check the cores and GPUs of the job, and GLOO_SOCKET_IFNAME.",
    ),
}


@dataclass
class Group:
    line: str  # of the example
    name: str = ""  # if it is well known
    advice: str = ""
    tests: list[tuple[SuiteResult, str]] = field(default_factory=list)

    @property
    def size(self) -> int:
        return len(self.tests)

    @property
    def example(self) -> tuple[SuiteResult, str]:
        return self.tests[0]

    @property
    def suites(self) -> Counter[str]:
        return Counter(suite.label for suite, _ in self.tests)


def group(results: Results) -> list[Group]:
    """The largest first."""
    causes: dict[str, Group] = {}
    for suite in results.suites.values():
        for test, result in suite.failures().items():
            line = headline(result.message) or f"{result.outcome.value}, with no message"
            key = _VARYING.sub(_placeholder, line)
            if key not in causes:
                causes[key] = Group(line, *_well_known(line))
            causes[key].tests.append((suite, test))
    return sorted(causes.values(), key=lambda cause: -cause.size)


def last_exception(message: str) -> str:
    lines = _AFTER_FRAMES.findall(message) or _EXCEPTION.findall(message)
    return "".join(([line for line in lines if not line.startswith(_WRAPPER)] or lines)[-1:])[:LONGEST_LINE]


@functools.lru_cache(maxsize=1024)
def headline(message: str) -> str:
    """One line of a message: the exception if it is a traceback, and otherwise the first."""
    text = message.partition("\nIts output ended with:")[0]
    return last_exception(text) or text.strip().partition("\n")[0][:LONGEST_LINE]


def _placeholder(match: re.Match[str]) -> str:
    """A library's name is the cause itself, so only its folder is left out."""
    library = re.search(r"/(lib[\w+-]+\.so)", match[0])
    return library[1] if library else "_"


def _well_known(line: str) -> tuple[str, str]:
    fitting = ((name, advice) for name, (signs, advice) in WELL_KNOWN.items() if re.search(signs, line, re.IGNORECASE))
    return next(fitting, ("", ""))
