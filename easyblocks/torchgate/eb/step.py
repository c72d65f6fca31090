"""The test step, for any easyblock: runs the gate, reports, and keeps the results."""

from __future__ import annotations

import contextlib
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from easybuild.tools import config
from easybuild.tools.build_log import EasyBuildError
from easybuild.tools.config import build_option
from easybuild.tools.run import RunShellCmdError

from torchgate import gate, host
from torchgate.eb import testreport
from torchgate.errors import OtherRun, UsageError
from torchgate.folder import Mode
from torchgate.reports import text
from torchgate.request import Request
from torchgate.results import Results
from torchgate.rules.model import Layer, Override
from torchgate.verdict import judge

LONG_SUMMARY = 300  # lines; EasyBuild publishes the last 500 of a log


class TestStep:
    def __init__(self, block: Any) -> None:
        self._block = block
        self.folder: Path | None = None

    def run(self, request: Request, lasting: Path | None = None, advice: str = "") -> None:
        """Raises unless the tests are accepted. A run in a lasting folder goes on where the last one ended."""
        request.configuration.overrides.insert(0, Override(Layer.EASYCONFIG, "--parallel", {"jobs": self._jobs()}))
        self.folder = lasting or Path(self._block.logfile).with_suffix(".torchgate")
        self.say(f"results and logs are in {self.folder}")
        try:
            # A folder that is named after this very log can hold only an earlier iteration of this build.
            results = self._resume(request, lasting) if lasting else gate.run(request, self.folder, Mode.OVERWRITE)
        except gate.Interrupted as stop:
            if stop.results:
                self._report(stop.results)
            raise KeyboardInterrupt(f"the tests were interrupted. {advice}") from None
        if reasons := "; ".join(self._report(results)):
            name = self._block.name
            raise EasyBuildError("%s's tests were rejected: %s. See %s. %s", name, reasons, self.folder, advice)

    def _resume(self, request: Request, folder: Path) -> Results:
        try:
            return gate.run(request, folder, Mode.RESUME)
        except OtherRun as reason:
            aside = folder.rename(f"{folder}-{time.strftime('%Y%m%d-%H%M%S')}")
            self.say(f"the tests start again, since {reason}. The earlier results are in {aside}")
            return gate.run(request, folder, Mode.NEW)

    def _jobs(self) -> int:
        """EasyBuild's default cap is there for compilers' memory; only a limit that somebody chose holds for tests."""
        chosen = build_option("parallel") or self._block.cfg["max_parallel"]
        if chosen or build_option("max_parallel") != config.DEFAULT_MAX_PARALLEL:
            return int(min(self._block.cfg.parallel, host.cores()))
        return host.cores()

    def _report(self, results: Results) -> list[str]:
        """The end of a failed build's log is published with its test report, so it gets no more than that report."""
        public = testreport.public(results)
        summary = list(text.render(public))
        self.say(f"summary of {self._block.name}'s tests\n" + "".join(summary))
        if len(summary) > LONG_SUMMARY:
            self._block.log.info("torchgate: in short\n%s", "".join(text.render(public, brief=True)))
        testreport.add(self._block.full_mod_name, public)
        return judge(public).reasons

    def keep(self, root: str) -> None:
        """Where EasyBuild is about to move its log."""
        if self.folder and self.folder.exists():
            kept = Path(root, config.log_path(ec=self._block.cfg), "torchgate")
            shutil.rmtree(kept, ignore_errors=True)
            shutil.copytree(self.folder, kept, symlinks=True)
            self.say(f"results and logs are kept in {kept}")

    def say(self, message: str) -> None:
        """Not through print_msg, which breaks lines at 80 columns in a batch log, paths and the count line too."""
        self._block.log.info("torchgate: %s", message)
        if not self._block.silent:
            print(f"== torchgate: {message}", flush=True)


@contextlib.contextmanager
def errors_for_easybuild(*also: type[Exception]) -> Iterator[None]:
    try:
        yield
    except (EasyBuildError, RunShellCmdError):
        raise
    except (UsageError, OSError) as error:
        raise EasyBuildError("torchgate: %s", error) from error
    except also as error:
        raise EasyBuildError("torchgate failed unexpectedly: %r", error) from error
