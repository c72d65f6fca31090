"""The easyblock: EasyBuild's own for the build, and the gate for the test step."""

from __future__ import annotations

import contextlib
import inspect
import os
import platform
import re
import shlex
import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from easybuild.easyblocks.generic.pythonpackage import PythonPackage
from easybuild.tools import config
from easybuild.tools.build_log import EasyBuildError, print_warning
from easybuild.tools.config import build_option
from easybuild.tools.run import RunShellCmdError

from torchgate import __version__, checks, gate, host
from torchgate.eb import parameters, runtest, stock, testreport
from torchgate.errors import UsageError
from torchgate.reports import text
from torchgate.results import Results
from torchgate.rules import conditions, excludes, files, patches
from torchgate.rules.model import Layer, Override
from torchgate.verdict import judge

INCLUDED_FILE = Path(__file__).with_name("include") / "pytorch.py"
LONG_SUMMARY = 300  # lines; EasyBuild publishes the last 500 of a log


class EB_PyTorch(stock.module.EB_PyTorch):
    """PyTorch, from source or from a wheel, tested by torchgate."""

    src: list[dict[str, Any]]

    @staticmethod
    def extra_options() -> dict[str, Any]:
        return {**stock.module.EB_PyTorch.extra_options(), **parameters.declarations()}

    def __init__(self, ec: Any, *args: Any, **kwargs: Any) -> None:
        with _errors_for_easybuild():
            if not hasattr(ec, "unknown_keys"):
                raise UsageError("PyTorch cannot be tested as an extension; give it an easyconfig of its own")
            parameters.adopt(ec)
            super().__init__(ec, *args, **kwargs)
            self._read_parameters()
        self._results_folder: Path | None = None
        self._skip_patches: list[str] = []
        if self._recipe.from_wheel:
            self.cfg["use_pip"] = True
            self.determine_install_command()

    def _read_parameters(self) -> None:
        """Again before each use, since a hook may have changed them."""
        self._recipe = parameters.from_cfg(self.cfg)
        self._configuration = self._recipe.add_to(files.load(os.environ))
        options = self.cfg.get_ref("custom_opts")
        if options:
            self.cfg["custom_opts"] = conditions.strings(options.split() if isinstance(options, str) else options)
        if not isinstance(self.cfg.get_ref("runtest"), (str, bool, type(None))):
            raise UsageError("runtest must be a command")

    def run_all_steps(self, *args: Any, **kwargs: Any) -> Any:
        self._say(f"PyTorch is tested by torchgate {__version__}")
        excuses = ("skip_test_step", "ignore_test_failure", "module_only", "sanity_check_only")
        if not (self.cfg.get_ref("runtest") or any(map(build_option, excuses)) or "test" in self.cfg["skipsteps"]):
            raise EasyBuildError("torchgate: runtest is switched off; use --skip-test-step instead")
        self._warn_of_unused_parameters()
        if self.dry_run:
            with stock.with_python_version(self._recipe.facts.python or platform.python_version()):
                return super().run_all_steps(*args, **kwargs)
        self._mend_reprod()
        finished = super().run_all_steps(*args, **kwargs)
        if self.cfg["stop"] and self.builddir:
            self._keep_results(self.builddir)
        return finished

    def _warn_of_unused_parameters(self) -> None:
        given = [name for name in parameters.FOR_RUN_TEST if self.cfg.get_ref(name) is not None]
        if given and self._command() and not runtest.is_run_test(self._command()):
            print_warning("torchgate: runtest is not a run_test.py command, so it cannot honour %s", ", ".join(given))

    def _mend_reprod(self) -> None:
        """EasyBuild has copied the easyblocks by their base names, and two of them are called pytorch.py."""
        for copy in Path(self.logfile).parent.glob(f"reprod*/easyblocks/{Path(__file__).name}"):
            if (copy.parent.parent / self.cfg.filename()).exists():
                copy.unlink()
                own = Path(inspect.getfile(type(self)))  # a site's subclass may be a third
                shutil.copyfile(own if own.name == INCLUDED_FILE.name else INCLUDED_FILE, copy.with_name("pytorch.py"))

    def fetch_step(self, *args: Any, **kwargs: Any) -> None:
        super().fetch_step(*args, **kwargs)
        with _errors_for_easybuild():
            self._read_parameters()
        for patch in patches.select(self._recipe.skip_patches, self._recipe.facts, self._recipe.patches):
            self._say(f"skip patch {patch.name}")
            self.fetch_patches([patch.location], checksums=[patch.checksum])
            self._skip_patches.append(patch.location)
        if self._recipe.from_wheel:
            self.src.sort(key=_is_wheel)  # patches and start_dir go by the first source
            wheels = shlex.join(source["path"] for source in self.src if _is_wheel(source))
            self.cfg["install_src"] = self.cfg.get_ref("install_src") or wheels

    def extract_step(self) -> None:
        sources = self.src
        self.src = [source for source in sources if not (self._recipe.from_wheel and _is_wheel(source))]
        try:
            super().extract_step()
        finally:
            self.src = sources
        if self._recipe.from_wheel:
            for source in sources:
                source.setdefault("finalpath", self.builddir)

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
        if self.dry_run or build_option("skip_test_step") or not runtest.is_run_test(self._command()):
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

    def configure_step(self) -> None:
        if self._recipe.from_wheel:
            PythonPackage.configure_step(self)
            return
        with stock.without_xml_edits():
            super().configure_step()

    def test_step(self) -> None:
        # Whatever goes wrong here must be an EasyBuildError, or --ignore-test-failure would not cover it.
        with _errors_for_easybuild(Exception):
            self._read_parameters()
            captured = self._evaluate_command()
            if captured is None:
                return
            try:
                with captured.limits():
                    results = self._run_gate(captured)
            except gate.Interrupted as stop:
                if stop.results:
                    self._report(stop.results)
                raise KeyboardInterrupt("the tests were interrupted") from None
            reasons = self._report(results)
        if reasons:
            raise EasyBuildError("PyTorch's tests were rejected: %s. See %s", "; ".join(reasons), self._results_folder)

    def _command(self) -> str:
        command = self.cfg.get_ref("runtest")
        if not command:
            return ""
        return command if isinstance(command, str) else runtest.DEFAULT

    def _evaluate_command(self) -> runtest.Captured | None:
        """Have PythonPackage make its test installation, and run the command up to where the tests would start."""
        command, file = self._command(), Path(self.tmpdir, "command.json")
        if not command:
            raise UsageError("runtest is switched off; use --skip-test-step instead")
        held = (rule for rule in self._recipe.rules if rule.when.holds(self._recipe.facts))
        prefixes = [] if runtest.is_run_test(command) else list(filter(None, map(excludes.prefix_of, held)))
        excluded = shlex.join(["-x", *prefixes]) if prefixes else ""
        self.cfg.template_values.update(python=self.python_cmd, excluded_tests=excluded)
        written = self.cfg.get_ref("runtest"), self.cfg.get_ref("testopts")
        self.cfg["runtest"] = runtest.capturing(command, file)
        self.cfg["testopts"] = written[1] if runtest.is_run_test(command) else ""
        try:
            PythonPackage.test_step(self)
        finally:
            self.cfg["runtest"], self.cfg["testopts"] = written
        if self.dry_run:
            self.dry_run_msg("  torchgate runs and judges the tests of: %s", self._resolved_command())
            self.dry_run_msg("  with %s", self._configuration.settings_for(self._recipe.facts))
            return None
        if not file.exists():
            raise UsageError("the test command ended before it reached its tests")
        return runtest.Captured.read(file)

    def _resolved_command(self) -> str:
        command = self.cfg["runtest"] if isinstance(self.cfg["runtest"], str) else runtest.DEFAULT
        return f"{command % {'python': self.python_cmd}} {self.cfg['testopts']}".strip()

    def _run_gate(self, captured: runtest.Captured) -> Results:
        self._configuration.overrides.insert(0, Override(Layer.EASYCONFIG, "--parallel", {"jobs": self._jobs()}))
        self._results_folder = out = Path(self.logfile).with_suffix(".torchgate")
        self._say(f"results and logs are in {out}")
        request = replace(
            captured.request(self._configuration),
            assumed={"pytorch": self._recipe.facts.pytorch},  # a build may call 1.13.1 "1.13.0a0"
            command=None if runtest.is_run_test(self._command()) else self._resolved_command(),
        )
        # The folder is named after this very log, so only an earlier iteration of this build can have filled it.
        return gate.run(request, out, overwrite=True)

    def _jobs(self) -> int:
        """EasyBuild's default cap is there for compilers' memory; only a limit that somebody chose holds for tests."""
        chosen = build_option("parallel") or self.cfg["max_parallel"]
        if chosen or build_option("max_parallel") != config.DEFAULT_MAX_PARALLEL:
            return int(min(self.cfg.parallel, host.cores()))
        return host.cores()

    def _report(self, results: Results) -> list[str]:
        """The end of a failed build's log is published with its test report, so it gets no more than that report."""
        public = testreport.public(results)
        summary = list(text.render(public))
        self._say("summary of PyTorch's tests\n" + "".join(summary))
        if len(summary) > LONG_SUMMARY:
            self.log.info("torchgate: in short\n%s", "".join(text.render(public, brief=True)))
        testreport.add(self.full_mod_name, public)
        return judge(public).reasons

    def install_step(self) -> None:
        tested = self.pypkg_test_installdir
        if not (self._recipe.from_wheel and tested and self._results_folder):
            super().install_step()
            return
        # Unpacking gigabytes of wheels a second time would give the same files.
        shutil.copytree(tested, self.installdir, symlinks=True, copy_function=shutil.move, dirs_exist_ok=True)
        shutil.copymode(Path(self.installdir).parent, self.installdir)
        self.fix_shebang()

    def post_processing_step(self) -> Any:
        self._keep_results(self.installdir)
        return super().post_processing_step()

    def _keep_results(self, root: str) -> None:
        """Where EasyBuild is about to move its log."""
        if self._results_folder and self._results_folder.exists():
            kept = Path(root, config.log_path(ec=self.cfg), "torchgate")
            shutil.rmtree(kept, ignore_errors=True)
            shutil.copytree(self._results_folder, kept)
            self._say(f"results and logs are kept in {kept}")

    def _say(self, message: str) -> None:
        """Not through print_msg, which breaks lines at 80 columns in a batch log, paths and the count line too."""
        self.log.info("torchgate: %s", message)
        if not self.silent:
            print(f"== torchgate: {message}", flush=True)


def _is_wheel(source: dict[str, Any]) -> bool:
    return str(source["name"]).endswith(".whl")


@contextlib.contextmanager
def _errors_for_easybuild(*also: type[Exception]) -> Iterator[None]:
    try:
        yield
    except (EasyBuildError, RunShellCmdError):
        raise
    except (UsageError, OSError) as error:
        raise EasyBuildError("torchgate: %s", error) from error
    except also as error:
        raise EasyBuildError("torchgate failed unexpectedly: %r", error) from error
