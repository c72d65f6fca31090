"""Calls as models make them. Their sizes reach the blocked loops and the threads, which op_db's samples do not."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, Callable, NamedTuple

import numpy as np
import torch

from . import samples
from .arrays import COMPLEX, DTYPES, FLOATS, INEXACT, Array
from .samples import FOR_THREADS, Random, Sample

F = torch.nn.functional
LAPACK = ("float64", "float32", *COMPLEX)
Input = Any  # a shape, or a function that takes a generator and a dtype


class Model(NamedTuple):
    name: str
    function: Callable[..., Any]
    inputs: Sequence[Input]
    dtypes: Sequence[str] = FLOATS

    def samples(self, random: Random, dtype: str) -> Iterator[Sample]:
        sample = Sample(self.function, [made(each, random, dtype) for each in self.inputs], {})
        yield sample
        if sample.args[0].values.ndim >= 4:
            yield sample.with_arrays(lambda array: samples.permuted(array) if array.values.ndim >= 4 else array)


def made(what: Input, random: Random, dtype: str) -> Array:
    if callable(what):
        array: Array = what(random, dtype)
        return array
    size = 2 if dtype in INEXACT else 9
    return samples.uniform(random, what, dtype, -size, size)


def between(low: float, high: float, *shape: int) -> Input:
    return lambda random, dtype: samples.uniform(random, shape, dtype, low, high)


def indices(below: int, *shape: int) -> Input:
    return lambda random, _: Array("int64", random.integers(0, below, shape), is_index=True)


def mask(*shape: int) -> Input:
    return lambda random, _: Array("bool", random.random(shape) < 0.5, is_index=True)


def definite(size: int) -> Input:
    """Hermitian, positive definite and well-conditioned."""

    def make(random: Random, dtype: str) -> Array:
        array = samples.uniform(random, [size, size], dtype, -1, 1)
        return array.with_values(array.values + array.values.conj().T + 3 * size**0.5 * np.eye(size))

    return make


def regular(size: int) -> Input:
    """Well-conditioned, with rows that a factorisation has to swap."""

    def make(random: Random, dtype: str) -> Array:
        array = samples.uniform(random, [size, size], dtype, -1, 1)
        return array.with_values(random.permutation(array.values + 3 * size**0.5 * np.eye(size)))

    return make


Shape = tuple[int, ...]
WIDTH: Shape = (531,)
CHANNELS: Shape = (19,)
ROWS: Shape = (67, 531)
SIGNALS: Shape = (3, 19, 271)
IMAGES: Shape = (2, 19, 23, 41)
SMALL_IMAGES: Shape = (2, 35, 9, 10)
VOLUMES: Shape = (2, 19, 5, 6, 19)


def _reductions() -> Iterator[Model]:
    """Over everything, over the inner dimension and over an outer one, each of which has its own loop."""
    shape: Shape
    exact = ("sum", "amax", "amin", "argmax", "argmin", "any", "all", "count_nonzero", "max", "min")
    inexact = ("mean", "var", "std", "nansum", "logsumexp", "norm")
    for name in (*exact, *inexact):
        function, dtypes = getattr(torch, name), DTYPES if name in exact else INEXACT
        yield Model(name, function, [(FOR_THREADS,)], dtypes)
        for dim, shape in ((1, (9, 4111)), (0, (131, 271))):
            yield Model(name, functools.partial(function, dim=dim), [shape], dtypes)
    for name in ("softmax", "log_softmax", "cumsum", "logcumsumexp"):
        for dim, shape in ((1, ROWS), (1, SMALL_IMAGES), (0, (67, 131))):
            yield Model(name, functools.partial(getattr(torch, name), dim=dim), [shape])
    for order in (1, 3, float("inf")):
        yield Model("linalg_vector_norm", functools.partial(torch.linalg.vector_norm, ord=order, dim=1), [(9, 531)])
    yield Model("prod", lambda x: x.prod(1), [between(0.9, 1.1, 9, 531)], INEXACT)
    yield Model("prod", lambda x: x.prod(0), [between(0.9, 1.1, 9, 531)], INEXACT)


def _elementwise() -> Iterator[Model]:
    for exponent in (2, 3, 0.5, -0.5, -1, -2, 1.7):
        yield Model("pow", functools.partial(torch.pow, exponent=exponent), [between(0.2, 3, 541)], INEXACT)
    for name in ("add", "sub", "mul", "div"):
        yield Model(name, functools.partial(getattr(torch, name), other=3), [WIDTH], DTYPES)
        yield Model(name, getattr(torch, name), [ROWS, between(1, 3, 531)], ["float32"])
    for name in ("exp", "tanh", "sigmoid", "relu", "gelu", "silu"):
        yield Model(name, getattr(torch, name, None) or getattr(F, name), [ROWS], ["float32"])
    yield Model("gelu", functools.partial(F.gelu, approximate="tanh"), [WIDTH])
    yield Model("clamp", lambda x: (x.clamp(0, 1), x.clamp(min=1), x.clamp(max=1)), [WIDTH], DTYPES)
    yield Model("lerp", lambda x, y: (x.lerp(y, 0.3), x.lerp(y, 0.8)), [WIDTH, WIDTH], INEXACT)
    yield Model("clone", lambda x: (x.t().contiguous(), x.clone()), [(67, 131)], DTYPES)
    yield Model("to_copy", lambda x: [x.to(getattr(torch, each)) for each in DTYPES], [between(0, 99, 541)], DTYPES)


def _losses() -> Iterator[Model]:
    for name in ("mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss"):
        yield Model(name, functools.partial(getattr(F, name), reduction="none"), [WIDTH, WIDTH])
    yield Model("cross_entropy", F.cross_entropy, [ROWS, indices(531, 67)])
    yield Model("cross_entropy", F.cross_entropy, [SMALL_IMAGES, indices(35, 2, 9, 10)])
    yield Model("binary_cross_entropy", F.binary_cross_entropy, [between(0.1, 0.9, 531), between(0, 1, 531)])


def _norms() -> Iterator[Model]:
    yield Model("layer_norm", lambda x, w, b: F.layer_norm(x, WIDTH, w, b), [ROWS, WIDTH, WIDTH])
    yield Model("layer_norm", lambda x: F.layer_norm(x, [4111]), [(3, 4111)])
    for groups, shape in ((1, IMAGES), (5, SMALL_IMAGES), (2, (1, 6, 53, 59))):
        channels = shape[1:2]
        yield Model("group_norm", lambda x, w, b, n=groups: F.group_norm(x, n, w, b), [shape, channels, channels])
    for shape in (IMAGES, (67, 19), (1, 19, 1, 3)):
        inputs = [shape, CHANNELS, between(0.5, 2, 19), CHANNELS, CHANNELS]
        for training in (True, False):
            yield Model("batch_norm", functools.partial(_batch_norm, training=training), inputs)
    yield Model("weight_norm", lambda v, g: torch._weight_norm(v, g, 0), [(19, 531), (19, 1)])
    yield Model("weight_norm", lambda v, g: torch._weight_norm(v, g, 1), [(19, 531), (1, 531)])


def _batch_norm(x: Any, mean: Any, variance: Any, weight: Any, bias: Any, training: bool) -> Any:
    return F.batch_norm(x, mean.detach(), variance.detach(), weight, bias, training)


def _images() -> Iterator[Model]:
    for dimensions, shape in ((1, SIGNALS), (2, SMALL_IMAGES), (3, VOLUMES)):
        for pool in ("max_pool", "avg_pool"):
            name = f"{pool}{dimensions}d"
            yield Model(name, functools.partial(getattr(F, name), kernel_size=3, stride=2, padding=1), [shape])
            yield Model(f"adaptive_{name}", functools.partial(getattr(F, f"adaptive_{name}"), output_size=4), [shape])
        modes = ["nearest", ("linear", "bilinear", "trilinear")[dimensions - 1]]
        for mode in modes:
            yield Model("interpolate", functools.partial(F.interpolate, scale_factor=1.3137, mode=mode), [shape])
        for mode in ("reflect", "replicate"):
            yield Model("pad", functools.partial(F.pad, pad=[2, 1] * dimensions, mode=mode), [shape])
        channels, window = shape[1], (3,) * dimensions
        for name, weight in ((f"conv{dimensions}d", (7, channels)), (f"conv_transpose{dimensions}d", (channels, 7))):
            yield Model(name, getattr(F, name), [shape, (*weight, *window), (7,)])
    yield Model("adaptive_max_pool2d", functools.partial(F.adaptive_max_pool2d, output_size=7), [(1, 2, 67, 67)])
    yield Model("unfold", functools.partial(F.unfold, kernel_size=3, padding=1), [SMALL_IMAGES])
    yield Model("fold", functools.partial(F.fold, output_size=(9, 10), kernel_size=3, padding=1), [(2, 171, 90)])
    for mode, antialias in (("bicubic", False), ("bicubic", True), ("bilinear", True)):
        resize = functools.partial(F.interpolate, size=(17, 23), mode=mode, antialias=antialias)
        yield Model("interpolate", resize, [(1, 3, 23, 41)])
    yield Model("conv2d", functools.partial(F.conv2d, padding=1, groups=35), [SMALL_IMAGES, (35, 1, 3, 3)])
    yield Model("conv2d", functools.partial(F.conv2d, stride=2, padding=1), [IMAGES, (35, 19, 3, 3)])
    yield Model("conv2d", functools.partial(F.conv2d, dilation=2), [SMALL_IMAGES, (7, 35, 3, 3)])
    yield Model("conv2d", F.conv2d, [SMALL_IMAGES, (67, 35, 1, 1)])
    for mode in ("bilinear", "bicubic"):
        inputs = [(2, 3, 9, 10), between(-1.2, 1.2, 2, 7, 19, 2)]
        yield Model("grid_sample", functools.partial(F.grid_sample, mode=mode, align_corners=False), inputs)


def _indexing() -> Iterator[Model]:
    table, rows, elements = (67, 131), indices(67, 271), indices(67, 67, 131)
    yield Model("embedding", lambda w, at: F.embedding(at, w, padding_idx=3), [table, rows])
    for mode in ("sum", "mean", "max"):
        yield Model("embedding_bag", functools.partial(_bags, mode=mode), [table, indices(67, 19, 7)])
    yield Model("index_select", lambda x, at: (x.index_select(0, at), x.index_select(1, at)), [table, rows], DTYPES)
    yield Model("index_add", lambda x, at, y: x.index_add(0, at, y), [table, rows, (271, 131)], DTYPES)
    yield Model("index_put", lambda x, at, y: x.index_put([at], y, accumulate=True), [table, rows, (271, 131)], DTYPES)
    yield Model("gather", lambda x, at: (x.gather(0, at), x.gather(1, at)), [table, elements], DTYPES)
    yield Model("scatter_add", lambda x, at, y: x.scatter_add(1, at, y), [table, elements, table], DTYPES)
    yield Model("scatter_add", _add_rows, [table, indices(67, 271, 1), (271, 131)])
    yield Model("masked_select", torch.masked_select, [ROWS, mask(*ROWS)], DTYPES)
    yield Model("nonzero", lambda x, keep: (x * keep).nonzero(), [ROWS, mask(*ROWS)], DTYPES)
    yield Model("sort", torch.sort, [(FOR_THREADS,)], DTYPES)
    yield Model("topk", lambda x: (x.topk(5), x.topk(67, largest=False)), [(9, 531)], DTYPES)
    yield Model("cat", lambda x, y: (torch.cat([x, y]), torch.cat([x, y], 1)), [(9, 531), (9, 531)], DTYPES)


def _bags(table: Any, rows: Any, mode: str) -> Any:
    """Training has another kernel than inference."""
    return F.embedding_bag(rows, table, mode=mode), F.embedding_bag(rows, table.requires_grad_(), mode=mode)


def _self_attention(x: Any, *weights: Any) -> Any:
    """What nn.MultiheadAttention calls for inference."""
    return torch._native_multi_head_attention(x, x, x, 36, 2, *weights)


def _add_rows(table: Any, rows: Any, values: Any) -> Any:
    return table.scatter_add(0, rows.expand_as(values), values)


def _products() -> Iterator[Model]:
    left, right = (67, 131), (131, 35)
    yield Model("mm", lambda a, b: (a @ b, b.mH @ a.mH, a @ a.mH, b.mT @ b), [left, right], DTYPES)
    yield Model("mm", torch.mm, [(271, 531), (531, 131)], LAPACK)
    yield Model("linear", F.linear, [left, (35, 131), (35,)])
    yield Model("addmm", functools.partial(torch.addmm, beta=0.5, alpha=2), [(67, 35), left, right], INEXACT)
    yield Model("bmm", lambda a, b: (a @ b, a[:, :3, :5] @ b[:, :5, :7]), [(3, 19, 67), (3, 67, 35)], DTYPES)
    yield Model("mv", lambda a, x: (a @ x[::2], a @ x[:131], a.t() @ x[:67]), [left, (262,)], DTYPES)
    yield Model("dot", torch.dot, [(4111,), (4111,)], DTYPES)
    yield Model("vdot", torch.vdot, [(4111,), (4111,)], COMPLEX)
    yield Model("int_mm", lambda a, b: torch._int_mm(a, b), [(67, 136), (136, 40)], ["int8"])
    yield Model("linear", lambda x, w, b: torch._addmm_activation(b, x, w), [left, right, (35,)])
    weights = [between(-0.2, 0.2, 108, 36), (108,), between(-0.2, 0.2, 36, 36), (36,)]
    yield Model("multi_head_attention", _self_attention, [(2, 35, 36), *weights])
    for order in (1, 2, 3):
        yield Model("cdist", functools.partial(torch.cdist, p=order), [(19, 67), (23, 67)], LAPACK[:2])
    if attention := getattr(F, "scaled_dot_product_attention", None):
        name, heads = "scaled_dot_product_attention", (1, 2, 67, 35)
        yield Model(name, functools.partial(attention, is_causal=True), [heads] * 3)
        yield Model(name, lambda *args: attention(*args[:3], args[3].detach()), [*[heads] * 3, (67, 67)])
        # There is a copy of the kernel for up to 191 queries, one for up to 767, and one for more.
        for queries, keys in ((35, 531), (199, 531), (769, 67)):
            yield Model(name, attention, [(1, 1, queries, 19), (1, 1, keys, 19), (1, 1, keys, 19)])


def _linear_algebra() -> Iterator[Model]:
    linalg, size = torch.linalg, 67
    for name in ("inv", "det", "slogdet", "lu", "qr", "svdvals"):
        yield Model(f"linalg_{name}", getattr(linalg, name), [regular(19 if name == "det" else size)], LAPACK)
    yield Model("linalg_cholesky", linalg.cholesky, [definite(size)], LAPACK)
    yield Model("linalg_eigvalsh", linalg.eigvalsh, [definite(size)], LAPACK)
    yield Model("linalg_solve", linalg.solve, [regular(size), (size, 19)], LAPACK)
    yield Model("linalg_matrix_exp", linalg.matrix_exp, [between(-0.3, 0.3, 19, 19)], LAPACK)
    for upper, left, is_unit in itertools.product((True, False), repeat=3):
        solve = functools.partial(linalg.solve_triangular, upper=upper, left=left, unitriangular=is_unit)
        matrix = between(-0.1, 0.1, 35, 35) if is_unit else definite(35)
        yield Model("linalg_solve_triangular", solve, [matrix, (35, 35)], LAPACK)


GROUPS = (_elementwise, _reductions, _products, _norms, _images, _losses, _indexing, _linear_algebra)
MODELS = [model for group in GROUPS for model in group()]
