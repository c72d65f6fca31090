"""In a worker that has listed its suite, runs the tests of each fault in a fork, and leaves torchgate none to run.

So no fault sees what another has left behind, and a crash or a hang costs one test.
"""

import ctypes
import gc
import importlib
import json
import mmap
import os
import signal
import tempfile
from collections import deque
from itertools import chain
from pathlib import Path

from seeded_ledger import AGAIN, SOUND, Answer, Ledger, Selection

LONGEST = 300  # seconds for a test without a fault
# A test that something else ended, as for want of memory, has not noticed anything.
OUTCOMES = {signal.SIGALRM: "timeout", signal.SIGKILL: "killed", signal.SIGTERM: "killed", signal.SIGINT: "killed"}


def hook(module):
    offer = module.Session.offer

    def offer_trials(session, tests):
        order = json.loads(Path(os.environ["SEEDED_ORDER"]).read_text())
        suite = os.path.relpath(session.command.script, order["tests"]).removesuffix(".py")
        ledger, selections = Ledger(order["ledger"]), [Selection(*each) for each in order["selections"]]
        named = dict(zip(module.unique_names([test.name for test in tests]), tests))
        if not ledger.listing(suite).exists():
            (partial := ledger.listing(f"{suite}.new")).write_text(json.dumps(list(named)))
            partial.rename(ledger.listing(suite))
        while fault := ledger.next_job(selections, suite):
            trial = Trial(ledger, suite, fault, ledger.todo(fault, selections, suite), order["faults"])
            gc.freeze()
            if not (child := os.fork()):
                session._channel = trial.begin()
                wanted = {test for each in selections for test in ledger.tests(each, suite)} | ledger.failed_in(suite)
                return offer(session, [test._replace(name=name) for name, test in named.items() if name in wanted])
            trial.bury(os.waitpid(child, 0)[1])
        return offer(session, [])

    module.Session.offer = offer_trials


class Trial:
    """Takes the supervisor's place for one fork."""

    def __init__(self, ledger, suite, fault, tests, faults):
        self._ledger, self._suite, self._fault, self._faults = ledger, suite, fault, faults
        self._protocol = importlib.import_module("_torchgate.protocol")
        file, self._path = tempfile.mkstemp()
        os.ftruncate(file, 1 << 16)
        # The library writes the first bytes, in the test's own processes too. The rest names the current test.
        self._shared = mmap.mmap(file, 0)
        os.close(file)
        first = next(tests, None)  # takes the blame if the fork ends at once
        self._tests, self._taken, self._is_over = chain([first], tests), deque(), False
        self._note(first)

    def begin(self):
        self._owner = os.getpid()
        on = sum(1 << at for at, fault in enumerate(self._faults) if self._fault in (fault, fault + AGAIN))
        os.environ.update(SEEDED_ON=str(on), SEEDED_REACHED=self._path)
        ctypes.CDLL(None).seeded_start()
        return self

    def bury(self, status):
        if test := json.loads(self._shared[64:].partition(b"\0")[0]):
            outcome = OUTCOMES.get(os.WTERMSIG(status), "crashed")
            self._answer(test, outcome, self._limit(test) if outcome == "timeout" else 0)

    def exit_if_forked(self, code=0):
        if os.getpid() != self._owner:
            os._exit(code)

    def receive(self, expected):
        self.exit_if_forked()
        if expected is not self._protocol.Next:
            return self._protocol.Batch()
        if test := next(self._tests, None):
            self._taken.append(test)
        self._is_over = not test
        self._leave_if_done()
        return self._protocol.Next(test)

    def send(self, message):
        self.exit_if_forked()
        if isinstance(message, self._protocol.Started):
            self._note(message.test)
            signal.alarm(self._limit(message.test))
        elif isinstance(message, self._protocol.Ended):
            self._answer(self._taken.popleft(), message.outcome, message.seconds)
            self._note(None)
        elif isinstance(message, self._protocol.Missing):
            self._taken.remove(message.test)
            self._answer(message.test, "missing", 0)
            self._note(None)
        self._leave_if_done()

    def _leave_if_done(self):
        if self._is_over and not self._taken:
            os._exit(0)

    def _limit(self, test):
        sound = self._ledger.answers[SOUND, self._suite].get(test)
        return round(60 + 10 * sound.seconds) if sound else LONGEST

    def _note(self, test):
        text = bytes(64) + json.dumps(test).encode() + b"\0"
        self._shared[: len(text)] = text

    def _answer(self, test, outcome, seconds):
        reached = [fault for fault, flag in zip(self._faults, self._shared[:64]) if flag]
        self._ledger.write(self._fault, self._suite, test, Answer(outcome, seconds, reached))
