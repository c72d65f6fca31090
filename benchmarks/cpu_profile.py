"""Where the CPU time of the representative sample goes, by program.

Usage: python -m benchmarks.cpu_profile RELEASE
It looks at all processes ten times a second, so it misses the end of each, and those that are shorter.
"""

import contextlib
import os
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from benchmarks.representative import SAMPLE, busy, sampling

# By a word of the command line. A fork has that of its server.
PROGRAMS = {
    "--rank-server": "ranks",
    "compile_worker": "inductor's compile workers",
    "cdll.LoadLibrary": "inductor's probes",
    "multiprocessing": "spawned processes",
    "boot.py": "workers",
    "torchgate run": "the supervisor",
}


def program(process):
    line = " ".join(process.cmdline())
    return next((name for word, name in PROGRAMS.items() if word in line), process.name())


def main():
    release, seen, before = sampling(Path(sys.argv[1]).absolute()), {}, busy()
    with ThreadPoolExecutor() as pool:
        run = pool.submit(release.torchgate, list(SAMPLE))
        while not run.done():
            for process in psutil.Process().children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    if process.cmdline():  # a zombie has none
                        seen[process] = program(process), sum(process.cpu_times()[:2])
            time.sleep(0.1)
    totals, whole = Counter(), busy() - before - sum(os.times()[:2])
    for name, seconds in seen.values():
        totals[name] += seconds
    print(f"{whole:.0f} s of CPU time for {len(run.result().outcomes)} tests")
    for name, seconds in [*totals.most_common(8), ("not seen", whole - sum(totals.values()))]:
        print(f"    {name}: {seconds:.0f} s, {seconds / whole:.0%}")


if __name__ == "__main__":
    main()
