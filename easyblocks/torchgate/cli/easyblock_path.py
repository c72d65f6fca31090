"""Print the path of the easyblock, for eb --include-easyblocks.

Example:
  eb --include-easyblocks=$(torchgate easyblock-path) PyTorch-2.6.0-foss-2024a.eb
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path


def add_arguments(parser: ArgumentParser) -> None:
    """It takes none."""


def main(options: Namespace) -> int:
    print(Path(__file__).parents[1] / "eb" / "include" / "pytorch.py")
    return 0
