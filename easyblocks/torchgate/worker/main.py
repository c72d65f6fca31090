"""Where a new worker starts."""

from __future__ import annotations

import subprocess
import sys

from . import keeper
from .channel import Channel, load
from .protocol import Call, Command


def main() -> None:
    if sys.argv[1] == "--rank-server":
        sys.exit(load("pytorch.shortcuts.rank_server").main())
    if sys.argv[1] == "--kernel-helper":
        sys.exit(load("pytorch.kernels.ways").serve(int(sys.argv[2])))
    if sys.argv[1] == "--kernels":
        sys.exit(load("pytorch.kernels.suite").main(sys.argv[2:]))
    if sys.argv[1] == "--rank":
        channel = load("pytorch.ranks").FileChannel(sys.argv[2])
    else:
        channel = keeper.split(int(sys.argv[1]), int(sys.argv[2]))
    channel.dispatch(channel.receive(Call))


def shell(channel: Channel) -> None:
    sys.exit(subprocess.call(["bash", "-c", channel.receive(Command).script]))
