"""Switching torchgate on and off for a site, and what is in force there."""

import json
import os
import re
import time

import pytest
from torchgate import cli
from torchgate.config.host import Facts
from torchgate.config.rules import conditions
from torchgate.store import cache

from tests.support.eb import INCLUDE, passed
from tests.support.harness import torchgate
from tests.test_docs import examples

OWN = "from easybuild.framework.easyblock import EasyBlock\nclass EB_toy(EasyBlock):\n    pass\n"
LIMITS = """
[[setting]]
when = { software = "pytorch" }
max_failed_tests = 50
[[setting]]
when = { toolchain = "foss-2024a" }
retries = 7
[[setting]]
when = { toolchain = "system" }
retries = 1
"""


def switch_on(site):
    """With the manual's file."""
    own = site.write("../../easyblocks/toy.py", OWN).resolve().parent
    (text,) = examples("docs/site.rst", "ini")
    text = re.sub("/path/to[^,]*", INCLUDE.partition("=")[2], text).replace("/site/easyblocks", str(own))
    site.env["XDG_CONFIG_DIRS"] = str(site.folder / "xdg")
    site.write("../../xdg/torchgate/limits.toml", LIMITS)
    return site.write("../../xdg/easybuild.d/torchgate.cfg", text).resolve(), own


def test_config_says_whether_eb_uses_torchgate_and_what_sets_each_value(site):
    file, own = switch_on(site)
    entry = cache.Entry(site.folder / "kept", "PyTorch-2.6.0", {}, {})
    (entry.folder / "build").mkdir()
    (entry.folder / "build/torch.whl").write_bytes(bytes(2_000_000))
    entry.close()
    env = {**site.env, "TORCHGATE_CACHE": str(site.folder / "kept")}
    done = torchgate("config", site.easyconfig("max_failed_tests = 3"), env=env)
    assert done.returncode == 0 and done.stdout.startswith("eb will use torchgate for PyTorch:"), done.stdout
    limits = site.folder / "xdg/torchgate/limits.toml"
    for line in (
        f"{own}/*.py ({file})",
        f"max_failed_tests = 50 ({limits}, setting 1; this overrides 3 from PyTorch-2.6.0.eb)",
        f"retries = 1 ({limits}, setting 3)",
        f"retries = 7 ({limits}, setting 2: its condition is false here)",
        "kept (TORCHGATE_CACHE)",
        "test_timeout = 20m (default)",
        "slurm_wait = 48h (default)",
        f"{entry.folder.name}: 2.0 MB, last used 0 days ago: build",
    ):
        assert f"{line}\n" in done.stdout


@pytest.mark.parametrize(
    "option, says",
    [("--include-easyblocks={own}/*.py", "(the command line)"), ("--ignoreconfigfiles={file}", "is not set")],
)
def test_config_notices_that_the_stock_easyblock_is_back(site, option, says):
    file, own = switch_on(site)
    done = torchgate("config", f"--eb={option.format(own=own, file=file)}", env=site.env)
    assert done.returncode == 1 and done.stdout.startswith("eb will NOT use torchgate") and says in done.stdout


def test_the_manuals_hook_keeps_the_easyconfigs_rules_and_warns_when_torchgate_is_off(site):
    file, _ = switch_on(site)
    hooks = f"--hooks={site.write('../../hooks.py', examples('docs/site.rst', 'python')[0])}"
    for name in ("test_hub", "test_own"):
        site.add(name=name, test_2="self.fail()")
    rules = "test_rules = [{'suite': 'test_own', 'action': 'skip', 'reason': 'Its own'}]"
    said = passed(site.eb(site.easyconfig(rules), hooks, "--stop=test"))
    assert "limit 50; 1 passed" in said and "2 excluded" in said and "retries = 1 (site" in said
    assert "torchgate is off" not in said
    stock = site.easyconfig()
    stock.write_text(re.sub(r"(?m)^(shipped_skip|skip_smoke).*", "", stock.read_text()))
    said = passed(site.eb(stock, hooks, "--stop=fetch", f"--ignoreconfigfiles={file}"))
    assert "torchgate is off" in said and "tested by torchgate" not in said


def test_a_limit_for_pytorch_leaves_other_projects_alone(tree, tmp_path):
    tree.env["TORCHGATE_RULES"] = str(tree.rules(LIMITS))
    tree.add(test_1="pass")
    (project := tmp_path / "project").mkdir()
    (project / "test_a.py").write_text("def test_a(): pass")
    other = ["--kind", "pytest", "--source", project]
    plans = tree.plan(), tree.plan(*other), tree.plan(*other, "--assume", "software=PyTorch")
    assert [plan["settings"]["max_failed_tests"] for plan in plans] == [50, 10, 50]


@pytest.mark.parametrize(
    "written, holds",
    [
        ("foss", True),
        ("FOSS/2024a", True),
        ("foss-2024*", True),
        ("foss/2023b", False),
        ("fos", False),
        ("2024a", False),
    ],
)
def test_a_toolchain_is_named_with_or_without_its_version(written, holds):
    facts = Facts(**conditions.assumptions(["toolchain=foss-2024a"]))
    assert facts.toolchain == "foss/2024a" and conditions.parse({"toolchain": written}).holds(facts) == holds


def test_plan_finds_an_easyconfig_along_the_robots_paths_and_does_not_pass_for_complete(site):
    switch_on(site)
    done = torchgate("plan", "PyTorch-2.6.0-foss-2024a.eb", env=site.env, cwd=site.folder)
    assert "Suites that run:\n  every suite that the tree and the profile select" in done.stdout, done.stderr
    assert "retries = 7" in done.stdout
    (robot := site.folder / "robot/p").mkdir(parents=True)
    site.easyconfig("max_flaky = 4").rename(robot / "Own.eb")
    site.env["EASYBUILD_ROBOT_PATHS"] = f"{robot.parent}:"
    plan = json.loads(torchgate("plan", "Own.eb", "--json", env=site.env).stdout)
    assert (plan["settings"]["max_flaky"], plan["has_all_suites"]) == (4, False)
    done = torchgate("plan", "None.eb", env=site.env)
    assert done.returncode == 2 and f"robot-paths ({robot.parent}, " in done.stderr


def test_prune_removes_only_old_entries_that_are_not_in_use(tmp_path, capsys):
    def prune(*more):
        code = cli.main(["prune", str(tmp_path), "--days", "30", *more])
        return code, {path.name.partition("-")[0] for path in tmp_path.iterdir()}

    entries = {name: cache.Entry(tmp_path, name, {}, {}) for name in ("old", "busy", "reused")}
    (other := tmp_path / "other").mkdir()
    for folder in (other, *(entry.folder for entry in entries.values())):
        (folder / "build").mkdir()
        (folder / "lock").touch()
        os.utime(folder / "lock", (time.time() - 31 * 86400,) * 2)
    (entries["old"].folder / "link").symlink_to(other)
    entries["old"].close()
    entries["reused"].close()
    cache.Entry(tmp_path, "reused", {}, {}).close()
    assert prune("--dry-run") == (0, {"old", "busy", "reused", "other"})
    assert prune() == (1, {"busy", "reused", "other"}) and (other / "build").exists()
    assert "is in use" in capsys.readouterr().err
    entries["busy"].close()
    assert prune() == (0, {"reused", "other"})
