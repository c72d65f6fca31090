"""In a process that is to see no GPU, notices when a suite asks about one. Such a test must run again with a GPU.

A question counts if it comes from the suite or from PyTorch's test helpers, and not from torch's own code. Its answer
is often kept in a constant such as TEST_CUDA, so the answer notices when it is looked at.
"""

from __future__ import annotations

import functools
import linecache
import multiprocessing.process
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any, Callable

from ..session import Session
from .driver import counters

# Code that only passes a question on
_GO_BETWEENS = re.compile(r"/torch/(cuda|accelerator)/|/(multiprocessing|unittest|torchgate/worker)/|/subprocess\.py")
# Where the helpers ask for their own purposes: as they are imported, and to look up each test among the disabled ones
_HARMLESS = ("<module>", "remove_device_and_dtype_suffixes")
_SKIPS = re.compile("skip|requires_(?!grad)", re.IGNORECASE)


def watch(session: Session) -> None:
    """As soon as torch is imported."""
    torch = sys.modules["torch"]
    folder = os.path.join(torch.__path__[0], "")

    def is_from_tests() -> bool:
        path = next((frame.f_code.co_filename for frame in _callers()), folder)
        return not path.startswith(folder) or path.startswith(f"{folder}testing/_internal/")

    def note_question() -> None:
        """In the imports, a question that only decides a skip does no harm: a skipped test runs again anyway."""
        for frame in _callers():
            path = frame.f_code.co_filename
            if not path.startswith(folder):
                is_for_skip = not session.listed and _SKIPS.search(linecache.getline(path, frame.f_lineno))
                session.asked_for_gpu |= not is_for_skip
                return
            if frame.f_code.co_name in _HARMLESS:
                return

    class NoGpu(int):
        def __bool__(self) -> bool:
            note_question()
            return False

        def __gt__(self, other: int) -> Any:
            return self if other >= 0 else True

    def count() -> int:
        if not is_from_tests():
            return 0
        note_question()
        return NoGpu()

    def noting(function: Callable[..., Any], counts: Callable[[], bool]) -> Callable[..., Any]:
        @functools.wraps(function)
        def noted(*args: Any, **kwargs: Any) -> Any:
            session.asked_for_gpu |= counts()
            return function(*args, **kwargs)

        return noted

    for owner, name in counters():
        setattr(owner, name, count)
    if hasattr(torch._C, "_cuda_init"):  # an attempt to use a GPU counts, whoever makes it
        torch._C._cuda_init = noting(torch._C._cuda_init, lambda: True)
    # What a test's own child process asks cannot be seen.
    for owner, name in ((subprocess.Popen, "__init__"), (multiprocessing.process.BaseProcess, "start")):
        setattr(owner, name, noting(getattr(owner, name), lambda: session.listed and is_from_tests()))


def _callers() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame:
        if not _GO_BETWEENS.search(frame.f_code.co_filename):
            yield frame
        frame = frame.f_back
