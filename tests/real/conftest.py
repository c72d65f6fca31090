"""Tests with real PyTorch. RELEASES names the folder that scripts/fetch.py has filled."""

import os
import platform
import shutil
import subprocess
from pathlib import Path

import pytest

from benchmarks.peers import Release
from tests.support.harness import STANDIN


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


class Driver:
    """The environment of a machine with a GPU, as tests/standin/driver.c plays it."""

    def __init__(self, folder):
        library, self._log = folder / "libcuda.so.1", folder / "log"
        subprocess.run(["cc", "-shared", "-fPIC", "-o", library, STANDIN / "driver.c"], check=True)
        (folder / "libnvidia-ml.so.1").symlink_to(library)
        self._log.touch()
        self.env = {
            "LD_PRELOAD": str(library),
            "LD_LIBRARY_PATH": os.pathsep.join([str(folder), *filter(None, [os.environ.get("LD_LIBRARY_PATH")])]),
            "CUDA_VISIBLE_DEVICES": "0",
            "DRIVER_LOG": str(self._log),
        }

    def starters(self):
        return set(map(int, self._log.read_text().split()))


@pytest.fixture
def driver(tmp_path_factory):
    if platform.machine() != "x86_64":
        pytest.skip("elsewhere, not every wheel is built for CUDA")
    return Driver(tmp_path_factory.mktemp("driver"))
