"""A file that does what ``python -m unittest`` does, so that such a command can be started like any other suite."""

import os
import sys
import unittest

if __name__ == "__main__":
    sys.path[0] = os.getcwd()
    unittest.main(module=None)
