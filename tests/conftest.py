import os
import signal
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support.eb import Site
from tests.support.harness import Tree
from tests.support.slurm import Slurm

collect_ignore = ["standin", "released"] + ([] if "RELEASES" in os.environ else ["real"])
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
signal.signal(signal.SIGINT, signal.default_int_handler)  # in a background job it is ignored, by our children too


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
