"""What the kernel check leaves out or treats apart, each with its reason."""

from __future__ import annotations

import math
import re


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns))


# Kernels, by the names of kernel_faults.kernel_name()
LEFT_OUT = _any_of(
    r"(new_)?empty.*|resize.*|set|local_scalar_dense|lift_fresh.*",  # they compute nothing
    r"as_strided.*|.*view.*|reshape_alias.*|is_.*|has_.*",  # they depend on the layout by design
    r".*sparse.*|to_dense|nested.*|efficientzerotensor",  # their tensors are not strided; see recipes.py
    r"mkldnn_rnn.*|cudnn_.*|miopen_.*",  # they hand opaque data from the forward to the backward kernel
    r"linalg_check_errors|assert.*",
)
NOT_RANDOM = _any_of(r"scaled_dot_product_flash_attention_for_cpu.*")  # it has no dropout
# Entries of op_db
LEFT_OUT_OPERATORS = _any_of(
    r"jiterator.*|.*_lowrank|.*dropout.*|.*_rrelu|.*fractional_max_pool.*|.*multi_head_attention_forward",
    r"(new_)?rand.*|bernoulli|multinomial|normal|uniform|cauchy|exponential|geometric|log_normal",  # see recipes.py
    # They only make views, or move no element.
    r"T|H|mT|mH|t|adjoint|alias|atleast_.d|broadcast_.*|[dhv]split|(unsafe_)?(chunk|split).*|tensor_split|expand.*",
    r"(un)?flatten|(un)?squeeze|ravel|reshape.*|narrow|select|slice|unbind|unfold|diagonal|linalg_diagonal",
    r"permute|transpose|movedim|real|imag|positive|item|meshgrid|conj|resolve_.*|chalf|contiguous",
    r"(alias|expand|t|permute|transpose|(un)?squeeze|unbind|split_with_sizes)_copy",
    # Internals, which rely on the layouts that the public operators give them
    r"torch_ops_aten.*|native_.*|softmax_backward_data|batch_norm_with_update|grid_sampler_.d",
)
# Entries whose inputs must keep their structure, or whose indices must not repeat. models.py has larger ones.
NOT_GROWN = _any_of(
    r"linalg\.(?!vector_norm|cross|vecdot|norm)|cholesky|^lu|svd|eig|qr|det$|_solve|inverse|matrix_exp",
    r"kron|unpool|embedding_bag|ctc_loss|segment_reduce|cartesian|combinations|searchsorted|bucketize",
    r"conv|hist|multilabel_margin",  # they would take long, or add up too many terms for a half type
    r"^scatter$|index_copy|put|masked_scatter|^_",
)
# The positions of the results that are compared. The others are not unique, or are scratch space.
_COMPARED = {
    r"sort|topk|kthvalue|(nan)?median|mode": slice(1),  # which of equal elements is chosen
    r"linalg_eigh|symeig": slice(1),  # the signs of the vectors
    r"linalg_svd": slice(1, 2),
    r"linalg_eig(vals)?|eig": slice(0),  # their order too
    r"log_sigmoid_forward|embedding_bag.*|ctc_loss|linalg_det|linalg_solve_ex|linalg_lstsq": slice(1),
    r"linalg_slogdet": slice(2),
}
# These are matched against a kernel's name and dtype, such as "nextafter float32".
# Another dtype gives other results by design: they depend on its width or its smallest step.
_BY_DTYPE = _any_of(
    r"(nextafter|nan_to_num|linalg_pinv|linalg_lstsq|(fused_)?rms_norm.*) .*",
    r"(bitwise_not|.*shift|lcm|arange) (u?int.*|bool)",
    r"(index|scatter)_reduce u?int.*",  # a mean divides a sum that may have wrapped around
    r"(logcumsumexp|logaddexp) complex.*",  # the angle is open by a whole turn
    r"(grid_sampler.*|histc) b?float16",  # they work out positions in the half type
    r"linalg_matrix_exp b?float16",  # its table of degrees is for float32 and float64
)
# They cut off the fraction of an inexact number, which may fall on either side of a whole one.
_ROUNDS_TO_INTEGERS = _any_of(r"(linspace|logspace|upsample_(bi|tri)?(linear|cubic).*) u?int.*")
_TAKES_VALUES = _any_of(r"threshold|clamp|hardtanh|linspace|full|fill|pad")  # a negative one wraps around
# Unusual values would lie on a pole, take too long, or shift by more than the width.
_ORDINARY = _any_of(r".*polynomial.*|mvlgamma|.*polygamma|.*shift")


def compared_results(kernel: str) -> slice:
    return next((part for names, part in _COMPARED.items() if re.fullmatch(names, kernel)), slice(None))


def depends_on_dtype(kernel: str, dtype: str, numbers: list[object]) -> bool:
    """The numbers are the call's other arguments."""
    if kernel.endswith("dist_backward") and math.inf in numbers:  # it looks for inputs that equal the result
        return True
    is_negative = any(isinstance(each, (int, float)) and each < 0 for each in numbers)
    if dtype == "uint8" and is_negative and _TAKES_VALUES.search(kernel):
        return True
    return bool(_BY_DTYPE.fullmatch(f"{kernel} {dtype}"))


def slack(kernel: str, dtype: str) -> float:
    return 1 if _ROUNDS_TO_INTEGERS.fullmatch(f"{kernel} {dtype}") else 0


def needs_ordinary_values(entry: str) -> bool:
    return bool(_ORDINARY.fullmatch(entry))
