"""Collects the tracebacks that pytest prints before its summary, which has only the start of each error."""

from __future__ import annotations

import re
from collections import defaultdict, deque

from torchgate.model import causes
from torchgate.worker.messages import shorten

MOST = 20_000  # tracebacks of one session
MOST_LINES, LONGEST_LINE = 5000, 1000  # of one traceback
_TITLE = re.compile(r"_+ (?!_ )(\S+).* _+$")
_HEADING = re.compile(r"=+ (.*) =+$")


class Tracebacks:
    def __init__(self) -> None:
        self._found: dict[str, deque[str]] = defaultdict(deque)  # by the first word of a test's name
        self._count = 0
        self._in_failures = False
        self._bad_teardowns: set[str] = set()  # pytest prints errors before failures
        self.failed_twice = 0  # tests that failed and then had an error in their teardown
        self._name = ""
        self._lines: list[str] = []

    def take(self, line: str) -> None:
        if line.startswith("=") and (heading := _HEADING.match(line[:LONGEST_LINE])):
            self._close()
            self._in_failures = heading[1] == "FAILURES"
        elif self._in_failures and line.startswith("_") and (title := _TITLE.match(line[:LONGEST_LINE])):
            self._close()
            self._name = title[1] if self._count < MOST else ""
            if (test := line.strip("_ ")) in self._bad_teardowns:
                self._bad_teardowns.remove(test)
                self.failed_twice += 1
        elif line.startswith("_") and " ERROR at teardown of " in line:
            self._bad_teardowns.add(line.partition(" ERROR at teardown of ")[2].strip("_ "))
        elif self._name and line.startswith("-") and " Captured " in line:
            self._close()
        elif self._name and len(self._lines) < MOST_LINES:
            self._lines.append(line[:LONGEST_LINE])

    def pop(self, test: str) -> str:
        """Empty if there is none. Tests of one name come in the order of the summary."""
        found = self._found.get(test.partition(" ")[0])
        return found.popleft() if found else ""

    def _close(self) -> None:
        if self._name:
            text = shorten("\n".join(self._lines).strip())
            self._found[self._name].append(text if causes.last_exception(text) else "")
            self._count += 1
        self._name, self._lines = "", []
