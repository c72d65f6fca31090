import re
import subprocess

from tests.support import clock
from tests.support.eb import passed
from tests.support.github import Contributor
from tests.support.harness import torchgate

GENERATED = """
class Template:
    def check(self): self.fail('a "quoted" \\\\ reason\\0 with ü')
TemplateCPU = type("TemplateCPU", (TestCase,), {"test_add_cpu": Template.check, "test_ok_cpu": lambda self: None})
globals()["Imported"] = __import__("helper").Imported
"""
HELPER = "import unittest\nclass Imported(unittest.TestCase):\n    def test_x(self): 1 / 0"


def failing_run(tree):
    tree.write("helper.py", HELPER)
    tree.write("other/namesake.py", HELPER)
    tree.add(GENERATED, test_1="self.fail()", test_2="pass")
    run = tree.run("--retries", 0)
    assert run.json["failed"] == 3
    return run


def test_suggested_rules_skip_the_failures_on_this_kind_of_machine_only(each_tree):
    each_tree.add("1 / 0", "test_broken")
    rules = each_tree.folder / "suggested.toml"
    rules.write_text(torchgate("suggest", failing_run(each_tree).out).stdout)
    run = each_tree.run("--rules", rules, "--max-failed-tests", 0)
    assert (run.code, run.tally()) == (0, {"skipped": 3, "passed": 2})
    assert "ZeroDivisionError" in run.tests()["Imported.test_x"]["message"]
    assert not each_tree.plan("--rules", rules, "--assume", "cpu_arch=riscv64")["rules"]


def test_rules_from_a_run_that_has_not_ended_say_so(tree):
    tree.add(test_1="self.fail()", test_2=clock.HANGS)
    tree.prefix = clock.MOVABLE_CLOCK
    unfinished = tree.run("--deadline", clock.LIMIT, "--jobs", 1)
    assert "did not finish" in torchgate("suggest", unfinished.out).stdout
    assert "did not finish" not in torchgate("suggest", tree.run("--test=*1").out).stdout


def test_a_suggested_patch_applies_and_makes_the_run_pass(each_tree):
    done = torchgate("suggest", failing_run(each_tree).out, "--patch", cwd=each_tree.folder)
    (patch,) = each_tree.folder.glob("PyTorch-2.6.0_skip-*.patch")
    assert (done.returncode, done.stderr) == (0, "")
    assert torchgate("check", patch, "--source", each_tree.root).returncode == 0
    subprocess.run(["patch", "-p1", "--fuzz=0", "-i", patch], cwd=each_tree.root, check=True)
    assert each_tree.run().tally() == {"skipped": 3, "passed": 2}


def test_what_a_patch_cannot_reach_is_refused_by_name(tree):
    tree.env["STANDIN_FRAMEWORK"] = "pytest"
    tree.add("import pytest\n@pytest.mark.parametrize('n', [1])\ndef test_n(n): assert not n")
    tree.add(
        "class T(TestCase):\n    setUpClass = classmethod(lambda cls: 1 / 0)\n    def test_1(self): pass", "test_b"
    )
    done = torchgate("suggest", tree.run().out, "--patch", cwd=tree.folder)
    assert done.returncode == 1 and not list(tree.folder.glob("*.patch"))
    assert sorted(re.findall(r"refused (\S+ \S+):", done.stderr)) == ["test_a test_n[1]", "test_b T.test_1"]


def test_a_suggested_patch_is_ready_for_a_pull_request(tmp_path):
    with Contributor(tmp_path) as site:
        site.add(test_1="self.fail()", test_2="pass")
        run = site.run("--retries", 0, PYTHONPATH=str(site.root))
        lines = torchgate("suggest", run.out, "--patch", cwd=site.folder).stdout.splitlines()
        entries = f"patches = [\n{lines[1]}\n]\nchecksums = [None,\n{lines[3]}\n{lines[4]}\n]\n"
        (patch,) = site.folder.glob("*.patch")
        easyconfig = site.easyconfig(entries)
        passed(site.eb(easyconfig, "--stop=patch"))
        output = passed(site.new_pull_request(easyconfig, patch))
    assert "Opening pull request [DRY RUN]" in output and "2 files changed" in output
