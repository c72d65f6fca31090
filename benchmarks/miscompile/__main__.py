"""How many miscompiled kernels torchgate names. It needs x86-64, a C compiler, objdump, and conda-forge's PyTorch.

Each fault is one wrong instruction in libtorch_cpu.so. Up to 20 that do not affect each other share a build, which is
a copy of the release made of hard links. The faults that were drawn are kept in OUT, and used again.
Options after -- go to torchgate run with the release's tree, as in: -- --budget 5m
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.peers import Release

HERE, LIBRARY = Path(__file__).parent, "lib/libtorch_cpu.so"
SETS = {"open": (80, 1), "aside": (40, 2)}  # how many faults, and their seed


def drawn(release, out, name):
    if not (path := out / f"{name}.json").exists():
        sampler = out / f"{name}.so"
        subprocess.run(["cc", "-shared", "-fPIC", HERE / "sampler.c", "-o", sampler], check=True)
        command = [Release(release).python, HERE / "draw.py", sampler, *map(str, SETS[name])]
        threads = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")
        path.write_bytes(subprocess.check_output(command, env={**os.environ, **threads}, stderr=subprocess.DEVNULL))
    return json.loads(path.read_text())


def spoil(release, copy, faults):
    shutil.rmtree(copy, ignore_errors=True)
    shutil.copytree(release / "env", copy / "env", symlinks=True, copy_function=os.link)
    (copy / "tree").symlink_to(release / "tree")
    (library := copy / "env" / LIBRARY).unlink()
    shutil.copy(release / "env" / LIBRARY, library)
    with library.open("r+b") as file:
        for fault in faults:
            file.seek(fault["offset"])
            file.write(bytes([fault["byte"]]))


def is_named(fault, results):
    """By the report's line for a kernel that the operation calls, or by a failing test with its name."""
    for cause in results["causes"]:
        if {cause.get("operator"), *cause.get("callers", ())} & set(fault["kernels"]) and fault["dtype"] in cause[
            "dtypes"
        ]:
            return True
    tests = (test for suite in results["suites"] for test in suite["tests"])
    failed = [test["id"] for test in tests if test["outcome"] in ("failed", "error", "crashed", "timeout")]
    return any(re.search(rf"_{fault['operator']}(_|$)", test) for test in failed)


def judge(build, out, options):
    release = Release(build, options.supervisor)
    command = [release.supervisor, "-m", "torchgate", "run", "--python", release.python, "--out", out, "--overwrite"]
    command += ["--source", release.tree, *options.own] if options.own else []
    began = time.monotonic()
    env = {**release.env, "XDG_CACHE_HOME": str(build / "cache"), "CPATH": str(build / "env/include")}
    if subprocess.run(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL).returncode > 1:
        sys.exit("torchgate run gave no verdict")
    return json.loads((out / "results.json").read_text()), time.monotonic() - began


def measure(release, out, name, options):
    builds, named, rejected = drawn(release, out, name), 0, 0
    for number, faults in enumerate(builds):
        spoil(release, out / "build", faults)
        results, seconds = judge(out / "build", out / f"{name}-{number}", options)
        missed = [fault for fault in faults if not is_named(fault, results)]
        named += len(faults) - len(missed)
        rejected += results["verdict"] == "rejected"
        print(f"{name} {number}: {results['verdict']} in {seconds:.0f} s; {len(missed)} of {len(faults)} not named")
        for fault in missed if name == "open" or options.name_aside else ():
            print("   ", *(fault[key] for key in ("expression", "dtype", "backward", "instruction")), sep=" | ")
    print(f"{name}: named {named} of {sum(map(len, builds))} faults, and rejected {rejected} of {len(builds)} builds")


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.miscompile", description=__doc__)
    parser.add_argument("release", type=Path, help="a folder with env and tree")
    parser.add_argument("out", type=Path, help="a folder on the same file system")
    parser.add_argument("--set", action="append", choices=SETS, help="default: both")
    parser.add_argument("--name-aside", action="store_true", help="show the misses that were set aside too")
    parser.add_argument("--supervisor", metavar="PYTHON", help="one that has another release of torchgate")
    end = [*sys.argv, "--"].index("--")
    options = parser.parse_args(sys.argv[1:end], argparse.Namespace(own=sys.argv[end + 1 :]))
    options.out.mkdir(parents=True, exist_ok=True)
    for name in options.set or SETS:
        measure(options.release.absolute(), options.out.absolute(), name, options)


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    main()
