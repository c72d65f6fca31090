"""Where a process was when it crashed or hung, and what it said last. Pure."""

from __future__ import annotations

import re

OUTPUT = "\nIts output ended with:"
_STACK = re.compile(r"^(?:Current thread|Stack) .*\(most recent call first\):\n((?:  .*\n?)+)", re.MULTILINE)
_FRAME = re.compile(r'^  File "(?:.*/)?(.*)", line ([0-9]+) in (.*)', re.MULTILINE)
# How unittest and pytest announce a test. What came before is of other tests.
_ANNOUNCED = re.compile(
    r"^(?:.* \.\.\.(?: |$)|\S+\.py(?:::\S+)? |[.sxXFE]+(?= *\[ *[0-9]+%\]$|$|terminate ))", re.MULTILINE
)
_NO_WORDS = re.compile(
    r"frame #|Exception raised from |<omitting |Extension modules:|#[0-9]+ |\W*$|ok$|PASSED|\[ *[0-9]+%"
)


def frames(message: str) -> list[str]:
    """The top frame of the thread that was stopped, and the test's own if that is another."""
    stack = _STACK.search(message.partition(OUTPUT)[0])
    found = _FRAME.findall(stack[1]) if stack else []
    own = [frame for frame in found if frame[2].startswith("test") and frame[0].startswith("test")]
    return list(dict.fromkeys(f"{file}:{line} in {function}" for file, line, function in found[:1] + own[:1]))


def last_words(message: str) -> str:
    """A C++ exception's text, or else the last line that the test wrote."""
    lines = [line.strip() for line in _ANNOUNCED.split(message.partition(OUTPUT)[2])[-1].split("\n")]
    thrown = [line.removeprefix("what():").strip() for line in lines if line.startswith("what():")]
    return "".join((thrown or [line for line in lines if not _NO_WORDS.match(line)])[-1:])
