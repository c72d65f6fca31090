import subprocess
import sys

from tests.generated import ctest_projects, python_projects
from tests.generated.projects import generate
from tests.support.harness import ROOT


def test_torchgate_agrees_with_the_plain_runners(tmp_path):
    command = [sys.executable, "-m", "tests.generated", "--seed", "0", "--count", "15", "--keep", tmp_path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "0 of 15 projects disagree" in done.stdout and " 0 interruptions" not in done.stdout


def test_seeds_give_valid_projects_with_every_trait():
    """A project that did not compile would be rejected by every runner, and so agree."""
    projects = [generate(seed) for seed in range(300)]
    assert projects[:20] == [generate(seed) for seed in range(20)]
    for name, text in (file for project in projects for file in project.files.items() if file[0].endswith(".py")):
        compile(text, name, "exec")
    for module in (python_projects, ctest_projects):
        own = [project for project in projects if (project.kind == "ctest") == (module is ctest_projects)]
        met = {trait.split()[0] for project in own for trait in project.traits}
        assert met == {trait.__name__ for trait in (*module.HARMLESS, *module.FAULTS, module.interruption)}
