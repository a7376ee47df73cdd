"""Large matrix products through oneDNN, on processors where torch's own choice is slow.

torch multiplies matrices with MKL, which leaves AVX-512 unused on AMD processors. The choice here
depends on the processor and the sizes alone, never on a timing, so a run stays reproducible.
"""

from typing import Any

import torch
from torch import Tensor

from kerasish.backend.torch import private
from kerasish.base import fast_paths
from kerasish.base.value_checks import values_are_readable

_LEAST_MULTIPLICATIONS = 1 << 23  # Below this, the call costs more than it saves.
_FEATURES: Any = getattr(torch.cpu, "get_capabilities", dict)()
_IS_AMD = _FEATURES.get("sse4a")  # No other maker has it.
_IS_FASTER = bool(_IS_AMD and _FEATURES.get("avx512_f") and torch.backends.mkldnn.is_available())


def suits(x: Tensor, kernel: Tensor) -> bool:
    return (
        _IS_FASTER
        and fast_paths.enabled
        and values_are_readable()  # A trace would lose the gradient below.
        and x.numel() * kernel.shape[1] >= _LEAST_MULTIPLICATIONS
        and x.dtype is torch.float32
        and x.is_cpu
        and not torch.is_autocast_enabled("cpu")
        and private.onednn_linear is not None
    )


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, kernel: Tensor, bias: Tensor | None) -> Tensor:
        for_x, for_kernel, _ = ctx.needs_input_grad
        ctx.save_for_backward(x if for_kernel else None, kernel if for_x else None)
        # It falls back on a slow reference kernel for any other strides.
        is_dense = kernel.is_contiguous() or kernel.t().is_contiguous()
        weight = (kernel if is_dense else kernel.contiguous()).t()
        offset = None if bias is None else bias.contiguous()
        return private.onednn_linear(x, weight, offset, "none", [], "")

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        x, kernel = ctx.saved_tensors
        for_x, for_kernel, for_bias = ctx.needs_input_grad
        return (
            linear(upstream, kernel.t(), None) if for_x else None,
            linear(x.t(), upstream, None) if for_kernel else None,
            upstream.sum(0) if for_bias else None,
        )


def linear(x: Tensor, kernel: Tensor, bias: Tensor | None) -> Tensor:
    if x.ndim == 2:
        return _Linear.apply(x, kernel, bias)
    return _Linear.apply(x.reshape(-1, x.shape[-1]), kernel, bias).unflatten(0, x.shape[:-1])
