"""Holds the libraries that torch computes with against NumPy's own loops, with the kernel check's recipes."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator

import numpy as np
import torch

from .. import configuration
from ..kernels import arrays, differences, formulas, recipes, wording
from ..kernels.arrays import COMPLEX, FLOATS, HALVES
from ..kernels.blame import Finding
from ..kernels.calls import Call
from ..kernels.models import LAPACK, between, definite, regular
from ..kernels.recipes import Recipe
from ..kernels.samples import FOR_THREADS
from ..kernels.ways import PLAIN, Way, run
from . import Doubt, expect

ROWS = 31  # that differ in a large matrix. The others repeat them, so that the formula has little to do.
# Rows, inner size and columns. A BLAS has other code for small, thin and large matrices, in blocks of some hundreds.
SHAPES = ((ROWS, 35, 19), (3 * ROWS, 131, 67), (10 * ROWS, 301, 271), (34 * ROWS, 1031, 1031), (4 * ROWS, 4111, 7))
SIDES = (35, 271)  # for LAPACK, whose blocks start at 128
MIDDLE = 131
SLACK = 10  # times the tolerance, for an error that grows with the size
MOST_SHOWN = 3
WIDE = ("float64", "float32")
SAME = "in_numpy(lambda a: a)"
_IS_MISSING = re.compile("not compiled with|not implemented for")


def check() -> str:
    factorisations = (each for each in recipes.factorisations(SIDES) if each.name != "linalg_pinv")
    _compare([*_products(SHAPES), *_vectors()], [Way(), Way(threads=1)])
    lapack = [*factorisations, *_solvers(SIDES), *_other_drivers()]
    lacking = _compare([*lapack, *_vector_maths(), *_transforms()], [Way()])
    if lacking:
        raise Doubt(f"the build lacks {', '.join(lacking)}")
    return f"{configuration.blas()}; LAPACK, vector maths and FFT"


def on_device(device: str) -> str:
    """What every release has on every sort of GPU."""
    torch._C._set_cublas_allow_tf32(False)
    is_old = device != "cpu" and not torch.version.hip and torch.cuda.get_device_capability(device)[0] < 8
    dtypes = [dtype for dtype in FLOATS if not (is_old and dtype == "bfloat16")]
    products = [each._replace(dtypes=dtypes) for each in _products(SHAPES[: 1 if device == "cpu" else 3])]
    solve = Recipe("linalg_solve", "lambda a: a.mT @ torch.linalg.solve(a.mT, a)", SAME, [regular(35)], WIDE)
    eigenvalues = "lambda a: torch.linalg.eigvalsh(a).sum()"
    trace = Recipe("linalg_eigvalsh", eigenvalues, "in_numpy(np.trace)", [definite(35)], WIDE)
    lacking = _compare([*products, solve, trace], [Way(device=device)])
    return ", ".join(dtype for dtype in dtypes if f"mm for {dtype}" not in lacking)


def _compare(wanted: Iterable[Recipe], ways: list[Way]) -> list[str]:
    """Fails if a result is wrong. Returns what the build lacks."""
    random = np.random.default_rng(0)
    wrong: dict[str, str] = {}
    lacking = {}
    for recipe in wanted:
        for dtype in recipe.dtypes:
            name = f"{recipe.name} for {dtype}"
            print(f"in {name}", flush=True)  # the last words of a crash
            try:
                if name not in wrong and (finding := _finding(recipe.call(random, dtype), ways)):
                    wrong[name] = f"{name} is {wording.size(finding)} of {finding.call.args[-1]!r}"
            except RuntimeError as error:
                if not _IS_MISSING.search(str(error)):
                    wrong[name] = f"{name} raises {str(error)[:200]}"
                lacking[name] = error
    more = [f"and {len(wrong) - MOST_SHOWN} more"] if len(wrong) > MOST_SHOWN else []
    library = [f"the BLAS is {configuration.blas()}"] if ways[0].device == "cpu" else []
    expect(not wrong, "; ".join([*list(wrong.values())[:MOST_SHOWN], *more, *library]))
    return list(lacking)


def _finding(call: Call, ways: list[Way]) -> Finding | None:
    is_half = call.dtype in HALVES
    formula = PLAIN._replace(formula=True, dtype="float64" if is_half else "")
    expected = arrays.results(run(call, formula))
    slack = SLACK * differences.TOLERANCE[call.dtype] if call.formula == SAME else 0
    for way in ways:
        torch.set_num_threads(way.threads)
        actual = arrays.results(run(call, way))
        rules = differences.Rules(call.dtype, slack, is_rough=is_half, on_gpu=way.device != "cpu")
        if difference := differences.find(actual, expected, rules):
            return Finding(call, way, formula, actual, expected, difference)
    return None


def _products(shapes: Iterable[tuple[int, int, int]]) -> Iterator[Recipe]:
    """Each matrix is also given by columns, for which the BLAS packs it with other code."""
    product = formulas.IN_NUMPY["mm"]
    for rows, inner, columns in shapes:
        a, inputs = f"a.repeat({rows // ROWS}, 1)", [(ROWS, inner), (inner, columns)]
        formula = f"in_numpy(lambda a, b: np.tile(({product})(a, b), ({rows // ROWS}, 1)))"
        yield Recipe("mm", f"lambda a, b: {a} @ b", formula, inputs, LAPACK)
        yield Recipe("mm", f"lambda a, b: {a}.T.contiguous().T @ b.T.contiguous().T", formula, inputs, LAPACK)
        if inner < 1000:
            yield Recipe("mm", f"lambda a, b: {a} @ b.H.contiguous().H", formula, inputs, LAPACK)
            yield Recipe("mm", f"lambda a, b: {a}.H.contiguous().H @ b", formula, inputs, LAPACK)


def _vectors() -> Iterator[Recipe]:
    def recipe(name: str, *shapes: tuple[int, ...], options: str = "") -> Recipe:
        formula = f"in_numpy(lambda *args: ({formulas.IN_NUMPY[name]})(*args{options}))"
        return Recipe(name, f"lambda *args: torch.{name}(*args{options})", formula, shapes, LAPACK)

    yield recipe("addmm", (131, 271), (131, 301), (301, 271), options=", beta=0.5, alpha=3")
    yield recipe("bmm", (5, 67, 131), (5, 131, 35))
    yield recipe("mv", (531, 1031), (1031,))
    yield recipe("mv", (531, 1031), (1031,))._replace(function="lambda a, b: a.T.contiguous().T @ b")
    strided = "lambda a, b: a @ torch.stack([b, -b], 1)[:, 0]"
    yield recipe("mv", (531, 1031), (1031,))._replace(function=strided)
    for name in ("dot", "vdot"):  # without the cancellation that random signs would bring
        yield recipe(name)._replace(inputs=[between(0.5, 2, FOR_THREADS)] * 2)


def _solvers(sides: Iterable[int]) -> Iterator[Recipe]:
    for side in sides:
        for name, matrix, expression in (
            ("cholesky", definite(side), "(lambda low: low @ low.mH)(torch.linalg.cholesky(a))"),
            ("cholesky_solve", definite(side), "a @ torch.cholesky_solve(a, torch.linalg.cholesky(a))"),
            ("solve_triangular", definite(side), "a.triu() @ torch.linalg.solve_triangular(a.triu(), a, upper=True)"),
            ("cholesky_inverse", definite(side), "a @ torch.cholesky_inverse(torch.linalg.cholesky(a)) @ a"),
            ("inv", regular(side), "a @ torch.linalg.inv(a) @ a"),
        ):
            yield Recipe(f"linalg_{name}", f"lambda a: {expression}", SAME, [matrix], LAPACK)


def _other_drivers() -> Iterator[Recipe]:
    """LAPACK has other routines for values without vectors, and several for least squares."""
    for name, matrix, function, formula in (
        ("eigvalsh", definite(MIDDLE), "torch.linalg.eigvalsh(a)", "torch.linalg.eigh(a).eigenvalues"),
        ("svdvals", regular(MIDDLE), "torch.linalg.svdvals(a)", "torch.linalg.svd(a).S"),
        ("eigvals", definite(MIDDLE), "torch.linalg.eigvals(a).real.sort().values", "torch.linalg.eigh(a).eigenvalues"),
    ):
        yield Recipe(f"linalg_{name}", f"lambda a: {function}", f"lambda a: {formula}", [matrix], LAPACK)
    for driver in ("gelsy", "gelsd", "gelss"):
        function = f"lambda a: a.mT @ torch.linalg.lstsq(a.mT, a, driver={driver!r}).solution"
        yield Recipe("linalg_lstsq", function, SAME, [regular(MIDDLE)], LAPACK)
    yield Recipe(
        "ormqr", "lambda a: (lambda r, tau: torch.ormqr(r, tau, r.triu()))(*a.geqrf())", SAME, [regular(MIDDLE)], LAPACK
    )


def _vector_maths() -> Iterator[Recipe]:
    for names, low, high in (
        ("exp expm1 sin cos tanh atan", -9, 9),
        ("log log2 log10 log1p sqrt", 0.01, 90),
        ("asin acos tan", -0.99, 0.99),
    ):
        for name in names.split():
            formula = formulas.source_for(name, "")
            yield Recipe(name, f"lambda x: x.{name}()", formula, [between(low, high, FOR_THREADS)], WIDE)


def _transforms() -> Iterator[Recipe]:
    """Powers of two, primes and other lengths each have their own algorithm."""
    kinds = (("fft", COMPLEX), ("ifft2", COMPLEX), ("rfft", WIDE), ("irfft", WIDE))
    for (name, dtypes), shape in itertools.product(kinds, [(16, 4096), (7, 1031), (90, 360)]):
        yield Recipe(name, f"lambda x: torch.fft.{name}(x)", f"in_numpy(np.fft.{name})", [shape], dtypes)
