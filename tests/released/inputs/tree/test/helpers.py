import os
import time
import unittest
from pathlib import Path

from torch.testing._internal.common_utils import run_tests

STATE = Path(__file__).resolve().parents[2] / "state"


class Case(unittest.TestCase):
    def setUp(self):
        with open(STATE / "calls", "a") as file:
            file.write(self.suite + "\n")
