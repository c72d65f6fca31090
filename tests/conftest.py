import os
import signal
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support.eb import Site
from tests.support.harness import Tree
from tests.support.quick import Quick
from tests.support.slurm import Slurm

collect_ignore = ["standin", "released"] + ([] if "RELEASES" in os.environ else ["real"])
collect_ignore += [] if "TORCH_PYTHON" in os.environ else ["gpu"]
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
signal.signal(signal.SIGINT, signal.default_int_handler)  # in a background job it is ignored, by our children too
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each of a thousand processes would compile torchgate again


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="skip each test that starts a process")


def pytest_configure(config):
    if config.getoption("quick"):
        config.pluginmanager.register(Quick())


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """More than there are cores, since many tests wait for a time limit or for Slurm."""
    return min(2 * len(os.sched_getaffinity(0)), 8)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share a module's fixture go to one xdist worker, and all others to whichever is free."""
    for item in items:
        fixtures = item._fixtureinfo.name2fixturedefs.values()
        if any(each[-1].scope == "module" for each in fixtures):
            item.add_marker(pytest.mark.xdist_group(item.module.__name__))


@pytest.fixture
def tree(tmp_path):
    return Tree(tmp_path)


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


@pytest.fixture(params=["unittest", "pytest"])
def each_tree(tmp_path, request):
    return Tree(tmp_path, request.param)


@pytest.fixture(scope="module")
def slurm():
    with tempfile.TemporaryDirectory() as folder:  # short, for the sockets in it
        cluster = Slurm(Path(folder))
        yield cluster
        cluster.close()
