"""Lists every suite of 2.6.0, runs a broad set, and compares some of those with run_test.py.

Usage: python -m benchmarks.survey RELEASE OUT [run] [compare]
"""

import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

from benchmarks.peers import MIXED, Ran, Release, differences, outcomes_in


def under(folder, names):
    return [f"{folder}test_{name}" for name in names.split()]


COMPARED = [
    *MIXED,
    *under("", "indexing sort_and_select namedtensor fx_passes stateless subclass prims custom_ops dynamic_shapes"),
    *under("", "segment_reductions module_tracker native_functions"),
    *under("dynamo/", "decorators exceptions global recompiles comptime"),
    *under("distributed/", "fake_pg c10d_pypg control_collectives"),
    *under("nn/", "pruning lazy_modules load_state_dict module_hooks"),
    *under("torch_np/", "basic ufuncs_basic"),
    *["export/test_schema", "functorch/test_rearrange", "test_out_dtype_op", "lazy/test_generator"],
]
BROAD = [
    *COMPARED,
    *under("", "binary_ufuncs tensor_creation_ops maskedtensor masked spectral_ops legacy_vmap python_dispatch"),
    *under("", "autograd autograd_fallback package weak datapipe functional_optim flop_counter function_schema"),
    *under("", "reductions per_overload_api bundled_inputs monitor jit_disabled mkldnn_verbose"),
    *under("dynamo/", "bytecode_utils config ctx_manager exc frame_init guard_manager interop modes nops sources"),
    *under("dynamo/", "optimizers pre_dispatch python_autograd resume skip_non_tensor view export_mutations"),
    *under("export/", "db lift_unlift pass_infra tools tree_utils verifier unflatten"),
    *under("functorch/", "parsing logging minifier vmap_registrations"),
    *under("inductor/", "smoke indexing ordered_set utils fx_fusion"),
    *under("distributed/", "c10d_spawn_gloo store"),
    *under("nn/", "embedding packed_sequence multihead_attention"),
    *under("profiler/", "record_function profiler_tree"),
    *["distributed/algorithms/quantization/test_quantization", "test_fx_reinplace_pass"],
    *["test_cpp_extensions_aot_ninja", "torch_np/numpy_tests/lib/*", "torch_np/numpy_tests/fft/*"],
]
RULES = """
rule = [
    {{ suite = "*", action = "run", reason = "Every suite is listed" }},
    {{ suite = "*", tests = "*", action = "skip", reason = "Only listed" }},
    {{ suite = {}, action = "run", reason = "The broad set" }},
]
"""


def run(release, out):
    rules = out.with_suffix(".toml")
    rules.write_text(RULES.format(json.dumps(BROAD)))
    subprocess.run(release.command("run", "--out", out, "--rules", rules, "--overwrite"), env=release.env)
    suites = json.loads((out / "results.json").read_text())["suites"]
    tests = [(suite["name"], test) for suite in suites for test in suite["tests"]]
    ran = [(name, test["outcome"]) for name, test in tests if "Only listed" not in test.get("message", "")]
    print(f"listed: {len({suite['name'] for suite in suites})} suites, {len(tests)} tests")
    print(f"ran: {len({name for name, _ in ran})} suites, {len(ran)} tests, {Counter(outcome for _, outcome in ran)}")


def compare(release, out):
    outcomes = outcomes_in(json.loads((out / "results.json").read_text()))
    ours = Ran({key: outcome for key, outcome in outcomes.items() if key[0] in COMPARED}, 0, 0)
    odd = differences(ours, release.run_test(COMPARED))
    print(f"compared: {len(COMPARED)} suites, {len(ours.outcomes)} tests, {len(odd)} differences")
    for test, (mine, theirs) in odd.items():
        print(f"  {' '.join(test)}: {mine} here, {theirs} under run_test.py")


if __name__ == "__main__":
    for step in sys.argv[3:] or ["run", "compare"]:
        {"run": run, "compare": compare}[step](Release(Path(sys.argv[1]).absolute()), Path(sys.argv[2]).absolute())
