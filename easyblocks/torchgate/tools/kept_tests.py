"""The patched tests that an installation keeps beside its results, and the request that runs them again."""

from __future__ import annotations

import contextlib
import os
import re
import subprocess
import tarfile
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from torchgate.config.request import Request
from torchgate.config.rules.files import Configuration
from torchgate.config.rules.model import Layer, Override
from torchgate.kinds.registry import KINDS
from torchgate.model.results import Results
from torchgate.pipeline import invocation
from torchgate.pipeline.invocation import Invocation
from torchgate.store import folder
from torchgate.store.fingerprint import Inputs
from torchgate.store.scratch import Scratch
from torchgate.tools import imports, readiness
from torchgate.util import disk, shell
from torchgate.util.errors import UsageError

ARCHIVE, PACKAGES = "tests.tar.gz", "test-packages"
# What tests read of the tree, beside its top files and those that a resumed run compares.
ALSO_READ = (
    *("aten/src/ATen/native/*.yaml", "aten/src/ATen/native/*.cpp", "docs/source/quantization.*", "mypy_plugins"),
    *("benchmarks/functional_autograd_benchmark", "build/lib/libnnapi_backend.so"),
)
ALSO_READ_FOR_CUDA = tuple(f"third_party/cutlass/{name}" for name in ("include", "python", "tools"))
NOT_FOR_TESTS = re.compile("torch|torchgate|easybuild.*")
_WHERE_IS_TORCH = "import importlib.util as u; s = u.find_spec('torch'); print(s and s.origin or '')"


def pack(results: Results, out: Path) -> Path:
    """One file, since quotas count files too, and the tests must be copied anyway to write in their tree."""
    archive, draft = out / ARCHIVE, out / f".{ARCHIVE}"
    try:
        with tarfile.open(draft, "w:gz", compresslevel=6) as tar:
            for name, path in (*_files(results), *_own_packages(results)):
                tar.add(path.resolve() if path.is_file() else path, name, recursive=False)
        return draft.replace(archive)
    finally:
        draft.unlink(missing_ok=True)


def _files(results: Results) -> Iterator[tuple[str, Path]]:
    kind = KINDS[results.origin.kind]
    inputs = kind.inputs(tests := kind.folder(Path(results.origin.source)))
    globs = ALSO_READ + ALSO_READ_FOR_CUDA if results.origin.facts.get("accelerator") == "cuda" else ALSO_READ
    more = [*filter(Path.is_file, tests.parent.iterdir()), *(p for glob in globs for p in tests.parent.glob(glob))]
    for name, path in Inputs([*inputs.paths, *sorted(set(more) - set(inputs.paths))], inputs.outputs).files([]):
        if name not in results.fingerprint.written:
            yield os.path.normpath(f"test/{name}"), path


def _own_packages(results: Results) -> Iterator[tuple[str, Path]]:
    """Those that the test command has put on its path in a folder that will be gone."""
    source = Path(results.origin.source)
    for number, entry in enumerate(invocation.passing_entries(invocation.read(results, source), source)):
        if not (entry / "torch").exists():
            for path in disk.walk(entry, "__pycache__".__eq__):
                yield f"{PACKAGES}/{number}/{path.relative_to(entry)}", path


@contextlib.contextmanager
def unpacked(archive: Path, stays: bool = False) -> Iterator[Path]:
    scratch = Scratch()
    try:
        _extract(archive, tree := scratch.folder.resolve())
        yield tree
    except BaseException:
        stays = False
        raise
    finally:
        if stays:
            scratch.keep()
        else:
            scratch.remove()


def installed(then: Invocation, tree: Path) -> Invocation:
    """With the kept packages at the end of the search paths."""
    then, kept = invocation.installed(then, tree), sorted((tree / PACKAGES).glob("*"))
    more = {"PYTHONPATH": list(map(str, kept)), "PATH": [str(each / "bin") for each in kept]}
    paths = {name: [*then.module_paths.get(name, ()), *more.get(name, ())] for name in invocation.MODULE_PATHS}
    return replace(then, module_paths=paths)


def _extract(archive: Path, tree: Path) -> None:
    try:
        with tarfile.open(archive) as tar:
            tar.extraction_filter = getattr(tarfile, "tar_filter", None)  # from Python 3.9.17 on
            tar.extractall(tree)
    except (tarfile.TarError, EOFError, zlib.error) as error:
        raise UsageError(f"the saved tests in {archive} are damaged: {error}") from None


def find(python: str, environ: Mapping[str, str]) -> Path:
    """Those of the very torch that this Python imports, so that no other can be tested in its name."""
    asked = subprocess.run([python, "-c", _WHERE_IS_TORCH], env=environ, cwd="/", capture_output=True)
    if asked.returncode or not (origin := os.fsdecode(asked.stdout).strip().rpartition("\n")[2]):
        raise UsageError(f"{python} finds no torch; load the module of the installation first")
    torch, root = Path(origin).parent.resolve(), environ.get("EBROOTPYTORCH")
    if root and not torch.is_relative_to(Path(root).resolve()):
        raise UsageError(f"{python} imports the torch in {torch}, but the loaded module is in {root}")
    for prefix in list(torch.parents)[3:5]:  # it lies in [local/]lib/pythonX.Y/site-packages
        for name in ("torchgate-PyTorch", "torchgate"):  # in a bundle, or by itself
            if archive := min(prefix.glob(f"*/{name}/{ARCHIVE}"), default=None):
                return archive
    raise UsageError(
        f"the installation of {torch} has no saved tests. Tests are saved only if torchgate ran run_test.py with "
        "keep_tests on. Use torchgate run with --source and --baseline instead"
    )


def request(archive: Path, tree: Path, python: str, environ: Mapping[str, str], today: Configuration) -> Request:
    """Of the variables that the installation inherited, it takes none that may be meant for that machine."""
    results = folder.load(archive.parent)
    then = installed(invocation.read(results, tree), tree)
    inherited = {name: text for name, text in then.inherited.items() if invocation.OF_THE_TESTS.fullmatch(name)}
    baseline = Override(Layer.COMMAND_LINE, "the installation", {"baseline": str(archive.parent)})
    today = replace(today, overrides=[baseline, *today.overrides])
    made = invocation.request(
        replace(then, python=python, inherited=inherited), results.origin.kind, tree, environ, today
    )
    _check_packages(made, results.origin.facts.get("packages") or {}, archive)
    # Before 0.3.0, an installation did not record which smoke checks it had switched off. They run only on this node.
    with_smoke_checks = "skip_smoke" in then.settings and made.early_settings.backend == "local"
    return replace(made, kept_tests=str(archive), with_smoke_checks=with_smoke_checks)


def _check_packages(request: Request, then: Mapping[str, str], archive: Path) -> None:
    """Raises if the tests import a package that the installation had, and that is gone."""
    now = readiness.ask(request.python, request.environ, []).packages
    gone = {name: version for name, version in then.items() if name not in now and not NOT_FOR_TESTS.fullmatch(name)}
    if not gone:
        return
    site = next(archive.parents[2].glob("**/*-packages/torch"), archive).parent
    tests = readiness.Tests(request.source / "test", request.configuration, request.early_facts, request.args, site)
    missing = tests.missing(request.python, request.environ, now)
    if needed := sorted(gone.keys() & {canonicalize_name(imports.package_of(name)) for name in missing}):
        folder = os.path.abspath(PACKAGES)
        pins = [f"{name}=={version}" for name, version in sorted(gone.items())]
        pip = shell.join([request.python, "-m", "pip", "install", "--no-deps", "--target", folder, *pins])
        paths = f"PYTHONPATH=$PYTHONPATH:{shell.quote(folder)} PATH=$PATH:{shell.quote(folder)}/bin"
        raise UsageError(
            f"the tests need {', '.join(needed)}, which are now missing. To install them: {pip} && export {paths}"
        )
