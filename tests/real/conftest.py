"""Tests with real PyTorch. RELEASES names the folder that scripts/fetch.py has filled."""

import os
import shutil
from pathlib import Path

import pytest

from benchmarks.peers import Release


@pytest.fixture(scope="session")
def release():
    return lambda version: Release(Path(os.environ["RELEASES"], version).absolute())


@pytest.fixture
def copy(release, tmp_path):
    def copy(version):
        (tmp_path / "env").symlink_to(release(version).tree.with_name("env"))
        ignore = shutil.ignore_patterns("aten", "csrc", "build", "test-reports")
        shutil.copytree(release(version).tree, tmp_path / "tree", symlinks=True, ignore=ignore)
        return Release(tmp_path)

    return copy
