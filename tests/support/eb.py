"""The real eb and Lmod, on a small stand-in for PyTorch's sources."""

import functools
import gzip
import hashlib
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import textwrap
from pathlib import Path

from tests.support.harness import STANDIN, Tree, torchgate

STOCK = Path(sysconfig.get_path("data"), "easybuild/easyconfigs/p/PyTorch")
CLASS = "torchgate.eb.easyblock.EB_PyTorch"
INCLUDE = f"--include-easyblocks={torchgate('easyblock-path').stdout.strip()}"
SETUP = """
import os, setuptools
open(os.environ["STATE"] + "/built", "w").write(os.environ.get("USE_TOY", ""))
setuptools.setup(name="torch", version="2.6.0", packages=setuptools.find_packages(include=["torch*"]))
"""
EASYCONFIG = """
name = 'PyTorch'
version = '2.6.0'
homepage = 'https://example.org'
description = 'A stand-in'
toolchain = SYSTEM
sources = ['pytorch.tar.gz']
dependencies = [('blas/1', EXTERNAL_MODULE)]
runtest = 'cd test && GREETING="%(name)s says hello" %(python)s run_test.py --verbose %(excluded_tests)s'
sanity_pip_check = False
shipped_skip_patches = False
skip_smoke_checks = ['*']
moduleclass = 'ai'
"""
PATCH = """The test cannot pass here.
--- a/test/test_b.py
+++ b/test/test_b.py
@@ -1,2 +1,3 @@
 import unittest
+unittest.TestCase.fail = lambda self: self.skipTest("patched")
 class B(unittest.TestCase):
"""
PATCHED = "import unittest\nclass B(unittest.TestCase):\n    def test_b(self): self.fail()\nunittest.main()\n"


def skip_patch(site, name="skip.patch", when=None, text=PATCH):
    site.write("test_b.py", PATCHED)
    (site.folder / name).write_text(text)
    return {"name": name, "checksum": hashlib.sha256(text.encode()).hexdigest(), "when": when or {}}


def contents(path):
    return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()


def passed(done):
    assert done.returncode == 0, done.stdout
    return done.stdout


def failed(done):
    assert done.returncode != 0 and "Traceback" not in done.stdout, done.stdout
    return done.stdout


@functools.cache
def stock_values(path):
    from torchgate.eb import parameters  # here, so that not every test run pays for importing EasyBuild

    return parameters.from_file(path)[1]


def write_other_sources(values, folder, disabled_tests):
    """What a stock easyconfig takes beside PyTorch's own archive: the list of disabled tests, and other archives."""
    for source in values["sources"][1:]:
        path = folder / (source["filename"] % values)
        if path.suffix == ".json":
            path.write_text(json.dumps(disabled_tests, indent=2))
        else:
            with tarfile.open(path, "w:gz") as archive:
                archive.add(STANDIN / "tree/pytest.ini", f"{path.name.removesuffix('.tar.gz')}/README")


class Site(Tree):
    launcher = ("-m", "easybuild.main")

    def __init__(self, folder):
        super().__init__(folder)
        del self.env["PYTHONPATH"]
        self.env["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        self.env["MODULEPATH"] = str(folder / "external")
        self.env.setdefault("LMOD_CMD", "/usr/share/lmod/lmod/libexec/lmod")
        self.installed = folder / "prefix/software/PyTorch/2.6.0"
        shutil.copytree(STANDIN / "site/torch", self.root / "torch")
        self.write("../setup.py", SETUP)
        self.write("../tools/setup_helpers/cmake.py", "")
        self.write("../../external/blas/1.lua", 'setenv("EBROOTOPENBLAS", "/usr")')
        self.add(test_1="assert os.environ['GREETING'] == 'PyTorch says hello' and 'site-packages' in torch.__file__")

    def easyconfig(self, more=""):
        with tarfile.open(self.folder / "pytorch.tar.gz", "w:gz") as archive:
            archive.add(self.root, "pytorch")
        path = self.folder / "PyTorch-2.6.0.eb"
        path.write_text(EASYCONFIG + textwrap.dedent(more))
        return path

    def other(self, name, easyblock, more, version="1"):
        path = self.folder / f"{name}-{version}.eb"
        head = f"easyblock = '{easyblock}'\nname = '{name}'\nversion = '{version}'\ntoolchain = SYSTEM\n"
        path.write_text(f"{head}homepage = 'https://example.org'\ndescription = 'Another project'\n{more}")
        return path

    def python_module(self, python=sys.executable, more=""):
        """Makes a module of this Python. Returns the lines that an easyconfig needs to use it."""
        root = Path(python).parent.parent
        version = subprocess.check_output([python, "--version"], text=True).split()[1]
        variables = f'setenv("EBROOTPYTHON", "{root}")\nsetenv("EBVERSIONPYTHON", "{version}")\n'
        self.write(f"../../external/Python/{version}.lua", f'{variables}prepend_path("PATH", "{root}/bin")\n{more}')
        return f"dependencies = [('Python', '{version}')]\nsanity_pip_check = False\n"

    def command(self, *args):
        options = [
            f"--prefix={self.folder}/prefix",
            f"--tmpdir={self.folder}/tmp",
            f"--sourcepath={self.folder}",
            "--output-style=no_color",
            "--disable-trace",
        ]
        options += ["--allow-use-as-root-and-accept-consequences", "--ignoreconfigfiles=/none", "--disable-rpath"]
        return [*self.prefix, sys.executable, *self.launcher, *options, *map(str, args)]

    def eb(self, *args, **env):
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.run(self.command(*args), env=self.env | env, cwd=self.folder, timeout=900, **streams)

    def install(self, more="", *args, **env):
        return self.eb(self.easyconfig(more), INCLUDE, *args, **env)

    @property
    def built(self):
        return (self.state / "built").exists()

    def results(self):
        return json.loads((self.installed / "easybuild/torchgate/results.json").read_text())

    def outcomes(self):
        return {test["id"]: test["outcome"] for suite in self.results()["suites"] for test in suite["tests"]}
