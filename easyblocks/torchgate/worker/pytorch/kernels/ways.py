"""The ways in which a call can be computed, in this process or in a helper that has another vector level or torch."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import subprocess
import sys
import warnings
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple, Optional, Union

import numpy as np
import torch

from ...contents import without_this_torch
from ..configuration import vector_level
from . import arrays, formulas
from .arrays import Array
from .calls import MOST_ELEMENTS, Call

BOOT = Path(__file__).parents[2] / "boot.py"
HERE, SCALAR, REFERENCE = "", "default", "reference"  # processes; others have the name of their vector level
THREADS = 4
Results = Sequence[Optional[Array]]
Answer = Union[Results, str]  # or else why there are none


class Way(NamedTuple):
    process: str = HERE
    dtype: str = ""  # to which the arguments are converted first
    contiguous: bool = False
    threads: int = THREADS
    onednn: bool = True
    device: str = "cpu"
    formula: bool = False


Job = tuple[Call, Sequence[Way]]
USUAL = Way()
PLAIN = Way(SCALAR, contiguous=True, threads=1, onednn=False)  # it has the least in common with the usual one


RELEASE = Call("its imports", "lambda: [int(each) for each in torch.__version__.split('.')[:2]]", [], {})


class HelperDied(Exception):
    pass


class Ways:
    def __init__(self, reference: str) -> None:
        """The reference is another Python, or empty."""
        self.level = vector_level()
        self.lower_levels = ["avx2"] if self.level == "AVX512" else []
        self.reference = reference
        self._computer = _Computer()
        processes = [SCALAR, *self.lower_levels, *([REFERENCE] if reference else [])]
        self._helpers = {process: self._start(process) for process in processes}

    def wait_for_helpers(self) -> str:
        """Their imports may take minutes on a shared file system, which no test's time limit is to pay for.

        Returns why the reference cannot be used, if so. Another release has other bugs, and other conventions.
        """
        releases = {process: self.compute([(RELEASE, [Way(process)])])[0] for process in list(self._helpers)}
        if not self.reference:
            return ""
        theirs = releases[REFERENCE][Way(REFERENCE)]
        if isinstance(theirs, str):
            reason = "it cannot import torch and NumPy"
        elif [each and each.values for each in theirs] != run(RELEASE, USUAL):
            reason = "it is another release of PyTorch"
        else:
            return ""
        self.reference = ""
        return reason

    def compute(self, jobs: Sequence[Job], is_tested: bool = True) -> list[dict[Way, Answer]]:
        """Many at once, since each exchange with a helper takes longer than most calls.

        A helper's crash is a failure if its ways are tested, and not only asked for what a GPU should give.
        """
        answers: list[dict[Way, Answer]] = [{} for _ in jobs]
        for process in dict.fromkeys(way.process for _, ways in jobs for way in ways):
            its = [(call, [way for way in ways if way.process == process]) for call, ways in jobs]
            news = self._ask(process, its, is_tested) if process else self._computer.answers(its)
            for all_of_them, new in zip(answers, news):
                all_of_them.update(new)
        return answers

    def _ask(self, process: str, jobs: Sequence[Job], is_tested: bool) -> list[dict[Way, Answer]]:
        if process not in self._helpers:
            self._helpers[process] = self._start(process)
        helper = self._helpers[process]
        try:
            helper.connection.send(jobs)
            answers: list[dict[Way, Answer]] = helper.connection.recv()
        except (EOFError, OSError):
            code = self._helpers.pop(process).end()
            if process == REFERENCE or not is_tested:
                return [dict.fromkeys(ways, f"the process ended with {code}") for _, ways in jobs]
            kernels = ", ".join(dict.fromkeys(call.kernel for call, _ in jobs))
            raise HelperDied(f"With ATEN_CPU_CAPABILITY={process}, a process ended with {code} in {kernels}") from None
        return answers

    def _start(self, process: str) -> _Helper:
        if process == REFERENCE:
            return _Helper(self.reference, without_this_torch(os.environ))
        return _Helper(sys.executable, {**os.environ, "ATEN_CPU_CAPABILITY": process})

    def close(self) -> None:
        while self._helpers:
            self._helpers.popitem()[1].end()


class _Helper:
    def __init__(self, python: str, env: Mapping[str, str]) -> None:
        self.connection, its = multiprocessing.Pipe()
        with its:
            command = [python, str(BOOT), "--kernel-helper", str(its.fileno())]
            self._process = subprocess.Popen(command, env=env, pass_fds=[its.fileno()], stdin=subprocess.DEVNULL)

    def end(self) -> int:
        self.connection.close()
        return self._process.wait()


def serve(fd: int) -> None:
    """A helper's whole life."""
    connection, computer = Connection(fd), _Computer()
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            connection.send(computer.answers(connection.recv()))
    os._exit(0)


def prepared(call: Call, way: Way) -> Call:
    """With the arguments that this way gives it."""
    if way.contiguous:
        call = call.with_arguments(lambda value: arrays.each_array(Array.contiguous, value))
    if way.dtype:
        dtype = call.dtype
        call = call.with_arguments(lambda value: arrays.converted(value, dtype, way.dtype))
    return call


def run(call: Call, way: Way) -> object:
    """With the number of threads that the calling thread has."""
    call = prepared(call, way)
    function = formulas.function(call.formula if way.formula else call.function)
    args, kwargs = arrays.for_torch([call.args, call.kwargs], way.device)
    torch._C._set_mkldnn_enabled(way.onednn)
    try:
        return function(*args, **kwargs)
    finally:
        torch._C._set_mkldnn_enabled(True)


class _Computer:
    """Changing the number of threads takes milliseconds. But each Python thread keeps a number of its own."""

    def __init__(self) -> None:
        self._serial = ThreadPoolExecutor(1)
        self._serial.submit(_set_up_thread, 1).result()
        _set_up_thread(THREADS)
        torch._C._set_cudnn_allow_tf32(False)
        torch._C._set_cublas_allow_tf32(False)

    def answers(self, jobs: Sequence[Job]) -> list[dict[Way, Answer]]:
        answers: list[dict[Way, Answer]] = [{} for _ in jobs]

        def add(threads: int) -> None:
            for found, (call, ways) in zip(answers, jobs):
                found.update({way: _answer(call, way) for way in ways if way.threads == threads})

        self._serial.submit(add, 1).result()
        add(THREADS)
        return answers


def _set_up_thread(threads: int) -> None:
    torch.set_num_threads(threads)
    torch.get_num_threads()  # which fixes the number for this thread
    warnings.simplefilter("ignore")
    np.seterr(all="ignore")


def _state_of_generator() -> bytes:
    return bytes(torch.default_generator.get_state().numpy().tobytes())


def _answer(call: Call, way: Way) -> Answer:
    generator = _state_of_generator()
    try:
        results = arrays.results(run(call, way))
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    if _state_of_generator() != generator and not call.is_recipe:
        return "it is random"  # old releases do not tag every such operator
    if any(result and result.values.size > MOST_ELEMENTS for result in results):
        return "its result is too large"
    return results[call.compared]
