"""Easyblocks for projects that are tested with pytest or CTest."""

from __future__ import annotations

import shlex
import sys
from pathlib import Path
from typing import Any

from easybuild.easyblocks.generic.cmakemake import CMakeMake
from easybuild.easyblocks.generic.pythonpackage import PythonPackage
from easybuild.tools.config import build_option
from easybuild.tools.filetools import apply_patch, verify_checksum
from easybuild.tools.run import run_shell_cmd

from torchgate.config.rules import patches
from torchgate.eb import parameters
from torchgate.eb.step import TestStep, errors_for_easybuild
from torchgate.util.errors import UsageError


class _Gated:
    """It hooks only into the steps that an extension and a bundle's component have too."""

    KIND: str

    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        with errors_for_easybuild():
            parameters.refuse_misspelt(getattr(self.cfg, "unknown_keys", ()))
            self._tests = TestStep(self, self.KIND)

    def configure_step(self: Any, *args: Any, **kwargs: Any) -> Any:
        with errors_for_easybuild():
            self._tests.read()
            self._tests.check()
            recipe = self._tests.recipe
            for patch in patches.select(recipe.skip_patches, recipe.facts, recipe.patches):
                path = getattr(self, "master", self).obtain_file(patch.location)
                needs_checksum = patch.checksum or build_option("enforce_checksums")
                if needs_checksum and not self.dry_run and not verify_checksum(path, patch.checksum):
                    raise UsageError(f"the checksum of {path} is not the one in skip_patches")
                apply_patch(path, self.start_dir)
        return super().configure_step(*args, **kwargs)  # type: ignore[misc]

    def install_step(self: Any, *args: Any, **kwargs: Any) -> Any:
        done = super().install_step(*args, **kwargs)  # type: ignore[misc]
        is_alone = not hasattr(self, "master") and self.name in Path(self.installdir).parts
        self._tests.keep(self.installdir, "torchgate" if is_alone else f"torchgate-{self.name}")
        return done


class GatedPythonPackage(_Gated, PythonPackage):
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


class GatedCMakeMake(_Gated, CMakeMake):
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
