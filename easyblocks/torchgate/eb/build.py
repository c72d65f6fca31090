"""The steps that build and install PyTorch: the stock easyblock's, with skip patches, wheels and the cache."""

from __future__ import annotations

import contextlib
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from easybuild.framework.extensioneasyblock import ExtensionEasyBlock

from torchgate.config.recipe import Recipe
from torchgate.config.rules import conditions
from torchgate.config.settings import Settings
from torchgate.eb import source, stock
from torchgate.eb.gated import Gated
from torchgate.eb.kept_build import KeptBuild
from torchgate.eb.output import errors_for_easybuild
from torchgate.pipeline import smoke
from torchgate.store import cache
from torchgate.tools.upgrade import fit

STEPS = ("extract", "patch", "configure", "build", "test", "install")


class Build(Gated, ExtensionEasyBlock):
    KIND = "pytorch"
    src: list[dict[str, Any]]

    stock_class: Any

    def __new__(cls, *_: Any, **__: Any) -> Any:
        """An instance is of a subclass that has the stock easyblock behind ours."""
        found = base()
        if issubclass(cls, found):
            return super().__new__(cls)
        return super().__new__(type(cls.__name__, (cls, found), {"__module__": cls.__module__, "stock_class": found}))

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._join(is_component="logfile" in kwargs)
        self._read_parameters()
        self._say = self._tests.say
        self._kept = KeptBuild(self, self._tests)
        if self._recipe.from_wheel:
            self.cfg["use_pip"] = True
            self.determine_install_command()

    @property
    def _recipe(self) -> Recipe:
        return self._tests.recipe

    @property
    def _settings(self) -> Settings:
        return self._tests.settings

    def _read_parameters(self) -> None:
        self._tests.read()
        options = self.cfg.get_ref("custom_opts")
        if options:
            self.cfg["custom_opts"] = conditions.strings(options.split() if isinstance(options, str) else options)
        smoke.check_names(self._settings)

    @contextlib.contextmanager
    def _installing(self) -> Iterator[None]:
        try:
            with stock.with_own_python_version() if self.dry_run else contextlib.nullcontext():
                yield
        finally:
            self._kept.close()
        if not self._parent.cfg["stop"]:
            self._kept.discard()

    def run_step(self, step: str, step_methods: Any) -> Any:
        # Not in the fetch step: checksums are written in its order, and a component has none.
        if step in STEPS and self._recipe.from_wheel:
            self.src.sort(key=_is_wheel)  # patches and start_dir go by the first source
            wheels = shlex.join(each["path"] for each in self.src if _is_wheel(each))
            self.cfg["install_src"] = self.cfg.get_ref("install_src") or wheels
        return super().run_step(step, step_methods)

    def extract_step(self) -> None:
        sources = self.src
        self.src = [each for each in sources if not (self._recipe.from_wheel and _is_wheel(each))]
        try:
            super().extract_step()
        finally:
            self.src = sources
        if self._recipe.from_wheel:
            for each in sources:
                each.setdefault("finalpath", self.builddir)

    def patch_step(self, beginpath: str | None = None, patches: Any = None) -> None:
        if patches is not None:  # post-install patches
            super().patch_step(beginpath, patches)
            return
        tree = self._tree(beginpath)
        has_tests = self.dry_run or (tree / "test").is_dir()
        super().patch_step(beginpath)
        for patch in self._skip_patches.fetch():
            if not has_tests or (not self.dry_run and fit.of_file(Path(patch["path"]), tree) == fit.UPSTREAM):
                self._say(f"skip patch {Path(patch['name']).name} is not needed in this tree")
            else:
                super().patch_step(beginpath, [patch])

    def _tree(self, beginpath: str | None) -> Path:
        return Path(beginpath or (self.src[0]["finalpath"] if self.src else self.builddir))

    def set_pylibdirs(self) -> None:
        super().set_pylibdirs()
        # The sanity check needs this template, which EasyBuild defines only where Python is a dependency.
        for version in re.findall(r"python([0-9]+\.[0-9]+)", self.pylibdir):
            self.cfg.template_values.setdefault("pyshortver", version)

    def prepare_step(self, *args: Any, **kwargs: Any) -> None:
        # The stock step only makes a cmake3 for setup.py, and refuses CMake 4.
        by = self.stock_class if source.has_setup_py(self._recipe) else stock.pythonpackage().PythonPackage
        by.prepare_step(self, *args, **kwargs)

    def configure_step(self) -> None:
        with errors_for_easybuild():
            self._read_parameters()
            self._tests.check()
            self._kept.before_configure()
            if self._recipe.from_wheel:
                source.use_local_packages(self)
                stock.pythonpackage().PythonPackage.configure_step(self)
                return
            source.prepare_rocm(self, self._recipe)
        with stock.without_needless_edits(self.stock_class, source.has_setup_py(self._recipe)):
            super().configure_step()

    def build_step(self) -> None:
        with errors_for_easybuild():
            self._kept.open()
            if self._recipe.from_wheel or (source.has_setup_py(self._recipe) and not self._kept.entry):
                super().build_step()
            else:
                source.install_from(self, self._kept.restore() or self._kept.store(self._new_wheel()))

    def _new_wheel(self) -> Path:
        if not source.has_setup_py(self._recipe):
            return source.build_wheel(self, "prebuildopts")
        super().build_step()
        return source.build_wheel(self, "preinstallopts")

    def _update_helpers(self, prefix: str | None) -> None:
        if prefix and self._kept.entry and not self._recipe.from_wheel:
            cache.update_helpers(Path(self.start_dir), Path(prefix))

    def install_step(self) -> None:
        super().install_step()
        self._update_helpers(self.installdir)


def base() -> Any:
    """Chosen late, since eb may import this module before it has included all the easyblocks that it was given."""
    return stock.easyblock(Build)


def _is_wheel(file: dict[str, Any]) -> bool:
    return str(file["name"]).endswith(".whl")
