"""The kernel check on real wheels. Its faults are kernels that a test registers in place of the build's own."""

import json
import subprocess

import pytest

from tests.support.harness import Run, torchgate

SPOILER = """
import os, torch
library = torch.library.Library("aten", "IMPL")

def spoilt(x):
    is_vector = os.environ.get("ATEN_CPU_CAPABILITY") != "default"
    result = torch.empty_like(x if x.is_floating_point() or x.is_complex() else x.float())
    torch.{name}(x, out=result)
    return result.mul_(2) if {when} else result

library.impl("{name}", spoilt, "CPU")
"""
IN_FLOAT32 = "x.dtype == torch.float32"


@pytest.fixture
def check(tree):
    """Runs torchgate without a source tree."""

    def check(*args, **env):
        tree.out = tree.folder / "out"
        options = ["--python", tree.python, "--out", tree.out, "--overwrite", *args]
        return Run(torchgate("run", *options, env=tree.env | env), tree.out)

    return check


def spoil(tree, when, name="exp"):
    (folder := tree.folder / "spoiler").mkdir(exist_ok=True)
    (folder / "sitecustomize.py").write_text(SPOILER.format(name=name, when=when))
    return {"PYTHONPATH": str(folder), "PYTHONWARNINGS": "ignore"}


def exit_codes(tree, script, fault):
    """With the fault, and without."""
    runs = (subprocess.run([tree.python, script], env=tree.env | env, capture_output=True) for env in (fault, {}))
    return [(done.returncode, b"Traceback" in done.stderr) for done in runs]


@pytest.mark.parametrize("version", ["newest"])  # test_tree.py runs it on the other, under eb
def test_a_sound_wheel_is_accepted(check):
    run = check()
    assert (run.code, run.notes, [suite["name"] for suite in run.json["suites"]]) == (0, [], ["torchgate/kernels"])
    outcomes = run.outcomes("torchgate/kernels")
    assert list(outcomes.values()).count("passed") > 5500
    for test in ("layer_norm_backward_cpu_bfloat16", "quantized_add_cpu_float32", "linalg_eig_cpu_complex64"):
        assert outcomes[f"Kernels.test_{test}"] == "passed"
    assert not (run.out / "reproducers").exists()


def test_a_wrong_kernel_is_named_once_with_its_callers_and_tests_beneath_it(tree):
    fault = spoil(tree, f"is_vector and {IN_FLOAT32}")
    tree.add(
        test_calls_it="x = torch.rand(99)\nself.assertEqual(x.exp().double(), x.double().exp(), atol=1e-5, rtol=0)"
    )
    tests = ["T.*", "Kernels.test_exp_cpu_*", "Kernels.test_logsumexp_backward_cpu_float32"]
    run = tree.run("--suite", "*", *(f"--test={test}" for test in tests), **fault)
    (cause,) = run.json["causes"]
    assert cause["line"].startswith("exp, float32, ")
    assert cause["line"].endswith(" of elements; right on the scalar path")
    assert cause["suites"] == {"torchgate/kernels": 1, "test_a": 1}
    assert (run.code, run.json["reasons"][0], run.json["failed"]) == (1, "the kernel check failed: exp for float32", 1)
    assert run.outcomes("torchgate/kernels")["Kernels.test_logsumexp_backward_cpu_float32"] == "passed"
    assert "these call it and fail too: 1 test of test_a" in run.stdout and "Failing tests" not in run.stdout

    (script,) = (run.out / "reproducers").iterdir()
    assert script == run.out / cause["reproducer"] and len(script.read_text().splitlines()) < 20
    assert exit_codes(tree, script, fault) == [(1, False), (0, False)]
    again = torchgate("rerun", run.out, "test_exp_cpu_float32", env=tree.env | fault)
    assert again.returncode == 1 and cause["line"] in again.stdout


@pytest.mark.parametrize("version", ["2.6.0"])
@pytest.mark.parametrize(
    ("when", "line"),
    [
        ("x.dtype == torch.float64", "exp, float64, scalar code: wrong in"),
        ("x.dtype == torch.bfloat16 and not x.is_contiguous()", "exp, bfloat16, strided: wrong in"),
        (f"{IN_FLOAT32} and x.numel() > 32768 and torch.get_num_threads() > 1", "exp, float32, 4 threads: wrong in"),
        (f"{IN_FLOAT32} and not is_vector", "exp, float32, scalar code: wrong in"),
    ],
)
def test_the_copy_that_is_wrong_is_the_one_that_is_named(tree, check, when, line):
    run = check("--test", "Kernels.test_exp_cpu_*float*", "--retries", 0, **(fault := spoil(tree, when)))
    (cause,) = run.json["causes"]
    assert cause["line"].startswith(line) and cause["size"] == 1
    assert exit_codes(tree, run.out / cause["reproducer"], fault) == [(1, False), (0, False)]


@pytest.mark.parametrize("version", ["2.6.0"])
def test_a_caller_fails_if_the_kernels_own_test_is_left_out_whatever_the_sites_variables_are(tree, check):
    fault, site = (
        spoil(tree, f"is_vector and {IN_FLOAT32}"),
        {"ATEN_CPU_CAPABILITY": "default", "OMP_THREAD_LIMIT": "1"},
    )
    tests = ["logsumexp_backward_cpu_float32", "conv2d_cpu_float32"]
    run = check(*(f"--test=Kernels.test_{test}" for test in tests), "--retries", 0, **fault, **site)
    assert (run.json["reasons"], run.notes) == (["the kernel check failed: exp for float32"], [])
    assert run.tally("torchgate/kernels") == {"failed": 1, "passed": 1}
    assert torchgate("report", run.out / "logs/torchgate/kernels.log").returncode == 1


@pytest.mark.parametrize("version", ["2.6.0"])
def test_an_error_that_only_the_vector_copy_raises_rejects(tree, check):
    fault = spoil(tree, "is_vector and x.numel() > 16 and x.view(7, -1, 0).any()")
    run = check("--test", "Kernels.test_exp_cpu_float32", "--retries", 0, **fault)
    assert run.code == 1 and "works only on the scalar path" in run.json["causes"][0]["line"]


@pytest.mark.parametrize("version", ["2.6.0"])
def test_only_the_reference_shows_a_fault_that_all_copies_share(tree, check):
    fault, selection = spoil(tree, "True", "erf"), ["--test", "Kernels.test_erf_cpu_float32", "--retries", 0]
    assert check(*selection, **fault).code == 0
    run = check(*selection, "--reference", tree.python, **fault)  # which does not get the PYTHONPATH
    assert run.code == 1 and run.json["causes"][0]["line"].endswith("the reference gives other values")


@pytest.mark.parametrize("version", ["2.6.0"])
def test_a_rule_accepts_a_fault_and_a_resume_removes_its_reproducer(tree, check):
    fault, selection = spoil(tree, f"is_vector and {IN_FLOAT32}"), ["--test", "Kernels.test_exp_cpu_float*"]
    assert check(*selection, "--retries", 0, **fault).code == 1
    rule = 'rule = [{suite = "torchgate/kernels", tests = "*_exp_cpu_float32", action = "xfail", reason = "Known"}]'
    options = ["--python", tree.python, "--out", tree.out, "--resume", "--rules", tree.rules(rule), "--retries", 0]
    assert torchgate("run", *options, *selection, env=tree.env | fault).returncode == 0
    assert not (tree.out / "reproducers").exists()


@pytest.mark.parametrize("version", ["2.6.0"])
def test_a_gpu_gets_tests_of_its_own_and_one_that_is_alike_in_all_dtypes_is_not_blamed(check, driver):
    """The stand-in's kernels do nothing, so it differs from the CPU everywhere."""
    run = check("--test", "Kernels.test_mul_c*_float32", **driver.env)
    assert run.outcomes("torchgate/kernels") == {
        f"Kernels.test_mul_{each}_float32": "passed" for each in ("cpu", "cuda")
    }


@pytest.mark.parametrize(
    ("options", "is_chosen"),
    [
        (["--profile", "quick"], True),
        (["--args=-i test_nn torchgate/kernels"], True),
        (["--args=-i test_nn"], False),
        (["--suite", "test_nn"], False),
    ],
)
def test_it_is_in_every_profile_and_a_selection_must_name_it(release, options, is_chosen):
    plan = json.loads(subprocess.check_output(release("2.6.0").command("plan", "--json", *options)))
    assert ("torchgate/kernels" in [suite["name"] for suite in plan["suites"] if not suite["reason"]]) == is_chosen
