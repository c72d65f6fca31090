"""Runs Python commands in forks of a process that has done their imports, which are most of their cost."""

import contextlib
import gc
import io
import json
import os
import resource
import runpy
import signal
import subprocess
import sys
from pathlib import Path

from tests.generated.observer import Observer


class Forker:
    def __init__(self, warm_up, env):
        command, root = [sys.executable, "-m", __name__, *warm_up], Path(__file__).parents[2]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._process = subprocess.Popen(command, cwd=root, env=env, text=True, **pipes)

    def run(self, args, cwd, env, stdout, stderr=None, seconds=120):
        """The exit code of `python ARGS`. Its process id is in $STATE/pid, and SIGALRM ends it if it stalls."""
        job = {"args": args, "cwd": cwd, "env": env, "output": [stdout, stderr or stdout], "seconds": seconds}
        print(json.dumps(job, default=str), file=self._process.stdin, flush=True)
        return int(self._process.stdout.readline())

    def close(self):
        self._process.communicate()


def _python(args):
    if args[0] == "-m":
        sys.argv[:] = args[1:]
        runpy.run_module(args[1], run_name="__main__", alter_sys=True)
    else:
        sys.argv[:] = args
        runpy.run_path(args[0], run_name="__main__")


def _serve():
    """Returns a job in each child, which then ends as any interpreter does."""
    for line in sys.stdin:
        if not (pid := os.fork()):
            return json.loads(line)
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
    sys.exit()


def _enter(job):
    for number, path in enumerate([os.devnull, *job["output"]]):
        opened = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o644)
        os.dup2(opened, number)
        os.close(opened)
    os.chdir(job["cwd"])
    os.environ.clear()
    os.environ.update(job["env"])
    sys.path[:1] = [job["cwd"], *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))]
    Path(os.environ["STATE"], "pid").write_text(str(os.getpid()))
    if "OBSERVED" in os.environ:
        Observer(os.environ["OBSERVED"]).watch_unittest()
    signal.alarm(job["seconds"])


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    with contextlib.suppress(SystemExit), contextlib.redirect_stdout(io.StringIO()):
        _python(sys.argv[1:])
    gc.freeze()
    _enter(job := _serve())
    _python(job["args"])
