"""What shows before the build: missing packages, and too little time or room."""

import sys
import time
from pathlib import Path

import pytest
from torchgate.config.host import Facts
from torchgate.config.rules.files import Configuration
from torchgate.tools import imports, readiness, room
from torchgate.util.errors import UsageError

from tests.support.eb import failed, passed
from tests.support.harness import torchgate


def with_missing_packages(site):
    site.write("helpers/deep.py", "import absent_b.part\nfrom . import sibling")
    site.write("helpers/sibling.py", "from yaml_absent import load")
    site.add("import absent_a", "test_b", test_2="pass")
    site.add("from helpers.deep import *", "test_c", test_3="pass")
    site.add("import absent_excluded", "test_excluded", test_4="pass")
    return "excluded_tests = {'': ['test_excluded']}\n"


def test_all_missing_packages_are_named_before_the_build(site):
    output = " ".join(failed(site.install(with_missing_packages(site))).split())
    assert "absent_a is missing (test_b); absent_b is missing (test_c); yaml_absent is missing (test_c)." in output
    assert not site.built
    done = torchgate("check", site.easyconfig(), "--source", site.root, "--python", sys.executable, env=site.env)
    assert done.returncode == 1 and "absent_excluded is missing" in done.stdout and "has no torch" in done.stderr


@pytest.mark.parametrize("more", ["allow_missing_failures = 2", "test_budget = '1m'", "pretestopts = 'sh -c : && '"])
def test_what_is_not_sure_to_fail_is_a_warning(site, more):
    output = site.install(with_missing_packages(site) + more, "--stop=test").stdout
    assert "absent_a is missing" in " ".join(output.split()) and site.built


@pytest.mark.parametrize(
    "source, found",
    [
        ("import a, b.c\nfrom d import e", {"a": True, "b": True, "d": True}),
        ("try:\n    import a\nexcept ImportError:\n    pass\nif x:\n    import b\ndef f():\n    import c", {}),
        ("import a\nif not a.works:\n    sys.exit(0)\nimport b", {"a": True, "b": False}),
        ("a = pytest.importorskip('a')\nimport b", {"b": False}),
        ("'Do not skip this.'\nimport a, torch.anything, test_a", {"a": True}),
        ("this is no Python", {}),
    ],
)
def test_only_an_import_that_is_always_reached_is_sure(tmp_path, source, found):
    (tmp_path / "test_a.py").write_text(source)
    assert imports.Imports(tmp_path).of(tmp_path / "test_a.py") == found


def test_a_job_that_is_too_short_gets_a_warning(site):
    site.add(name="test_decomp", test_2="pass")
    end = {"SLURM_JOB_END_TIME": str(int(time.time()) + 900)}
    assert "the tests alone may take" in passed(site.install("", "--stop=test", **end))
    assert "may take" not in passed(site.install("test_budget = '1m'", "--stop=test", **end))


def test_folders_on_one_disk_share_its_room(tmp_path, monkeypatch):
    monkeypatch.setattr(room.disk, "free", lambda _: 11.5e9)
    folders = tmp_path, tmp_path, tmp_path / "not/yet"
    (warning,) = room.disk_warnings(Facts(accelerator="cpu"), *folders)
    assert "keeping the build may need about 12 GB" in warning and "11.5 GB free" in warning
    assert not list(room.disk_warnings(Facts(accelerator="cpu"), tmp_path, Path("/proc"), None))


def test_a_hypothesis_that_breaks_suites_is_named_unless_the_tree_is_patched(tmp_path):
    def write(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    def check(version, helper):
        write("site/hypothesis-1.dist-info/METADATA", f"Name: hypothesis\nVersion: {version}\n")
        write("torch/testing/_internal/hypothesis_utils.py", helper)
        tests = readiness.Tests(tmp_path / "test", Configuration(), Facts(pytorch="2.6.0"), [])
        return tests.check_packages(sys.executable, {"PYTHONPATH": str(tmp_path / "site")})

    write("test/test_a.py", "import torch.testing._internal.hypothesis_utils as hu\nhu.assert_deadline_disabled()")
    assert check("6.131.3", readiness.EDITS_PROFILE) == check("6.131.4", "patched = True") == []
    with pytest.raises(UsageError, match=r"hypothesis must be older than 6.131.4 \(test_a\)"):
        check("6.131.4", readiness.EDITS_PROFILE)
