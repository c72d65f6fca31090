"""torchgate as a module, for an eb whose Python has nothing but EasyBuild."""

import os
import shlex
import subprocess
import sys
import tarfile
from pathlib import Path

import easybuild.easyblocks
from torchgate import __version__

from tests.support.eb import passed
from tests.support.harness import ROOT
from tests.support.permissions import UNPRIVILEGED


def test_a_read_only_module_installs_a_wheel_from_local_packages(site):
    bare = site.folder / "bare"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", bare], check=True)
    next(bare.glob("lib/*/site-packages")).joinpath("easybuild").symlink_to(
        Path(easybuild.easyblocks.__file__).parents[1]
    )
    site.env["EB_PYTHON"] = python = str(bare / "bin/python")

    def shell(before, *args):
        command = [python if word == sys.executable else word for word in site.command(*args)]
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        script = before + shlex.join(command)
        return passed(subprocess.run([*UNPRIVILEGED, "bash", "-ec", script], env=site.env, cwd=site.folder, **streams))

    (wheels := site.folder / "p/PyTorch").mkdir(parents=True)
    subprocess.run(
        [sys.executable, "-m", "pip", "wheel", "-q", "--no-build-isolation", "-w", wheels, site.root],
        env=site.env,
        check=True,
    )
    with tarfile.open(site.folder / "tests.tar", "w") as archive:
        for name in ("test", "version.txt"):
            archive.add(site.root / name, f"pytorch/{name}")
    more = "sources = ['tests.tar']\ninstall_src = 'torch==2.6.0'\nuse_pip_for_deps = True\n"
    sources = f"--sourcepath={Path(os.environ['RELEASES'], 'module').absolute()}"
    try:
        shell("", ROOT / f"easyconfigs/torchgate-{__version__}.eb", sources, "--read-only-installdir")
        verbs = [f"use {site.folder}/prefix/modules/all", "load torchgate"]
        load = "".join(f'eval "$("$LMOD_CMD" bash {verb})"; ' for verb in verbs)
        site.add(test_1="import importlib.util as u; assert '/software/torchgate/' not in u.find_spec('cattrs').origin")
        assert "torchgate: accepted" in shell(load, site.easyconfig(more), "--use-entrypoints")
        page = f"torchgate report {site.installed} --format html; {shlex.quote(sys.executable)} -m pip check; "
        assert "tests: accepted" in shell(load + page, "--version")
    finally:
        subprocess.run(["chmod", "-R", "u+w", site.folder], check=True)
