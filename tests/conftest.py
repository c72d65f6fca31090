import os

import pytest
from hypothesis import settings

from tests.eb import Site
from tests.harness import Tree

collect_ignore = ["standin"] + ([] if "RELEASES" in os.environ else ["real"])
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def tree(tmp_path):
    return Tree(tmp_path)


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


@pytest.fixture(params=["unittest", "pytest"])
def each_tree(tmp_path, request):
    return Tree(tmp_path, request.param)
