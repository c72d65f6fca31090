"""The easyblock: EasyBuild's own for the build, and the gate for the test step."""

from __future__ import annotations

import contextlib
import inspect
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from easybuild.tools.build_log import EasyBuildError
from easybuild.tools.config import build_option

from torchgate import __version__
from torchgate.eb import build, parameters, reprod, runtest, sanity, stock
from torchgate.eb.output import errors_for_easybuild
from torchgate.kinds.pytorch import PyTorch
from torchgate.tools import checks, readiness, room
from torchgate.util.eessi import harmless
from torchgate.util.errors import UsageError

NO_RUNTEST = "runtest is switched off; use --skip-test-step instead"
LATER_HOOKS = {"post_configure_hook", "pre_build_hook", "post_build_hook", "pre_test_hook"}
WITH_CACHE = (
    "The build and the results are kept: raise max_failed_tests or add a rule or a skip patch if need be, and run the "
    "same eb command again. Set TORCHGATE_ONLY_FAILED=1 to try the failures again"
)
WITHOUT_CACHE = "The build is not kept, since there is no cache"


class EB_PyTorch(build.Build):
    """PyTorch, from source or from a wheel, tested by torchgate."""

    @staticmethod
    def extra_options() -> dict[str, Any]:
        return {**build.base().extra_options(), **parameters.declarations()}

    def __init__(self, ec: Any, *args: Any, **kwargs: Any) -> None:
        with errors_for_easybuild():
            if not hasattr(ec, "unknown_keys"):
                raise UsageError("PyTorch cannot be tested as an extension; give it an easyconfig of its own")
            parameters.adopt(ec)
            super().__init__(ec, *args, **kwargs)
        reprod.serve()
        if self._bundle:
            self._wrap_bundle("post_processing_step", self._keep_results)
            self._wrap_bundle("sanity_check_step", self._check_in_bundle)

    @contextlib.contextmanager
    def _installing(self) -> Iterator[None]:
        self._say(f"PyTorch is tested by torchgate {__version__}")
        if not stock.is_released(self.stock_class):
            self._say(f"PyTorch is built by {inspect.getfile(self.stock_class)}, whose own test step is not used")
        with super()._installing():
            yield

    def run_step(self, step: str, step_methods: Any) -> Any:
        """Refuses before the first step that is not skipped."""
        is_off = step in build.STEPS and not self.cfg.get_ref("runtest") and not build_option("ignore_test_failure")
        if is_off and self._tests.will_run:
            raise EasyBuildError("torchgate: %s", NO_RUNTEST)
        return super().run_step(step, step_methods)

    def patch_step(self, beginpath: str | None = None, patches: Any = None) -> None:
        """Finds now what would make the test step fail, rather than after the build."""
        super().patch_step(beginpath, patches)
        if patches is not None or self.dry_run or not self._tests.will_run or not self._tests.is_ours:
            return
        try:
            tree = self._tree(beginpath) / (self.cfg["start_dir"] or "")
            args = runtest.arguments(f"{self._tests.command} {self.cfg.get_ref('testopts')}")
            for warning in checks.before_build(self._recipe, tree, args):
                self._tests.warn(warning)
        except UsageError as error:
            self.report_test_failure(f"torchgate: {harmless(error)}")

    def configure_step(self) -> None:
        """The modules are loaded by now."""
        if not self.dry_run and self._tests.will_run and self._tests.is_ours:
            self._check_readiness()
        super().configure_step()

    def _check_readiness(self) -> None:
        command = " ".join([self.cfg.get_ref("pretestopts"), self._tests.command, self.cfg.get_ref("testopts")])
        try:
            self._read_parameters()
            if self.python_cmd is None:  # a bundle's component has no prepare step
                self.prepare_python()
            folder = PyTorch().folder(Path(self.start_dir))
            tests = readiness.Tests(folder, self._tests.configuration, self._recipe.facts, runtest.arguments(command))
            suites = tests.selected(self._recipe.facts)
            for warning in room.time_warnings(suites, self._settings, self._tests.jobs, os.environ):
                self._tests.warn(warning)
            # Either may bring packages that are not there yet.
            if not self._recipe.from_wheel and not readiness.ADDS_PACKAGES.search(command):
                for warning in tests.check_packages(self.python_cmd, os.environ):
                    self._tests.warn(warning)
        except UsageError as error:
            if self._may_change_before_tests:
                self._tests.warn(str(error))
            else:
                self.report_test_failure(f"torchgate: {harmless(error)}")

    @property
    def _may_change_before_tests(self) -> bool:
        """Whether a site's own code runs between now and the tests. It may add packages or rules."""
        is_subclassed = type(self).test_step is not EB_PyTorch.test_step
        return is_subclassed or bool(self.cfg.get_ref("pretestopts").strip() or self.hooks.keys() & LATER_HOOKS)

    def test_step(self) -> None:
        # Whatever goes wrong here must be an EasyBuildError, or --ignore-test-failure would not cover it.
        with errors_for_easybuild(Exception):
            self._read_parameters()
            if not self._tests.command:
                raise UsageError(NO_RUNTEST)
            plain = stock.pythonpackage().PythonPackage
            if captured := self._tests.capture(self.python_cmd, lambda: plain.test_step(self)):
                self._update_helpers(self.pypkg_test_installdir)
                lasting = self._kept.results_folder
                advice = WITH_CACHE if self._kept.entry else WITHOUT_CACHE
                self._tests.run(captured, [self.builddir, self.pypkg_test_installdir], lasting, advice)

    def post_processing_step(self) -> Any:
        return self._keep_results(super().post_processing_step)

    def _keep_results(self, real: Any) -> Any:
        self._tests.keep(self.installdir, with_tests=self._settings.keep_tests)
        return real()

    def sanity_check_step(self, *args: Any, **kwargs: Any) -> Any:
        # First, since the stock step ends by unloading the module, and at a failed import without naming its cause.
        with errors_for_easybuild():
            self._read_parameters()
            sanity.check(self, self._tests)
        return super().sanity_check_step(*args, **kwargs)

    def _check_in_bundle(self, real: Any, *args: Any, **kwargs: Any) -> Any:
        done = real(*args, **kwargs)
        if self not in self._bundle.comp_cfgs_sanity_check:
            with errors_for_easybuild():
                self._read_parameters()
                sanity.check_component(self, self._tests)
        return done
