"""The ways to load torchgate, in installations as sites have them."""

import os
import shutil
import subprocess
from pathlib import Path

import easybuild.easyblocks
import pytest

from tests.support.eb import INCLUDE, failed, passed
from tests.support.harness import ROOT, torchgate
from tests.support.permissions import UNPRIVILEGED

EASYBUILD = Path(easybuild.easyblocks.__file__).parents[1]
OWN_PYTORCH = """
from easybuild.easyblocks.generic.pythonpackage import PythonPackage
from easybuild.framework.easyconfig import CUSTOM
class EB_PyTorch(PythonPackage):
    @staticmethod
    def extra_options():
        values = {"custom_opts": [], "excluded_tests": {}, "max_failed_tests": 0, "allow_missing_failures": 0}
        return PythonPackage.extra_options({name: [value, "", CUSTOM] for name, value in values.items()})
"""


def test_the_entry_point_works_beside_the_sites_easyblocks_and_start_hook(site):
    own = site.write("../../own/pytorch.py", OWN_PYTORCH).resolve()
    hooks = site.write("../../hooks.py", "def start_hook():\n    print('the start hook of the site')")
    options = ["--use-entrypoints", f"--include-easyblocks={own}", f"--hooks={hooks}"]
    output = passed(site.eb(site.easyconfig("testinstall = True"), *options))
    assert f"PyTorch is built by {own}" in output and "the start hook of the site" in output
    assert site.outcomes() == {"T.test_1": "passed"}
    assert torchgate("config", f"--eb={' '.join(options)}", env=site.env).returncode == 0


def test_the_entry_point_leaves_a_sites_subclass_in_place(site):
    text = "from torchgate.eb import easyblock\nprint('loaded')\nclass EB_PyTorch(easyblock.EB_PyTorch):\n"
    own = site.write("../../own/pytorch.py", text + "    def fetch_step(self): print('the subclass fetches')")
    options = ["--use-entrypoints", f"--include-easyblocks={own}", "--stop=fetch"]
    assert "the subclass fetches" in passed(site.eb(site.easyconfig(), *options))


@pytest.mark.parametrize(
    "lack, says", [("", "No module named 'torchgate'"), ("sys.version_info = (3, 8)", "3.9 or newer")]
)
def test_an_eb_that_cannot_use_torchgate_refuses_only_pytorch(site, lack, says):
    (site.folder / "only-eb").mkdir()
    (site.folder / "only-eb/easybuild").symlink_to(EASYBUILD)
    site.env["PYTHONPATH"] = str(site.folder / "only-eb")
    site.launcher = ("-S", "-c", f"import sys, easybuild.main as eb\n{lack}\neb.main_with_hooks()")
    passed(site.eb(site.other("zlib", "Bundle", ""), INCLUDE))
    assert says in " ".join(failed(site.install()).split()) and not site.built
    assert Path(INCLUDE.partition("=")[2]).resolve() == (ROOT / "easyblocks/pytorch.py").resolve()


def test_read_only_copies_of_torchgate_and_easybuild_install_with_the_group_of_the_place(site):
    for package in (ROOT / "easyblocks/torchgate", EASYBUILD):
        shutil.copytree(package, site.folder / "read-only" / package.name)
    subprocess.run(["chmod", "-R", "a-w", site.folder / "read-only"], check=True)
    group = 4242 if os.geteuid() == 0 else max(os.getgroups(), default=os.getgid())
    (software := site.folder / "prefix/software").mkdir(parents=True)
    os.chown(software, -1, group)
    software.chmod(0o2770)
    site.prefix, site.env["PYTHONPATH"] = UNPRIVILEGED, str(site.folder / "read-only")
    options = ["--use-entrypoints", "--read-only-installdir", "--set-gid-bit", "--umask=002"]
    try:
        passed(site.eb(site.easyconfig(), *options))
        kept = list(site.installed.glob("easybuild/torchgate/**/*"))
        assert kept and {(path.stat().st_gid, path.stat().st_mode & 0o777) for path in kept} == {(group, 0o444)}
        assert "torchgate" in (site.installed / "easybuild/reprod/easyblocks/pytorch.py").read_text()
        assert "smoke checks accepted" in passed(site.eb(site.easyconfig(), *options, "--sanity-check-only"))
    finally:
        subprocess.run(["chmod", "-R", "u+w", site.folder], check=True)


def test_what_lies_beside_torchgate_does_not_reach_the_tested_python(tree):
    shutil.copytree(ROOT / "easyblocks/torchgate", tree.folder / "beside/torchgate")
    (tree.folder / "beside/a_dependency.py").touch()
    tree.add(test_1="import importlib.util; assert not importlib.util.find_spec('a_dependency')")
    assert tree.run(PYTHONPATH=f"{tree.folder}/beside:{tree.env['PYTHONPATH']}").outcomes() == {"T.test_1": "passed"}


def test_a_full_quota_costs_the_kept_results_and_not_the_installation(site):
    hook = "import gzip\ndef full(*_): raise OSError(122, 'Disk quota exceeded')\n"
    hooks = site.write("../../hooks.py", hook + "def pre_postproc_hook(self): gzip.open = full")
    assert "Disk quota exceeded" in " ".join(passed(site.install("", f"--hooks={hooks}")).split())
    assert len(list(site.folder.glob("prefix/software/.torchgate/*/results-full/summary.txt"))) == 1
