"""The short set of 2.6.0 on a real Slurm."""

import json
import subprocess
import zipfile

import pytest

from benchmarks.peers import SHORT
from tests.pipeline.test_slurm import nodes
from tests.support.eb import CLASS, passed
from tests.support.harness import essence, with_all_plugins


@pytest.fixture(scope="module")
def run(release, tmp_path_factory):
    def run(prefix=(), **env):
        out = tmp_path_factory.mktemp("out")
        command = release("2.6.0").command("run", "--out", out, *(f"--suite={name}" for name in SHORT))
        subprocess.run([*prefix, *command], env=release("2.6.0").env | env, check=True)
        return json.loads((out / "results.json").read_text())

    return run


@pytest.fixture(scope="module")
def local(run):
    return run()


def test_torchgate_run_gives_the_outcomes_of_a_local_run(slurm, run, local):
    spread = run(slurm.inside, TORCHGATE_BACKEND="slurm", TORCHGATE_SLURM_TASKS="2", **slurm.env)
    assert (essence(spread), nodes(spread)) == (essence(local), {"n1", "n2"})
    assert local["total"] > 3000


def test_eb_gives_them_too_from_a_build_folder_that_the_nodes_cannot_see(slurm, site, release, local):
    """The wheel that is installed is made of the release's own torch."""
    real = release("2.6.0")
    (packages,) = real.tree.parent.glob("env/lib/python*/site-packages")
    files = ["torch", "torchgen", "functorch", next(packages.glob("torch-*")).name]
    wheel = site.folder / "torch-2.6.0-py3-none-any.whl"
    subprocess.run(["tar", "cf", site.folder / "tests.tar", "-C", real.tree.parent, "tree"], check=True)
    with zipfile.ZipFile(wheel, "w") as archive:
        for path in (path for name in files for path in (packages / name).rglob("*") if path.suffix != ".pyc"):
            archive.write(path, path.relative_to(packages))
    libraries = ":".join(map(str, [*packages.glob("nvidia/*/lib"), packages / "cusparselt/lib"]))
    more = site.python_module(real.python, f'prepend_path("LD_LIBRARY_PATH", "{libraries}")')
    more += f"sources = ['{wheel.name}', 'tests.tar']\nskip_smoke_checks = ['compile']\n"
    more += f"runtest = 'cd test && %(python)s run_test.py --include {' '.join(SHORT)}'"
    slurm.attach(site).env.update(TORCHGATE_SLURM_FOLDER=str(site.folder / "shared"), TORCHGATE_SLURM_TASKS="2")
    site.env = with_all_plugins(site.env)
    hidden = [f"--buildpath={slurm.local}/build", f"--tmpdir={slurm.local}/tmp"]
    passed(site.eb(site.other("PyTorch", CLASS, more, "2.6.0"), *hidden))
    results = site.results()
    results["suites"] = [suite for suite in results["suites"] if suite["status"] != "excluded"]
    assert (essence(results), nodes(results)) == (essence(local), {"n1", "n2"})
