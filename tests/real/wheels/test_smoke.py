"""The smoke checks find what a preloaded library does to a real wheel."""

import os
import platform
import subprocess

import pytest
from torchgate.pipeline.smoke import CHECKS

from tests.support.harness import smoke

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the faults are written for its wheels")
AFTER_DGEMM = """
#define _GNU_SOURCE
#include <dlfcn.h>
void dgemm_(char *ta, char *tb, int *m, int *n, int *k, double *alpha, double *a, int *lda, double *b, int *ldb,
            double *beta, double *c, int *ldc) {
    void (*real)() = dlsym(dlopen("libtorch_cpu.so", RTLD_NOW | RTLD_NOLOAD), "dgemm_");
    int turns = %s;
    real(ta, tb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc);
    while (--turns) real(ta, tb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc);
    if (*m > 1000 && *n > 1000 && *k > 1000) %s;
}
"""
AT_START = "#include <xmmintrin.h>\n__attribute__((constructor)) static void start(void) { %s; }"
FLUSH, ROUND_UP = (AT_START % f"_mm_setcsr(_mm_getcsr() | {bits})" for bits in ("0x8040", "0x4000"))
ALONE = "int omp_get_thread_num(void) { return 0; }\nint omp_get_num_threads(void) { return 1; }"


@pytest.fixture
def check(release, tmp_path):
    wheel = release("2.6.0")

    def check(name, preloaded="", *options, **env):
        if preloaded:
            env["LD_PRELOAD"] = library(tmp_path, preloaded)
        others = ",".join(set(CHECKS) - {name.partition(":")[0]})
        code, found = smoke(wheel.python, "--skip", others, *options, env=wheel.env | env)
        assert code == (found[name][0] == "failed"), found
        return found[name]

    return check


def library(folder, code):
    path = folder / "libfault.so"
    subprocess.run(["cc", "-std=gnu11", "-shared", "-fPIC", "-xc", "-", "-o", path], input=code, text=True, check=True)
    return str(path)


def test_a_sound_wheel_passes(release, version):
    wheel, wanted = release(version), ["blas", "threads", "floats", "linalg"]
    _, found = smoke(wheel.python, "--skip", ",".join(set(CHECKS) - set(wanted)), env=wheel.env)
    assert {found[name][0] for name in ("blas", "threads", "floats", "linalg:cpu")} == {"passed"}, found
    assert found["blas"][1].startswith("MKL 20") and "libgomp" in found["threads"][1]


@pytest.mark.parametrize(
    "fault, says",
    [("c[*ldc + 7] += 0.001", "mm for float64 is wrong in"), ("__builtin_trap()", "Illegal instruction")],
)
def test_a_fault_that_only_large_products_have_fails(check, fault, says):
    state, detail = check("blas", AFTER_DGEMM % (1, fault))
    assert state == "failed" and says in detail and "mm for float64" in detail


def test_a_slow_blas_is_a_warning_that_names_it(check):
    state, detail = check("speed:cpu", AFTER_DGEMM % (30, ""), "--skip", "speed:threads")
    assert state == "warning" and "float64 product is" in detail and "times slower" in detail


def test_threads_that_all_do_the_same_work_fail(check):
    state, detail = check("threads", ALONE)
    assert state == "failed" and "libfault.so numbers them" in detail


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="it takes two cores")
def test_a_child_that_is_bound_to_one_core_is_a_warning(check):
    state, detail = check("threads", OMP_PROC_BIND="true")
    assert state == "warning" and "is left 1 of" in detail and "OMP_PROC_BIND=true" in detail


def test_a_changed_floating_point_mode_is_found_and_its_source_named(check, tmp_path):
    assert check("floats", ROUND_UP)[0] == "failed"
    state, detail = check("floats", FLUSH)
    assert state == "warning" and "what it preloads" in detail and "subnormal" in detail
    (tmp_path / "hasty.py").write_text(f"import ctypes; ctypes.CDLL({library(tmp_path, FLUSH)!r})")
    state, detail = check("hasty:after-torch", "", "--neighbour=hasty", PYTHONPATH=str(tmp_path))
    assert state == "warning" and "the import of hasty" in detail
