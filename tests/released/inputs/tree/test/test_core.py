import unittest
from pathlib import Path

from torch.testing._internal.common_utils import run_tests


class T(unittest.TestCase):
    def test_the_tool_is_there(self):
        self.assertEqual(Path("../build/bin/tool").read_text(), "made by the build\n")


if __name__ == "__main__":
    run_tests()
