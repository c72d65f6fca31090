"""Second formulas, for code that all dtypes and vector levels share. Functions travel as source code."""

from __future__ import annotations

import functools
import importlib
import re
from typing import Any, Callable

import numpy as np
import torch

from . import arrays

_SAME_IN_NUMPY = (
    "abs ceil cos cosh exp exp2 expm1 floor log log10 log1p log2 sin sinh sqrt tan tanh trunc sign signbit hypot "
    "maximum minimum fmax fmin copysign logaddexp logical_and logical_or logical_xor logical_not bitwise_and "
    "bitwise_or bitwise_xor isnan gcd"
)
_OTHER_NAMES = {
    **{name: f"arc{name[1:]}" for name in ("acos", "acosh", "asin", "asinh", "atan", "atanh", "atan2")},
    **{"mul": "multiply", "neg": "negative", "bitwise_not": "invert", "eq": "equal", "ne": "not_equal"},
    **{"lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal"},
}
_PRODUCT = "np.einsum('...ij,...jk->...ik', a, b)"  # which does not use the BLAS, unlike np.matmul
_SCALED = "beta=1, alpha=1: (c.dtype.type(beta) * c if beta else 0) + c.dtype.type(alpha) *"
_FFT_SCALE = "np.prod([x.shape[each] for each in dims]) ** (norm / 2)"
IN_NUMPY = {
    **{name: f"lambda *args: np.{name}(*args)" for name in _SAME_IN_NUMPY.split()},
    **{name: f"lambda *args: np.{other}(*args)" for name, other in _OTHER_NAMES.items()},
    **dict.fromkeys(["mm", "bmm"], f"lambda a, b: {_PRODUCT}"),
    **dict.fromkeys(["addmm", "baddbmm"], f"lambda c, a, b, {_SCALED} {_PRODUCT}"),
    **dict.fromkeys(["mv", "dot"], "lambda a, b: (a * b).sum(-1)"),
    "addmv": f"lambda c, a, b, {_SCALED} (a * b).sum(-1)",
    "vdot": "lambda a, b: (a.conj() * b).sum()",
    "add": "lambda a, b, alpha=1: a + (b if alpha == 1 else alpha * b)",
    "sub": "lambda a, b, alpha=1: a - alpha * b",
    "clone": "lambda x, **_: x",
    "where": "np.where",
    "flip": "lambda x, dims: np.flip(x, dims)",
    "cumsum": "lambda x, dim: np.cumsum(x, dim)",
    "nonzero": "np.argwhere",
    "sort": "lambda x, dim=-1, descending=False, stable=0: np.flip(np.sort(x, dim), dim if descending else ())",
    "index_select": "lambda x, dim, index: np.take(x, index, dim)",
    "fft_c2c": (
        "lambda x, dims, norm, forward: "
        f"(np.fft.fftn(x, axes=dims) if forward else np.fft.ifftn(x, axes=dims, norm='forward')) / {_FFT_SCALE}"
    ),
    "fft_r2c": (f"lambda x, dims, norm, half: (np.fft.rfftn if half else np.fft.fftn)(x, axes=dims) / {_FFT_SCALE}"),
}
# The kernels whose decompositions in PyTorch have given the kernels' own results in every release that was tried.
DECOMPOSED = re.compile(
    r"(batch|group|layer)_norm(_backward)?|(log_)?softmax(_backward_data)?|nll_loss.*|(mse|huber|smooth_l1)_loss.*"
    r"|binary_cross_entropy.*|(elu|gelu|glu|hard\w+|leaky_relu|log_sigmoid|mish|sigmoid|silu|softplus|tanh)_backward"
    r"|elu|gelu|glu|hard(sigmoid|swish|tanh)|leaky_relu|mish|sigmoid|silu|softplus|threshold(_backward)?"
    r"|embedding(_dense_backward)?|im2col|col2im|upsample_\w*(linear|cubic)\dd|grid_sampler_2d|adaptive_avg_pool2d"
    r"|(reflection|replication)_pad\dd|constant_pad_nd|tri[lu]|roll|var(_mean)?|std(_mean)?|linalg_vector_norm"
    r"|arange|eye|lerp|addc(mul|div)|pixel_(un)?shuffle|unfold_backward"
)


def source_for(kernel: str, function: str) -> str:
    if kernel in IN_NUMPY:
        return f"in_numpy({IN_NUMPY[kernel]})"
    return f"decomposed({function})" if DECOMPOSED.fullmatch(kernel) else ""


def in_numpy(formula: Callable[..., Any]) -> Callable[..., Any]:
    def plain(leaf: Any) -> Any:
        return arrays.of_tensor(leaf).values if isinstance(leaf, torch.Tensor) else leaf

    return lambda *args, **kwargs: formula(*arrays.mapped(plain, args), **arrays.mapped(plain, kwargs))


def decomposed(operator: Any) -> Any:
    return importlib.import_module("torch._decomp").decomposition_table[operator]


@functools.cache
def function(source: str) -> Any:
    names = {"torch": torch, "F": torch.nn.functional, "np": np, "in_numpy": in_numpy, "decomposed": decomposed}
    return eval(source, names)
