"""Print the file for eb --include-easyblocks."""

from argparse import ArgumentParser, Namespace
from pathlib import Path


def add_arguments(parser: ArgumentParser) -> None:
    """It takes none."""


def main(options: Namespace) -> int:
    print(Path(__file__).parents[1] / "eb" / "include" / "pytorch.py")
    return 0
