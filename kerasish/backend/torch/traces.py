"""Runs the operators of a traced graph. The names here are part of the saved format."""

import math
import operator
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache, reduce
from typing import Any

import torch

from kerasish.backend.torch import private
from kerasish.backend.torch.devices import current_device
from kerasish.backend.torch.traces_fx import is_traced, outside
from kerasish.base import sizes

__all__ = [
    "device_name",
    "free_range",
    "is_allowed_operator",
    "is_traced",
    "operator_constant",
    "outside_trace",
    "recorder",
    "run_operator",
    "size_function",
]  # fmt: skip

# Each also stands for its in-place form. None reads a file or runs code.
_ALLOWED_NAMES = """
    __and__ __iand__ __ior__ __or__ __xor__ _to_copy abs acos acosh adaptive_avg_pool1d
    adaptive_avg_pool2d adaptive_avg_pool3d adaptive_max_pool1d adaptive_max_pool2d add addcdiv
    addcmul addmm alias all amax amin any arange arccos arccosh arcsin arcsinh arctan arctan2
    arctanh argmax argmin argsort asin asinh atan atan2 atanh avg_pool1d avg_pool2d avg_pool3d
    baddbmm batch_norm binary_cross_entropy binary_cross_entropy_with_logits bitwise_and
    bitwise_left_shift bitwise_not bitwise_or bitwise_right_shift bitwise_xor bmm broadcast_tensors
    broadcast_to cat cdist ceil celu chunk clamp clamp_max clamp_min clip clone complex concat
    concatenate conj_physical constant_pad_nd contiguous conv1d conv2d conv3d conv_transpose1d
    conv_transpose2d conv_transpose3d convolution copy copysign cos cosh cosine_similarity
    count_nonzero cross_entropy_loss cumprod cumsum detach diag diag_embed diagonal div divide dot
    dropout einsum elu embedding eq erf erfc erfinv exp exp2 expand expand_as expm1 eye
    feature_dropout fft_fft fft_ifft fft_irfft fft_rfft fill flatten flip floor floor_divide fmod
    full full_like gather gcd ge gelu glu greater greater_equal grid_sampler group_norm gru gru_cell
    gt hardsigmoid hardswish hardtanh hypot i0 igamma imag index index_add index_put index_select
    instance_norm isfinite isinf isnan item l1_loss layer_norm le leaky_relu lerp less less_equal
    lgamma lift_fresh_copy linalg_cholesky linalg_det linalg_eig linalg_eigh linalg_inv
    linalg_lu_factor_ex linalg_norm linalg_pinv linalg_qr linalg_slogdet linalg_solve
    linalg_solve_triangular linalg_svd linalg_vector_norm linear linspace log log10 log1p log2
    log_sigmoid log_softmax logaddexp logaddexp2 logical_and logical_not logical_or logical_xor
    logsumexp lstm lstm_cell lt mT masked_fill masked_select matmul max max_pool1d max_pool2d
    max_pool3d maximum mean min minimum mish mm movedim mse_loss mul multiply mv nan_to_num narrow
    native_batch_norm ne neg negative new_full new_ones new_zeros nextafter nonzero norm not_equal
    numpy_T one_hot ones ones_like outer pad permute pixel_shuffle pow prelu prod rand rand_like
    randint randn randn_like real reciprocal relu relu6 remainder repeat repeat_interleave reshape
    reshape_as rms_norm rnn_relu rnn_tanh roll round rsqrt rsub scalar_tensor
    scaled_dot_product_attention scatter scatter_add scatter_reduce searchsorted select selu sigmoid
    sign signbit silu sin sinc sinh slice softmax softplus sort split split_with_sizes sqrt square
    squeeze stack std sub subtract sum swapaxes t take_along_dim tan tanh tensordot tile to topk
    transpose tril triu true_divide trunc type_as unbind unflatten unfold unsafe_split_with_sizes
    unsqueeze upsample_bicubic2d upsample_bilinear2d upsample_linear1d upsample_nearest1d
    upsample_nearest2d var view view_as where zero zeros zeros_like
"""
_ALLOWED = frozenset(_ALLOWED_NAMES.split())


def _folding(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda *operands: reduce(function, operands)


_SIZE_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "+": _folding(operator.add), "*": _folding(operator.mul), "/": operator.truediv,
    "//": operator.floordiv, "%": operator.mod, "**": operator.pow,
    "==": operator.eq, "!=": operator.ne, "<": operator.lt, "<=": operator.le,
    ">": operator.gt, ">=": operator.ge,
    "and": _folding(operator.and_), "or": _folding(operator.or_), "not": torch.sym_not,
    "max": _folding(torch.sym_max), "min": _folding(torch.sym_min), "abs": abs,
    "float": torch.sym_float, "int": torch.sym_int, "floor": math.floor, "ceil": math.ceil,
    "round": round, "sqrt": torch.sym_sqrt,
}  # fmt: skip
_CONSTANTS = {"dtype": torch.dtype, "layout": torch.layout, "memory_format": torch.memory_format}
sizes.FREE_TYPES.update([torch.SymInt, torch.SymFloat, torch.SymBool])


def recorder(differentiates: bool = False) -> Any:
    private.need_tracing("graph_root", "infinite_size", "evaluator_of")
    # Late, since torch.fx is slow to import.
    from kerasish.backend.torch.traces_recorder import Recorder, check_library

    check_library()
    return Recorder(differentiates)


def outside_trace() -> AbstractContextManager[None]:
    return outside()


@cache
def _operator(name: str) -> Any:
    space, packet, overload = name.split(".")
    return getattr(getattr(getattr(torch.ops, space), packet), overload)


def run_operator(name: str, arguments: dict[str, Any]) -> Any:
    if name == "aten.view.default":  # A real tensor's strides may differ from the traced one's.
        return arguments["self"].reshape(arguments["size"])
    return _operator(name)(**arguments)


def is_allowed_operator(name: str) -> bool:
    space, packet, overload = (*name.split(".", 2), "", "")[:3]
    if space != "aten" or not {packet, packet.removesuffix("_")} & _ALLOWED:
        return False
    overloads = getattr(torch.ops.aten, packet, None)
    is_known = overloads is not None and overload in overloads.overloads()
    return is_known and "out" not in overload.split("_")


def operator_constant(kind: str, name: str | None) -> Any:
    if kind == "device":
        return torch.device("cpu") if name == "cpu" else current_device()
    found = vars(torch).get(name or "")
    if not isinstance(found, _CONSTANTS[kind]):
        raise ValueError(f"{name!r} is not a {kind}.")
    return found


def size_function(name: str) -> Callable[..., Any]:
    return _SIZE_FUNCTIONS[name]


def free_range(start: Any, stop: Any, step: Any) -> torch.Tensor:
    is_whole = all(isinstance(n, int | torch.SymInt) for n in (start, stop, step))
    count = -((start - stop) // step) if is_whole else math.ceil((stop - start) / step)
    dtype = torch.int64 if is_whole else torch.float64
    places = torch.arange(torch.sym_max(count, 0), dtype=dtype, device=current_device())
    if all(type(n) is int for n in (start, step)) and (start, step) == (0, 1):
        return places
    return places * step + start


def device_name() -> str:
    return str(current_device())
