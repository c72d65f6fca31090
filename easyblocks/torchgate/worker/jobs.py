"""What a worker can be asked to do."""

from __future__ import annotations

import gc
import importlib
import os
import subprocess
import sys

from . import contents, facts, forking, keeper, ranks, script, tree
from .channel import Channel, Message


def main() -> None:
    if sys.argv[1] == "--rank":
        script.run(*ranks.connect(sys.argv[2]))
        return
    channel = keeper.split(int(sys.argv[1]), int(sys.argv[2]))
    job = channel.receive()
    if job["job"] == "warm":
        channel, job = _warm_up(channel)
    jobs = {"suite": script.run, "probe": _probe, "handler": tree.run_handler, "shell": _shell, "smoke": _smoke}
    jobs[job["job"]](channel, job)


def _smoke(channel: Channel, job: Message) -> None:
    from .smoke.job import run

    run(channel, job)


def _shell(_: Channel, job: Message) -> None:
    sys.exit(subprocess.call(["bash", "-c", job["command"]]))


def _warm_up(channel: Channel) -> tuple[Channel, Message]:
    """Import what nearly every suite imports. Returns in a forked worker, with its job."""
    gc.disable()
    _preload("torch", "torch._dynamo")  # these need not wait until the supervisor knows the suites' command line
    launch = channel.receive()
    os.environ.update(launch["env"])
    sys.argv[:] = ["suite.py", *launch["args"]]
    _preload("pytest", script.TEST_HELPERS)
    gc.freeze()
    gc.enable()
    channel.send("ready", can_fork=forking.can_fork())
    channel, job = forking.serve(channel)
    return channel, {**job, "warm": True}


def _preload(*modules: str) -> None:
    for name in modules:
        try:
            importlib.import_module(name)
        except ModuleNotFoundError as error:  # not every release has every one; any other trouble ends this process
            if not (name + ".").startswith(f"{error.name}."):
                raise


def _probe(channel: Channel, job: Message) -> None:
    """Answer the supervisor's questions in separate messages, so that it can tell which step hung."""
    gc.disable()
    channel.send("build", **facts.build(), digest=contents.of_torch(), contents=contents.of_the_rest())
    channel.send("devices", **facts.devices(compute=True))
    channel.send("suites", **tree.describe(channel.receive()))
    os._exit(0)
