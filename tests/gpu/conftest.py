import os

import pytest

from tests.support.harness import Tree


@pytest.fixture(scope="session")
def python():
    return os.path.abspath(os.environ["TORCH_PYTHON"])


@pytest.fixture(scope="session")
def facts(tmp_path_factory, python):
    found = Tree(tmp_path_factory.mktemp("facts"), python=python).plan()["facts"]
    return {key: value for key, value in found.items() if key not in ("packages", "cpu_features")}


@pytest.fixture
def needs(facts):
    def needs(count=1, accelerator=None):
        if facts["gpus"] < count or accelerator not in (None, facts["accelerator"]):
            pytest.skip(f"needs {count} {accelerator or ''} GPU(s)")

    return needs
