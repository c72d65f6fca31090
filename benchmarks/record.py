"""Makes durations.csv and the shipped timings from a survey's results. Usage: python -m benchmarks.record RESULTS"""

import csv
import json
import sys
from pathlib import Path

from torchgate.kinds.pytorch import PyTorch
from torchgate.store import folder, timings

HEAD = """\
# PyTorch 2.6.0, in seconds. Listings and counts of tests are measured. The tests' time is measured, or is a figure
# of PyTorch's own CI (see record.py), or is estimated from the mean test of the other two kinds in the same folder.
"""
# Long suites, from .additional_ci_files/test-times.json of pytorch/pytorch at commit 1f8eb33, job cuda12.1-sm86.
PYTORCH_CI = {
    "": "ops=2494 meta=1697 ops_gradients=1300 ops_jit=935 jit_fuser_te=890 modules=520 quantization=492 foreach=384 "
    "dataloader=273 fx=219 nn=167 cpp_extensions_jit=166 jit=98 multiprocessing=86",
    "functorch/": "ops=4096 vmap=274 control_flow=110",
    "dynamo/": "dynamic_shapes=415 misc=47 repros=43 functions=32",
    "inductor/": "torchinductor_opinfo=7789 cpu_cpp_wrapper=5247 torchinductor=3301 torchinductor_dynamic_shapes=3281 "
    "aot_inductor=2333 compiled_optimizers=2052 cpu_repro=635 mkldnn_pattern_matcher=499 compiled_autograd=358 "
    "foreach=285 fused_attention=213 efficient_conv_bn_eval=199 codecache=128 control_flow=121",
    "distributed/": "dynamo_distributed=379 c10d_functional_native=154 inductor_collectives=119",
    "distributed/_composable/fsdp/": "fully_shard_training=402 fully_shard_compile=180 fully_shard_comm=177",
}
LONGEST_UNKNOWN = 20  # times the mean test, where only a suite's sum is known


def measured(results):
    rows = {}
    for suite in results.suites.values():
        row = rows.setdefault(suite.name, dict.fromkeys(["listing", "tests", "seconds", "longest", "memory"], 0))
        times = [result.seconds for result in suite.tests.values()]
        row["listing"] += min(suite.spans).cpu if suite.spans else 0
        row["tests"] += len(times)
        row["seconds"] += sum(times)
        row["longest"] = max([row["longest"], *times])
        row["memory"] = max([row["memory"], *(span.memory for span in suite.spans)])
    return rows


def completed(rows):
    pairs = ((path, pair.split("=")) for path, text in PYTORCH_CI.items() for pair in text.split())
    public = {f"{path}test_{name}": int(seconds) for path, (name, seconds) in pairs}
    for name, row in rows.items():
        row["origin"] = "measured" if row["seconds"] or not row["tests"] else "ci" if name in public else "estimated"
        row["seconds"] = row["seconds"] or public.get(name, 0) * bool(row["tests"])
    known = {name: row for name, row in rows.items() if row["origin"] != "estimated" and row["tests"]}
    for name, row in sorted(rows.items()):
        if row["origin"] == "estimated":
            alike = [each for other, each in known.items() if top(other) == top(name)] or known.values()
            row["seconds"] = (
                row["tests"] * sum(each["seconds"] for each in alike) / sum(each["tests"] for each in alike)
            )
        if row["origin"] != "measured":
            row["longest"] = min(row["seconds"] / 2, LONGEST_UNKNOWN * row["seconds"] / row["tests"])
        yield {"suite": name, **{key: round(value, 1) if type(value) is float else value for key, value in row.items()}}


def top(suite):
    return suite.rpartition("/")[0].partition("/")[0]


if __name__ == "__main__":
    rows = list(completed(measured(folder.load(Path(sys.argv[1])))))
    with Path(__file__).with_name("durations.csv").open("w") as file:
        file.write(HEAD)
        columns = ["suite", "listing", "tests", "seconds", "longest", "origin"]
        writer = csv.DictWriter(file, columns, extrasaction="ignore", lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
    # Memory that was not measured is left out, so that the scheduler's own allowance for the kind of suite stands.
    suites = {
        row["suite"]: [round(row["listing"] + row["seconds"], 1), row["memory"] * (row["origin"] == "measured")]
        for row in rows
    }
    (shipped,) = PyTorch.shipped_timings
    shipped.write_text(json.dumps({"format": timings.FORMAT, "suites": suites}).replace("], ", "],\n") + "\n")
