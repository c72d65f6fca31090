"""Whether the kernel check notices faults in SLEEF, BLAS, LAPACK and libm, each in the tests of its operators.

It needs an x86-64 CPU with AVX2, a C compiler, and a PyTorch that links those dynamically, as conda-forge's generic
builds do.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.peers import Release

HERE = Path(__file__).parent
FAULTS = re.findall(r'^FAULT\((\w+),\s+"([^"]*)",\s+"([^"]*)"', (HERE / "seeded_faults.h").read_text(), re.MULTILINE)


def findings(release, scratch, fault, operators):
    """The library replaces SLEEF's functions for AVX2, so torch must not use wider ones."""
    env = {**release.env, "LD_PRELOAD": f"{scratch}/seeded.so", "ATEN_CPU_CAPABILITY": "avx2", "SEEDED_FAULT": fault}
    command = [sys.executable, "-m", "torchgate", "run", "--python", release.python, "--out", f"{scratch}/{fault}"]
    command += ["--jobs=1", "--retries=0", *(f"--test=Kernels.test*_{name}_*" for name in operators.split("|"))]
    subprocess.run(command, env=env, capture_output=True)
    return [cause["line"] for cause in json.loads(Path(scratch, fault, "results.json").read_text())["causes"]]


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.seeded", description=__doc__)
    parser.add_argument("release", type=Path, help="a folder with env")
    parser.add_argument("--fault", action="append", choices=[fault[0] for fault in FAULTS], help="default: all")
    options = parser.parse_args()
    release, noticed = Release(options.release.absolute()), 0
    faults = [fault for fault in FAULTS if not options.fault or fault[0] in options.fault]
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        flags = ["-shared", "-fPIC", "-O1", "-mavx2", "-fno-builtin"]
        subprocess.run(["cc", *flags, HERE / "seeded.c", "-o", f"{scratch}/seeded.so", "-ldl", "-lm"], check=True)
        for (name, _, what), lines in zip(faults, pool.map(lambda each: findings(release, scratch, *each[:2]), faults)):
            noticed += bool(lines)
            print(f"{name} ({what}): {lines[0] if lines else 'MISSED'}", flush=True)
    print(f"noticed {noticed} of {len(faults)}")


if __name__ == "__main__":
    main()
