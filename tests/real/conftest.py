"""Tests with real PyTorch. RELEASES names the folder that scripts/fetch.py has filled."""

import os
from pathlib import Path

import pytest

from benchmarks.peers import Release


@pytest.fixture(scope="session")
def release():
    return lambda version: Release(Path(os.environ["RELEASES"], version).absolute())
