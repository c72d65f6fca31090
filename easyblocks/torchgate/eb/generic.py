"""Easyblocks for projects that are tested with pytest or CTest."""

from __future__ import annotations

import shlex
import sys
from typing import Any

from easybuild.easyblocks.generic.cmakemake import CMakeMake
from easybuild.easyblocks.generic.pythonpackage import PythonPackage
from easybuild.tools.filetools import apply_patch
from easybuild.tools.run import run_shell_cmd

from torchgate.eb import parameters
from torchgate.eb.gated import Gated
from torchgate.eb.output import errors_for_easybuild


class _Generic(Gated):
    """It hooks only into the steps that an extension and a bundle's component have too."""

    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        with errors_for_easybuild():
            parameters.refuse_misspelt(getattr(self.cfg, "unknown_keys", ()))
            self._join(is_component="logfile" in kwargs)

    def configure_step(self: Any, *args: Any, **kwargs: Any) -> Any:
        with errors_for_easybuild():
            self._tests.read()
            self._tests.check()
        for patch in self._skip_patches.fetch():
            apply_patch(patch["path"], self.start_dir)
        return super().configure_step(*args, **kwargs)  # type: ignore[misc]

    def install_step(self: Any, *args: Any, **kwargs: Any) -> Any:
        done = super().install_step(*args, **kwargs)  # type: ignore[misc]
        self._tests.keep(self.installdir)
        return done


class GatedPythonPackage(_Generic, PythonPackage):
    """A Python package whose pytest suite is run by torchgate."""

    KIND = "pytest"

    @staticmethod
    def extra_options(extra_vars: Any = None) -> dict[str, Any]:
        return {**PythonPackage.extra_options(extra_vars), **parameters.generic_declarations()}

    def test_step(self, *_: Any, **__: Any) -> None:
        with errors_for_easybuild(Exception):
            self._tests.read()
            if self._tests.command and (captured := self._tests.capture(self.python_cmd, super().test_step)):
                self._tests.run(captured, [self.builddir, self.pypkg_test_installdir])


class GatedCMakeMake(_Generic, CMakeMake):
    """A CMake project whose CTest suite is run by torchgate."""

    KIND = "ctest"

    @staticmethod
    def extra_options(extra_vars: Any = None) -> dict[str, Any]:
        return {**CMakeMake.extra_options(extra_vars), **parameters.generic_declarations()}

    def test_step(self) -> None:
        def execute() -> None:
            run_shell_cmd(" ".join(self.cfg[name] for name in ("pretestopts", "runtest", "testopts")))

        with errors_for_easybuild(Exception):
            self._tests.read()
            if self._tests.command and (captured := self._tests.capture(shlex.quote(sys.executable), execute)):
                self._tests.run(captured, [])  # a CMake build knows its own path, so a copy would not work
