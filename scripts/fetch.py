"""Fetches real PyTorch and its tests, through apt, pip and micromamba as they are configured.

fetch.py archive FOLDER                2.6.0's source archive, Debian's or else the official one; prints its path
fetch.py debian FOLDER                 PyTorch 2.6.0's source archive, and Debian's patches; prints the archive's name
fetch.py mirror                        prints the Debian mirror that apt uses
fetch.py releases FOLDER [VERSION...]  FOLDER/VERSION/env and FOLDER/VERSION/tree for each release, with the source
                                       archives in FOLDER/archives
fetch.py module FOLDER                 the sources of torchgate's own easyconfig
fetch.py company FOLDER                after that: JAX and other packages beside torch, and other projects' tests
"""

from __future__ import annotations

import hashlib
import json
import re
import shutil
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path

# With the newest hypothesis, the quantisation suites cannot be imported.
COMMON = "expecttest hypothesis==6.103.1 psutil pyyaml parameterized"
PYTEST = (
    "pytest==8.3.5 pytest-rerunfailures==15.0 pytest-subtests==0.13.1 pytest-flakefinder pytest-xdist "
    "unittest-xml-reporting setuptools<80"
)
PYTEST_7 = "pytest==7.4.4 pytest-rerunfailures==13.0 pytest-shard pytest-flakefinder pytest-xdist"
OLD = "numpy<1.23 scipy<1.9 setuptools<70 pytest<8 expecttest==0.1.3 six"
# Version: where the library comes from, and what else its tests and run_test.py need.
RELEASES = {
    "1.12.0": ("cpu_py310h75c9ab6_2", OLD),
    "1.12.1": ("cpu_py310h02c325b_1", OLD),
    "1.13.1": ("apt", f"numpy<1.25 scipy<1.12 unittest-xml-reporting {PYTEST_7}"),
    "2.1.2": ("cpu_mkl_py312he7b903e_104", f"numpy<2 scipy optree setuptools<80 {PYTEST_7}"),
    "2.6.0": ("pip", f"numpy scipy optree xdoctest ninja pulp urllib3 {PYTEST}"),
    "2.7.1": ("cpu_mkl_py313_h58dab0e_103", f"scipy optree {PYTEST}"),
    "2.8.0": ("cpu_generic_py311_h63106fc_0", f"scipy optree xdoctest {PYTEST}"),
    "2.9.1": ("cpu_generic_py311_hf9f9d95_5", f"scipy optree {PYTEST}"),
    "2.13.0": ("pip", f"numpy {PYTEST}"),  # no tests are to be had, but our fault suites run on it
    "newest": ("pip", "numpy pytest==8.3.5 pytest-subtests==0.13.1"),  # whichever pip takes; no tests either
    "1.13.1-wheel": ("pip", "numpy<2"),  # these two are only asked for their features, as CUDA builds
    "2.1.2-wheel": ("pip", "numpy<2"),
}
BORROWED_TREES = {"2.9.1": "2.8.0"}  # conda-forge's later packages have no tests
# Kept out of the environments, where they would switch more of PyTorch's tests on.
COMPANY = {"2.6.0": "torchvision==0.21.0 torchaudio==2.6.0", "2.13.0": "torchvision==0.28.0 torchaudio==2.11.0"}
FOR_TRANSFORMERS = "huggingface-hub<1 regex requests safetensors tokenizers<0.22 tqdm"
DEBIAN_SUITES = {"1.13.1": "bookworm", "2.6.0": "trixie"}
OFFICIAL_ARCHIVE = "https://github.com/pytorch/pytorch/releases/download/v2.6.0/pytorch-v2.6.0.tar.gz"
OFFICIAL_SHA256 = "3005690eb7b083c443a38c7657938af63902f524ad87a6c83f1aca38c77e3b57"


def run(*command: object) -> None:
    if not shutil.which(str(command[0])):
        sys.exit(f"Missing: the program {command[0]}")
    subprocess.run([str(word) for word in command], check=True, stdout=sys.stderr)


def mirror() -> str:
    if not shutil.which("apt-get"):
        sys.exit("Missing: apt-get")
    targets = subprocess.run(["apt-get", "update", "--print-uris"], capture_output=True, text=True).stdout
    found = re.search(r"^'(\S+/debian)/dists/", targets, re.MULTILINE)
    if found is None:
        sys.exit("Missing: a Debian mirror in apt's configuration")
    return found[1]


def debian_source(package: str, suite: str, archive: Path) -> Path:
    """Through a private source list, so that the machine's own lists stay as they are."""
    if archive.exists():
        return archive
    with tempfile.TemporaryDirectory() as private:
        Path(private, "lists/partial").mkdir(parents=True)
        Path(private, "sources.list").write_text(f"deb-src {mirror()} {suite} main\n")
        places = {"Etc::SourceList": "sources.list", "Etc::SourceParts": "none", "State::Lists": "lists", "Cache": "."}
        apt = ["apt-get", "-qq", *(f"-oDir::{key}={private}/{place}" for key, place in places.items())]
        # The exit code says little: Debian's own patches, which most uses do without, may be gone from the mirror.
        for step in (["update"], ["source", "--download-only", package]):
            said = subprocess.run([*apt, *step], cwd=private, capture_output=True, text=True).stderr
        if not Path(private, archive.name).exists():
            sys.exit(f"apt did not get {archive.name}: {said}")
        archive.parent.mkdir(parents=True, exist_ok=True)
        for file in Path(private).glob("*.tar.*"):
            shutil.move(file, archive.with_name(file.name))
    return archive


def debian_archive(version: str, folder: Path) -> Path:
    return debian_source("pytorch", DEBIAN_SUITES[version], folder / f"pytorch_{version}+dfsg.orig.tar.xz")


def official_archive(path: Path) -> Path:
    try:
        with urllib.request.urlopen(OFFICIAL_ARCHIVE, timeout=60) as response:
            data = response.read()
    except OSError as error:
        sys.exit(f"Missing: {OFFICIAL_ARCHIVE} ({error}). Put a copy in {path.parent}")
    if hashlib.sha256(data).hexdigest() != OFFICIAL_SHA256:
        sys.exit(f"{OFFICIAL_ARCHIVE} has the wrong checksum")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def source_archive(version: str, folder: Path) -> Path:
    """Debian's is a tenth of the size. Machines without Debian's apt need 2.6.0 too."""
    if version != "2.6.0":
        return debian_archive(version, folder)
    official = folder / Path(OFFICIAL_ARCHIVE).name
    if official.exists():
        return official
    try:
        return debian_archive(version, folder)
    except SystemExit as failure:
        print(f"{failure}. Fetching the official archive instead.", file=sys.stderr)
        return official_archive(official)


def torch_requirement(name: str) -> str:
    if name == "newest":
        return "torch"
    if name == "2.6.0" and sys.version_info >= (3, 14):
        sys.exit("Missing: a Python from 3.9 to 3.13, which PyTorch 2.6.0 has wheels for. Choose one: make PYTHON=...")
    return f"torch==={name.removesuffix('-wheel')}"  # exactly: torchvision from the index does not fit a "+cpu" build


def release(version: str, folder: Path) -> None:
    origin, packages = RELEASES[version]
    env, tree = folder / "env", folder / "tree"
    if (folder / "done").exists():
        return
    shutil.rmtree(tree, ignore_errors=True)
    if origin == "apt":
        if subprocess.run(["/usr/bin/python3", "-c", "import torch, ensurepip"], capture_output=True).returncode:
            run("apt-get", "install", "-y", "-qq", "python3-torch", "python3-venv")
        run("/usr/bin/python3", "-m", "venv", "--system-site-packages", env)
    elif origin == "pip":
        packages += f" {torch_requirement(version)}"
        run(sys.executable, "-m", "venv", env)
    else:
        run("micromamba", "create", "-q", "-y", "-p", env, "-c", "conda-forge", f"pytorch={version}={origin}", "pip")
        shutil.copytree(conda_tree(version, folder), tree)
    if version in DEBIAN_SUITES:
        tree.mkdir()
        run("tar", "xf", source_archive(version, folder.with_name("archives")), "-C", tree, "--strip-components=1")
    run(env / "bin/python", "-m", "pip", "install", "--quiet", *COMMON.split(), *packages.split())
    (folder / "done").touch()


def conda_tree(version: str, folder: Path) -> Path:
    if lender := BORROWED_TREES.get(version):
        release(lender, folder.with_name(lender))
        return folder.with_name(lender) / "tree"
    package = json.loads(next(folder.glob(f"env/conda-meta/pytorch-{version}-*.json")).read_text())
    return Path(package["extracted_package_dir"], "info/test")


def company(folder: Path) -> None:
    if (folder / "projects/done").exists():
        return
    for version, packages in COMPANY.items():
        pip = [folder / version / "env/bin/python", "-m", "pip", "install", "--quiet", "--upgrade", "--target"]
        run(*pip, folder / version / "company", "--no-deps", *packages.split())
        run(*pip, folder / version / "company", "jax", "pillow")
    pip, projects = [folder / "2.6.0/env/bin/python", "-m", "pip", "--quiet"], folder / "projects"
    run(
        *pip,
        "install",
        "--upgrade",
        "--target",
        projects / "needs",
        "pillow",
        "pytest==8.3.5",
        "pytest-mock",
        "wheel",
        *FOR_TRANSFORMERS.split(),
    )
    run(*pip, "download", "--no-deps", "--dest", projects, "torchvision==0.21.0")
    run(*pip, "download", "--no-deps", "--dest", projects, "--no-binary=transformers", "transformers==4.49.0")
    debian_source("pytorch-vision", "trixie", projects / "pytorch-vision_0.21.0.orig.tar.gz")
    debian_source("fmtlib", "trixie", projects / "fmtlib_10.1.1+ds1.orig.tar.gz")
    debian_source("googletest", "trixie", projects / "googletest_1.16.0.orig.tar.gz")
    (projects / "done").touch()


def module_sources(folder: Path) -> None:
    project = Path(__file__).parents[1]
    (easyconfig,) = project.glob("easyconfigs/torchgate-*.eb")
    wheels = re.findall(r"^ +'((\w+)-([0-9.]+)-.*\.whl)':", easyconfig.read_text(), re.MULTILINE)
    pip = [sys.executable, "-m", "pip", "--quiet"]
    if pins := [f"{name}=={version}" for file, name, version in wheels if not (folder / file).exists()]:
        fit = ["--python-version=3.9", "--platform=manylinux2014_x86_64"]
        run(*pip, "download", "--no-deps", *fit, "--dest", folder, *pins)
    with tempfile.TemporaryDirectory() as scratch:  # or the build would leave its files in the clone
        ignore = shutil.ignore_patterns("__pycache__", "*.egg-info")
        shutil.copytree(project / "easyblocks", Path(scratch, "easyblocks"), ignore=ignore)
        for name in ("LICENSE", "README.rst", "pyproject.toml", "setup.cfg"):
            shutil.copy(project / name, scratch)
        run(*pip, "wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", folder, scratch)


if __name__ == "__main__":
    if sys.argv[1] == "mirror":
        print(mirror())
    elif sys.argv[1] == "archive":
        print(source_archive("2.6.0", Path(sys.argv[2]).absolute()))
    elif sys.argv[1] == "debian":
        print(debian_archive("2.6.0", Path(sys.argv[2])).name)
    elif sys.argv[1] == "module":
        module_sources(Path(sys.argv[2]).absolute())
    elif sys.argv[1] == "company":
        company(Path(sys.argv[2]).absolute())
    else:
        for each in sys.argv[3:] or RELEASES:
            release(each, Path(sys.argv[2], each).absolute())
