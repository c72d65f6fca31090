"""What a worker can be asked to do."""

from __future__ import annotations

import gc
import importlib.util
import os
import subprocess
import sys
from typing import Any, Callable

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
    JOBS[job["job"]](channel, job)


def _later(module: str, function: str) -> Callable[..., Any]:
    """Most workers need only one of these modules, and pytest may not be installed."""
    return lambda *args: getattr(importlib.import_module(f"{__package__}.{module}"), function)(*args)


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
    kind = job["kind"]
    has_torch = kind == "pytorch" or (kind == "pytest" and importlib.util.find_spec("torch"))
    accelerator = job["accelerator"] or (_later("with_ctest", "accelerator")() if kind == "ctest" else "cpu")
    build = facts.build() if has_torch else {**facts.of_python(), "accelerator": accelerator}
    channel.send("build", **build, digest=contents.of_torch(), contents=contents.of_the_rest())
    channel.send("devices", **(facts.devices(compute=True) if has_torch else facts.devices_without_torch(accelerator)))
    describe = tree.describe if kind == "pytorch" else _later(f"with_{kind}", "describe")
    channel.send("suites", **describe(channel.receive()))
    os._exit(0)


JOBS: dict[str, Callable[[Channel, Message], None]] = {
    "probe": _probe,
    "suite": script.run,
    "handler": tree.run_handler,
    "pytest": _later("with_pytest", "run"),
    "ctest": _later("with_ctest", "run"),
    "smoke": _later("smoke.job", "run"),
    "shell": _shell,
}
