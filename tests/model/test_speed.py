"""How speeds are judged. The figures were measured on one core with AVX-512."""

import pytest
from torchgate.formats.reports import compare
from torchgate.model.results import Origin, Results
from torchgate.model.speed import Judge, Peer
from torchgate.worker import speeds

MACHINE = {speeds.PEAK: 205, speeds.ONEDNN: 171, speeds.NUMPY_EXP: 2.0}
FACTS = {"cpu_features": ["avx2", "avx512f"], "features": ["mkldnn"], "vector_level": "AVX512", "blas": "MKL 2024.2"}


def one_thread(product=78, double=43, convolution=124, attention=65, hardswish=2.6, training=63, machine=MACHINE):
    names = [each for each in speeds.OPERATIONS if each != speeds.HALF_PRODUCT]
    return {**dict(zip(names, (product, double, convolution, attention, hardswish, training))), **machine}


def judged(rates, peers=(), environ=None, threads=None, **facts):
    own = Peer("this build", {"speed:cpu": rates, "speed:threads": threads}, FACTS | facts)
    check = Judge(own, peers, environ or {}).check("speed:threads" if threads else "speed:cpu")
    return check["state"], check["detail"]


def test_mkl_on_an_amd_cpu_and_a_kernel_for_avx2_get_no_warning():
    assert judged(one_thread())[0] == "passed"
    assert judged(one_thread(94, 47), blas="OpenBLAS 0.3.34 with the kernel for Haswell")[0] == "passed"


@pytest.mark.parametrize(
    "rates, facts, says",
    [
        (one_thread(34, 17), {"blas": "OpenBLAS 0.3.34 with the kernel for Prescott"}, "kernel for an older CPU"),
        (one_thread(85, 37), {"blas": "OpenBLAS 0.3.34 with the kernel for Sandybridge"}, "CORETYPE=Old is set"),
        (
            one_thread(5, 5),
            {"blas": "the reference BLAS behind FlexiBLAS"},
            "calls the reference BLAS behind FlexiBLAS",
        ),
        (one_thread(2, 2), {"blas": "libslow.so"}, "float32 product is 87.1 times slower"),
        (
            one_thread(double=5),
            {},
            "float64 product is 17.4 times slower than this core allows; likely cause: its BLAS",
        ),
        (one_thread(convolution=60), {"features": []}, "the build has no oneDNN"),
        (one_thread(hardswish=0.28), {"vector_level": "DEFAULT"}, "torch uses no vector kernels"),
        (
            one_thread(attention=10),
            {},
            "7.8 times slower than a product with as much arithmetic; likely cause: torch's",
        ),
    ],
)
def test_slowness_is_a_warning_with_its_ratio_and_cause(rates, facts, says):
    state, detail = judged(rates, environ={"OPENBLAS_CORETYPE": "Old"}, **facts)
    assert state == "warning" and says in detail
    assert ("CORETYPE" in detail) == ("OpenBLAS" in facts.get("blas", ""))


def test_a_peer_sets_a_higher_bar_unless_the_core_itself_is_slower_now():
    then = Peer("the baseline", {"speed:cpu": one_thread(174, 73)}, FACTS | {"blas": "OpenBLAS"})
    state, detail = judged(one_thread(), [then])
    assert state == "warning" and "float32 product is 2.2 times slower than in the baseline" in detail
    assert "blas is MKL 2024.2 in place of OpenBLAS" in detail and "convolution is" not in detail
    halved = {name: rate / 2 for name, rate in then.speeds["speed:cpu"].items()}
    assert judged(halved, [then])[0] == "passed"
    assert judged(one_thread(), [Peer("an old baseline", {}, {})])[0] == "passed"


def test_one_working_thread_shows_even_on_a_busy_node():
    busy = {speeds.THREADS: 8, **{speeds.working(each): 7.5 for each in speeds.THREADED}}
    assert judged(one_thread(), threads=busy) == ("passed", "threads: 8; not timed on a busy node")
    state, detail = judged(one_thread(), threads=busy | {speeds.working(speeds.PRODUCT): 1.0})
    assert state == "warning" and "only one thread works in: float32 product; likely cause: a build or a BLAS" in detail
    assert "3.1 times slower than with one thread" in judged(one_thread(), threads=busy | {speeds.TRAINING: 20.3})[1]


def test_compare_gives_the_values_of_what_decides_speed():
    def run(rates, **facts):
        check = {"name": "speed:cpu", "state": "passed", "detail": "", "speeds": rates}
        return Results(origin=Origin(facts=FACTS | facts), smoke=[check])

    old = run(one_thread(), compiler_flags=["-O2", "-fPIC"])
    new = run(one_thread(34, 40), blas="BLIS", compiler_flags=["-O0", "-fPIC"])
    said = "".join(compare.render(old, new, {}))
    assert "blas: MKL 2024.2 -> BLIS" in said and "compiler_flags: with -O2 -> with -O0" in said
    assert "float32 product in speed:cpu: 78 -> 34" in said and "float64" not in said
