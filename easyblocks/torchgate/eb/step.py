"""The test step, for any easyblock: runs the gate, reports, and keeps the results."""

from __future__ import annotations

import contextlib
import os
import shlex
import shutil
import tempfile
import time
import uuid
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Callable

from easybuild import easyblocks
from easybuild.tools import config
from easybuild.tools.build_log import EasyBuildError, dry_run_msg
from easybuild.tools.config import build_option
from easybuild.tools.systemtools import det_parallelism
from packaging.version import Version

from torchgate import __version__
from torchgate.config import host, promises
from torchgate.config.request import Request
from torchgate.config.rules import excludes, files
from torchgate.config.rules.model import Layer, Override
from torchgate.eb import failed_logs, output, parameters, runtest, stock, testreport
from torchgate.formats.reports import commands, text
from torchgate.model.events import SmokeChecked
from torchgate.model.results import Origin, Results, SmokeCheck
from torchgate.model.verdict import judge
from torchgate.pipeline import baseline, gate
from torchgate.pipeline.run import Interrupted, node_name, timestamp
from torchgate.slurm.cluster import Cluster
from torchgate.store import folder
from torchgate.store.folder import Mode
from torchgate.tools import kept_tests
from torchgate.util import shell
from torchgate.util.eessi import harmless
from torchgate.util.errors import OtherRun, UsageError

LONG_REPORT = 300  # lines; EasyBuild publishes the last 500 of a log
MOST_IN_LOG = 100  # items of each section
BEFORE_TESTS = ("cfg", "fetch", "ready", "extract", "patch", "prepare", "configure", "build")
OLDEST_EASYBUILD = "5.3"  # as in setup.cfg; older ones lack parameters of ours, or need a Python module


class TestStep:
    def __init__(self, block: Any, kind: str, parent: Any) -> None:
        """The parent is the easyblock that eb installs: this one, or that of its bundle."""
        if Version(str(easyblocks.VERSION)) < Version(OLDEST_EASYBUILD):
            raise UsageError(f"EasyBuild {easyblocks.VERSION} is too old; upgrade to {OLDEST_EASYBUILD} or newer")
        self._block, self._kind, self.parent = block, kind, parent
        self.folder: Path | None = None
        self._kept: Path | None = None  # its copy in the installation
        self._has_results = False
        self._is_lost = False  # whether the folder could not be copied, and may be deleted with eb's temporary files
        self.build_is_reused = False
        self.read()

    def read(self) -> None:
        """Again before each use, since a hook may have changed the parameters."""
        cfg = self._block.cfg
        if not isinstance(cfg.get_ref("runtest"), (str, bool, type(None))):
            raise UsageError("runtest must be a command")
        self.recipe = parameters.from_cfg(cfg, self._kind)
        self.configuration = self.recipe.add_to(files.load(os.environ))
        self.settings = self.configuration.settings_for(self.recipe.facts)
        self.command = runtest.command_in(cfg, self._kind)
        self.is_ours = runtest.is_ours(self.command, self._kind)

    @property
    def will_run(self) -> bool:
        """Whether eb gets to the test step. That of --skip is known only after the ready step."""
        block, parent = self._block, self.parent
        early = BEFORE_TESTS if parent is block else (*BEFORE_TESTS, "test")
        return parent.cfg["stop"] not in early and not block.skip_step("test", True)

    def check(self) -> None:
        """What would otherwise show only after the build."""
        cfg, settings = self._block.cfg, self.settings
        if self.command and not build_option("skip_test_step"):
            baseline.load(settings)
        given = [name for name in parameters.FOR_RUNNER if name in cfg and cfg.get_ref(name) is not None]
        if given and self.command and not self.is_ours:
            runner = "run_test.py" if self._kind == "pytorch" else self._kind
            self.warn(f"runtest is not a {runner} command, so it cannot honour {', '.join(given)}")
        if self.is_on_slurm and not self._block.dry_run and self.will_run:
            if not settings.slurm_folder and not (settings.cache and self._kind == "pytorch"):
                raise UsageError("the slurm backend needs slurm_folder, a folder that the nodes can write in")
            Cluster(settings, os.environ).check()

    @property
    def is_on_slurm(self) -> bool:
        return self.settings.backend == "slurm" and self.is_ours

    def capture(self, python: str, execute: Callable[[], object]) -> runtest.Captured | None:
        """Have the easyblock run its test command, up to where the tests would start. None in a dry run."""
        cfg, file = self._block.cfg, Path(tempfile.gettempdir(), f"command-{uuid.uuid4().hex}.json")
        held = (rule for rule in self.recipe.rules if rule.when.holds(self.recipe.facts))
        prefixes = [] if self.is_ours else list(filter(None, map(excludes.prefix_of, held)))
        cfg.template_values.update(python=python, excluded_tests=shlex.join(["-x", *prefixes]) if prefixes else "")
        written = cfg.get_ref("pretestopts"), cfg.get_ref("runtest"), cfg.get_ref("testopts")
        try:
            cfg["runtest"] = self.command
            self._resolved = f"{cfg['runtest']} {cfg['testopts']}".replace("%(python)s", python).strip()
            cfg["runtest"] = runtest.capturing(self.command, self._kind, file)
            cfg["pretestopts"] = written[0] if self._kind == "pytorch" else ""  # the others' command holds it
            cfg["testopts"] = written[2] if self.is_ours else ""
            with stock.keeping_test_installation(self._block):
                execute()
        finally:
            cfg["pretestopts"], cfg["runtest"], cfg["testopts"] = written
        if self._block.dry_run:
            dry_run_msg(f"  torchgate runs and judges the tests of: {self._resolved}\n  with {self.settings}")
            return None
        if not file.exists():
            raise UsageError("the test command ended before it reached its tests")
        return runtest.Captured.read(file)

    def run(
        self, captured: runtest.Captured, temporary: Sequence[str | None], lasting: Path | None = None, advice: str = ""
    ) -> None:
        """Raises unless the tests are accepted. A run in a lasting folder goes on where the last one ended."""
        if not self.is_on_slurm:
            self.configuration.overrides.insert(0, Override(Layer.EASYCONFIG, "--parallel", {"jobs": self.jobs}))
            if self.jobs < host.cores():
                self.say(f"EasyBuild's parallelism was set to {self.jobs}, of {host.cores()} cores")
        request = replace(
            captured.request(self.configuration, self._kind),
            assumed={**self.recipe.identity, **self._assumed()},
            known=self.recipe.facts,
            promises=self._promises(),
            command=None if self.is_ours else self._resolved,
            build_is_reused=self.build_is_reused,
            colour=config.get_output_style() != config.OUTPUT_STYLE_NO_COLOR,
            temporary=[Path(each).resolve() for each in temporary if each],
        )
        self.folder = lasting or self._new_folder()
        failed_logs.add(self.parent, self._new_folder().name, self.folder)
        self.say(f"results and logs are in {self.folder}")
        self.say(f"to watch the tests: torchgate status {shell.quote(str(self.folder))}")
        recorded = folder.recorded(self.folder)
        try:
            with captured.limits():
                # A folder that is named after this very log can hold only an earlier iteration of this build.
                results = self._resume(request, lasting) if lasting else gate.run(request, self.folder, Mode.OVERWRITE)
        except Interrupted as stop:
            if stop.results:
                self._report(stop.results)
            raise KeyboardInterrupt(f"the tests were interrupted. {advice}") from None
        finally:
            self._has_results |= folder.recorded(self.folder) not in (None, recorded)  # even if an error ended it
        goes_on = judge(results).accepted or build_option("ignore_test_failure")
        if reasons := "; ".join(self._report(results, goes_on)):
            message = f"{self._block.name}'s tests were rejected: {reasons}. See {self.folder}. {advice}"
            raise EasyBuildError(harmless(message))

    def _promises(self) -> dict[str, str]:
        """The stock easyblock has added its own options to prebuildopts and the environment by now."""
        recipe, cfg = self.recipe, self._block.cfg
        if not recipe.is_pytorch:
            return {}
        commands = " ".join([*cfg.get_ref("custom_opts"), cfg.get_ref("prebuildopts")])
        return promises.of_easyconfig(recipe.software, commands, os.environ, recipe.facts, recipe.from_wheel)

    def _assumed(self) -> dict[str, Any]:
        facts = self.recipe.facts
        if self._kind == "pytorch":
            return {"pytorch": facts.pytorch}  # a build may call 1.13.1 "1.13.0a0"
        return {} if facts.accelerator == "cpu" else {"accelerator": facts.accelerator, "toolkit": facts.toolkit}

    def _new_folder(self) -> Path:
        ending = ".torchgate" if self.parent is self._block else f".{self._block.name}.torchgate"
        beside = Path(self.parent.logfile).with_suffix(ending)
        return Path(self.settings.slurm_folder or "", beside.name) if self.is_on_slurm else beside

    def _resume(self, request: Request, folder: Path) -> Results:
        try:
            return gate.run(request, folder, Mode.RESUME)
        except OtherRun as reason:
            aside = folder.rename(tempfile.mkdtemp(prefix=time.strftime(f"{folder.name}-%Y%m%d-"), dir=folder.parent))
            self.say(f"the tests start again, since {reason}. The earlier results are in {aside}")
            return gate.run(request, folder, Mode.NEW)

    @property
    def jobs(self) -> int:
        """EasyBuild's default cap is there for compilers' memory; only a limit that somebody chose holds for tests."""
        parallel = min(self._block.cfg.parallel, self.parent.cfg.parallel)  # a hook may have set either
        chosen = build_option("parallel") or self._block.cfg["max_parallel"] is not None
        chosen = chosen or build_option("max_parallel") != config.DEFAULT_MAX_PARALLEL
        if parallel >= host.cores() or not (chosen or parallel != det_parallelism(maxpar=config.DEFAULT_MAX_PARALLEL)):
            return host.cores()
        return int(parallel)

    def _report(self, results: Results, installation_goes_on: bool = False) -> list[str]:
        """The end of a failed build's log is published with its test report, so it gets no more than that report."""
        public = self._publish(results)
        if installation_goes_on:  # it may end by deleting the folder, so commands wait for the copy that it keeps
            public = _without_folder(public)
        title = f"summary of {self._block.name}'s tests\n"
        summary, report = "".join(text.render(public)), list(text.full(public, MOST_IN_LOG))
        output.show(title + summary)
        self._block.log.info("torchgate: %s%s", title, "".join(report))
        if len(report) > LONG_REPORT:
            self._block.log.info("torchgate: in short\n%s", summary)
        return judge(public).reasons

    def _publish(self, results: Results) -> Results:
        if self._is_lost:
            results = _without_folder(results)
        public = testreport.public(results, self._slurm_details())
        testreport.add(self.parent.full_mod_name, self._block.name, public)
        return public

    def _slurm_details(self) -> list[str]:
        """Slurm's own messages may quote them."""
        addresses = [option.rpartition("=")[2] for option in self.settings.slurm_options if "@" in option]
        return list(filter(None, [self.settings.slurm_account, *addresses]))

    def baseline_for_speed(self) -> Results | None:
        """Under --sanity-check-only it is the installation's own run, unless another is set."""
        if self.settings.baseline:
            return baseline.read(self.settings.baseline)
        with contextlib.suppress(UsageError, OSError):
            return None if self.folder else folder.load(self._place_in(self._block.installdir))
        return None

    def add_smoke_checks(self, checks: list[SmokeCheck]) -> list[SmokeCheck]:
        """Put them into the log, the test report, and the results of this run. Returns them as they were published."""
        origin = Origin(__version__, testreport.SMOKE_ONLY, started=timestamp(time.time()), node=node_name(os.environ))
        results = Results(origin=origin)
        if self.folder and self._has_results:
            try:
                results = folder.amend(self.folder, SmokeChecked(checks))
            except (UsageError, OSError) as error:
                self.warn(f"the smoke checks could not be added to the results: {error}")
            results = self._pack() or results
        public = self._publish(replace(results, smoke=checks))
        self.say("smoke checks\n" + "".join(text.smoke_checks(public.smoke)))
        return public.smoke

    def _place_in(self, root: str) -> Path:
        """Where EasyBuild moves its log."""
        is_whole = self._block.name == self.parent.name and not hasattr(self._block, "master")
        name = "torchgate" if is_whole else f"torchgate-{self._block.name}"
        return Path(root, config.log_path(ec=self.parent.cfg), name)

    def keep(self, root: str, with_tests: bool = False) -> None:
        if not self._has_results:
            return
        self._kept = self._place_in(root)
        shutil.rmtree(self._kept, ignore_errors=True)
        if results := self._pack():
            self.say(f"results and logs are kept in {self._kept}")
            self.say(f"to see everything: {commands.full_report(str(self._kept))}")
            self._publish(results)
            if with_tests and results.origin.invocation:
                self._keep_tests(results, self._kept)
        elif self.folder:
            with contextlib.suppress(UsageError, OSError):
                self._publish(folder.load(self.folder))

    def _pack(self) -> Results | None:
        """A full quota must not cost the installation."""
        if not self.folder or not self._kept:
            return None
        try:
            return folder.pack(self.folder, self._kept)
        except (OSError, UsageError) as error:
            self.warn(f"the results in {self.folder} could not be kept in the installation: {error}")
            shutil.rmtree(self._kept, ignore_errors=True)
            self._kept, self._is_lost = None, True
            return None

    @property
    def has_only_copy(self) -> bool:
        """Whether the installation lacks the results that its folder has."""
        return self._has_results and not self._kept

    def _keep_tests(self, results: Results, kept: Path) -> None:
        try:
            size = kept_tests.pack(results, kept).stat().st_size
            self.say(f"the tests are kept there too, for torchgate verify: {size / 1e6:.1f} MB")
        except (OSError, UsageError) as error:
            self.warn(f"the tests could not be kept for torchgate verify: {error}")

    def say(self, message: str) -> None:
        output.say(self._block.log, message)

    def warn(self, message: str) -> None:
        output.warn(self._block.log, message)


def _without_folder(results: Results) -> Results:
    return replace(results, origin=replace(results.origin, folder=""))
