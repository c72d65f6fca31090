"""The easyblock: EasyBuild's own for the build, and the gate for the test step."""

from __future__ import annotations

import inspect
import re
import shlex
import shutil
from pathlib import Path
from typing import Any

from easybuild.easyblocks.generic.pythonpackage import PythonPackage
from easybuild.tools.build_log import EasyBuildError, print_warning
from easybuild.tools.config import build_option

from torchgate import __version__
from torchgate.config.rules import conditions, patches
from torchgate.eb import parameters, sanity, source, stock
from torchgate.eb.step import TestStep, errors_for_easybuild
from torchgate.store import cache
from torchgate.tools import checks, smoke
from torchgate.util.errors import UsageError

INCLUDED_FILE = Path(__file__).with_name("include") / "pytorch.py"
WITH_CACHE = (
    "The build and the results are kept: raise max_failed_tests or add a rule or a skip patch if need be, and run the "
    "same eb command again. Set TORCHGATE_ONLY_FAILED=1 to try the failures again"
)
WITHOUT_CACHE = "With TORCHGATE_CACHE set to a folder, eb keeps the build and its results for the next run"


class EB_PyTorch(stock.module.EB_PyTorch):
    """PyTorch, from source or from a wheel, tested by torchgate."""

    src: list[dict[str, Any]]

    @staticmethod
    def extra_options() -> dict[str, Any]:
        return {**stock.module.EB_PyTorch.extra_options(), **parameters.declarations()}

    def __init__(self, ec: Any, *args: Any, **kwargs: Any) -> None:
        with errors_for_easybuild():
            if not hasattr(ec, "unknown_keys"):
                raise UsageError("PyTorch cannot be tested as an extension; give it an easyconfig of its own")
            parameters.adopt(ec)
            super().__init__(ec, *args, **kwargs)
            self._tests = TestStep(self, "pytorch")
            self._read_parameters()
        self._say = self._tests.say
        self._entry: cache.Entry | None = None
        self._sources = ""  # their digest
        self._skip_patches: list[str] = []
        if self._recipe.from_wheel:
            self.cfg["use_pip"] = True
            self.determine_install_command()

    def _read_parameters(self) -> None:
        self._tests.read()
        self._recipe, self._settings = self._tests.recipe, self._tests.settings
        options = self.cfg.get_ref("custom_opts")
        if options:
            self.cfg["custom_opts"] = conditions.strings(options.split() if isinstance(options, str) else options)
        smoke.check_names(self._settings)

    def run_all_steps(self, *args: Any, **kwargs: Any) -> Any:
        self._say(f"PyTorch is tested by torchgate {__version__}")
        excuses = ("skip_test_step", "ignore_test_failure", "module_only", "sanity_check_only")
        if not (self.cfg.get_ref("runtest") or any(map(build_option, excuses)) or "test" in self.cfg["skipsteps"]):
            raise EasyBuildError("torchgate: runtest is switched off; use --skip-test-step instead")
        if self.dry_run:
            with stock.with_own_python_version():
                return super().run_all_steps(*args, **kwargs)
        self._mend_reprod()
        try:
            finished = super().run_all_steps(*args, **kwargs)
        finally:
            if self._entry:
                self._entry.close()
        if self.cfg["stop"] and self.builddir:
            self._tests.keep(self.builddir)
        return finished

    def _mend_reprod(self) -> None:
        """EasyBuild has copied the easyblocks by their base names, and two of them are called pytorch.py."""
        for copy in Path(self.logfile).parent.glob(f"reprod*/easyblocks/{Path(__file__).name}"):
            if (copy.parent.parent / self.cfg.filename()).exists():
                copy.unlink()
                own = Path(inspect.getfile(type(self)))  # a site's subclass may be a third
                shutil.copyfile(own if own.name == INCLUDED_FILE.name else INCLUDED_FILE, copy.with_name("pytorch.py"))

    def fetch_step(self, *args: Any, **kwargs: Any) -> None:
        super().fetch_step(*args, **kwargs)
        with errors_for_easybuild():
            self._read_parameters()
        for patch in patches.select(self._recipe.skip_patches, self._recipe.facts, self._recipe.patches):
            self._say(f"skip patch {patch.name}")
            self.fetch_patches([patch.location], checksums=[patch.checksum])
            self._skip_patches.append(patch.location)
        if self._recipe.from_wheel:
            self.src.sort(key=_is_wheel)  # patches and start_dir go by the first source
            wheels = shlex.join(each["path"] for each in self.src if _is_wheel(each))
            self.cfg["install_src"] = self.cfg.get_ref("install_src") or wheels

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
        tree = Path(beginpath or (self.src[0]["finalpath"] if self.src else self.builddir))
        has_tests = self.dry_run or (tree / "test").is_dir()
        for patch in (patch for patch in self.patches if not patch["postinstall"]):
            if patch["name"] in self._skip_patches and (not has_tests or self._has_patch(tree, patch)):
                self._say(f"skip patch {Path(patch['name']).name} is not needed in this tree")
            else:
                super().patch_step(beginpath, [patch])
        self._check_tree(tree)

    def _has_patch(self, tree: Path, patch: dict[str, Any]) -> bool:
        return not self.dry_run and patches.fits(Path(patch["path"]), tree, reverse=True)

    def _check_tree(self, tree: Path) -> None:
        """Now, rather than after the build."""
        if self.dry_run or build_option("skip_test_step") or not self._tests.is_ours:
            return
        try:
            for warning in checks.before_build(self._recipe, tree / (self.cfg["start_dir"] or "")):
                print_warning("torchgate: %s", warning, log=self.log)
        except UsageError as error:
            self.report_test_failure(f"torchgate: {error}")

    def set_pylibdirs(self) -> None:
        super().set_pylibdirs()
        # The sanity check needs this template, which EasyBuild defines only where Python is a dependency.
        for version in re.findall(r"python([0-9]+\.[0-9]+)", self.pylibdir):
            self.cfg.template_values.setdefault("pyshortver", version)

    def prepare_step(self, *args: Any, **kwargs: Any) -> None:
        # The stock step only makes a cmake3 for setup.py, and refuses CMake 4.
        (stock.module.EB_PyTorch if source.has_setup_py(self._recipe) else PythonPackage).prepare_step(
            self, *args, **kwargs
        )

    def configure_step(self) -> None:
        with errors_for_easybuild():
            self._read_parameters()
            self._tests.check()
            if self._settings.cache and not self.dry_run and not self._recipe.from_wheel:
                self._sources = cache.digest_of_sources(Path(self.builddir), Path(self.start_dir))
            if self._recipe.from_wheel:
                PythonPackage.configure_step(self)
                return
            source.prepare_rocm(self, self._recipe)
        with stock.without_needless_edits(source.has_setup_py(self._recipe)):
            super().configure_step()

    def build_step(self) -> None:
        with errors_for_easybuild():
            if self._settings.cache and not self.dry_run:
                name = f"{self.name}-{self.version}{self.cfg['versionsuffix']}"
                self._entry = cache.Entry(Path(self._settings.cache), name, source.key(self, self._sources))
            if self._recipe.from_wheel or (source.has_setup_py(self._recipe) and not self._settings.cache):
                super().build_step()
            else:
                source.install_from(self, self._kept_wheel() or self._new_wheel())

    def _kept_wheel(self) -> Path | None:
        try:
            kept = self._entry and self._entry.restore(Path(self.start_dir))
        except cache.Damaged as damage:
            print_warning("torchgate: %s. It is built again", damage, log=self.log)
            return None
        if not kept:
            return None
        self._say(f"nothing to compile: this build is kept as {kept[0]}")
        self.install_cmd_output += kept[1]  # the sanity check looks there for downloads
        return kept[0]

    def _new_wheel(self) -> Path:
        if source.has_setup_py(self._recipe):
            super().build_step()
        wheel = source.build_wheel(self, "preinstallopts" if source.has_setup_py(self._recipe) else "prebuildopts")
        if self._entry:
            try:
                self._entry.store(wheel, self.install_cmd_output, Path(self.start_dir))
                self._say(f"the build is kept in {self._entry.folder}")
            except OSError as error:
                print_warning("torchgate: the build could not be kept: %s", error, log=self.log)
        return wheel

    def test_step(self) -> None:
        # Whatever goes wrong here must be an EasyBuildError, or --ignore-test-failure would not cover it.
        with errors_for_easybuild(Exception):
            self._read_parameters()
            if not self._tests.command:
                raise UsageError("runtest is switched off; use --skip-test-step instead")
            if captured := self._tests.capture(self.python_cmd, lambda: PythonPackage.test_step(self)):
                self._update_helpers(self.pypkg_test_installdir)
                lasting = self._entry.folder / f"results-{self._settings.profile}" if self._entry else None
                advice = WITH_CACHE if lasting else WITHOUT_CACHE
                self._tests.run(captured, [self.builddir, self.pypkg_test_installdir], lasting, advice)

    def _update_helpers(self, prefix: str | None) -> None:
        if prefix and self._entry and not self._recipe.from_wheel:
            cache.update_helpers(Path(self.start_dir), Path(prefix))

    def install_step(self) -> None:
        tested = self.pypkg_test_installdir
        if not (self._recipe.from_wheel and tested and self._tests.folder):
            super().install_step()
            self._update_helpers(self.installdir)
            return
        # Unpacking gigabytes of wheels a second time would give the same files.
        shutil.copytree(tested, self.installdir, symlinks=True, copy_function=shutil.move, dirs_exist_ok=True)
        shutil.copymode(Path(self.installdir).parent, self.installdir)
        self.fix_shebang()

    def post_processing_step(self) -> Any:
        self._tests.keep(self.installdir)
        return super().post_processing_step()

    def sanity_check_step(self, *args: Any, **kwargs: Any) -> Any:
        # First, since the stock step ends by unloading the module, and at a failed import without naming its cause.
        with errors_for_easybuild():
            self._read_parameters()
            sanity.check(self, self._tests.configuration, self._recipe.facts, self._say)
        return super().sanity_check_step(*args, **kwargs)


def _is_wheel(file: dict[str, Any]) -> bool:
    return str(file["name"]).endswith(".whl")
