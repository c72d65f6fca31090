"""Times an even sample of each of the dearest suites of 2.6.0, and estimates the whole.

Usage: python -m benchmarks.dearest RELEASE OUT [SUITE...]
The results go to a new folder in OUT, which record.py --even takes. Nothing else may run.
"""

import functools
import json
import sys
from dataclasses import replace
from pathlib import Path
from unittest import mock

from torchgate.config.rules import slow
from torchgate.kinds.pytorch import PyTorch
from torchgate.runner.model import Choice

from benchmarks.peers import Release
from benchmarks.record import LEFT_OUT, estimates

# Every n-th test is taken. Tests are listed by operator and then by dtype, so this spreads over both.
STEPS = {
    "test_decomp": 13,
    "inductor/test_torchinductor_opinfo": 47,
    "inductor/test_cpu_select_algorithm": 37,
    "inductor/test_cpu_cpp_wrapper": 19,
    "functorch/test_ops": 23,
    "inductor/test_torchinductor": 17,
    "inductor/test_torchinductor_dynamic_shapes": 17,
    "distributed/rpc/test_tensorpipe_agent": 17,
    "test_nestedtensor": 11,
    "test_meta": 29,
}


def run(release, results, names):
    """A few tests take much of the time, and would swamp a sample. They count with their time in PyTorch's CI."""
    real_suites, in_ci, left_out = PyTorch.suites, slow.seconds(release.tree / "test"), {}

    def choose(name, candidates):
        left_out[name] = [in_ci[test] for test in candidates.tests if test in in_ci]
        tests, step = [test for test in candidates.tests if test not in in_ci], STEPS.get(name, 1)
        return Choice(tests[step // 2 :: step])

    def suites(*args):
        return [replace(each, choose=functools.partial(choose, each.name)) for each in real_suites(*args)]

    with mock.patch.object(PyTorch, "suites", suites):
        release.torchgate_here(results, "--retries=1", *(f"--suite={name}" for name in names))
    (results / LEFT_OUT).write_text(json.dumps(left_out))


def main(release, out, names):
    results = out / str(len(list(out.glob("*"))))
    run(release, results, names or STEPS)
    for name, _, whole in estimates(results):
        print(f"{name}: {whole}")


if __name__ == "__main__":
    main(Release(Path(sys.argv[1]).absolute()), Path(sys.argv[2]).absolute(), sys.argv[3:])
