"""A convolution's largest value over all places, as in a text classifier.

Only the windows that gave a maximum get a gradient, so the backward pass sums those few, where a
convolution's own would multiply by zeros everywhere else.
"""

import math
from itertools import product
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from kerasish.backend.interface import Padding, Sizes
from kerasish.backend.torch import by_hand
from kerasish.backend.torch.nn import conv
from kerasish.backend.torch.shaping import pad

_SPARSE = 16  # With a maximum at more than one place in so many, the dense pass is no slower.


def _convolved(x: Tensor, kernel: Tensor, strides: Sizes, dilation: Sizes) -> Tensor:
    return conv(x, kernel, None, strides, [(0, 0)] * len(strides), dilation)


def _formula(x: Tensor, kernel: Tensor, strides: Sizes, dilation: Sizes) -> list[Tensor]:
    return [_convolved(x, kernel, strides, dilation).flatten(1, -2).amax(1)]


def _sums(table: Tensor, rows: Tensor, groups: Tensor, count: int, weights: Tensor) -> Tensor:
    """For each of `count` groups, the weighted sum of its rows. `groups` is in order."""
    starts = torch.searchsorted(groups, torch.arange(count, device="cpu"))
    return F.embedding_bag(rows, table, starts, mode="sum", per_sample_weights=weights)


class _Peaks(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, kernel: Tensor, strides: Sizes, dilation: Sizes) -> Tensor:
        y = _convolved(x, kernel, strides, dilation)
        ctx.geometry, ctx.shape = (strides, dilation), y.shape
        y = y.flatten(1, -2)
        peaks = y.amax(1)
        # NumPy compares and searches several times as fast.
        hits = torch.from_numpy((y.numpy() == peaks.numpy()[:, None]).ravel().nonzero()[0])
        is_sparse = len(hits) * _SPARSE <= y.numel() and not peaks.isnan().any()
        ctx.save_for_backward(x, kernel, hits if is_sparse else None)
        return peaks

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        x, kernel, hits = ctx.saved_tensors
        if hits is None or by_hand.needs_autograd(upstream):
            return by_hand.by_autograd(_formula, (x, kernel, *ctx.geometry), [upstream])
        (strides, dilation), (channels, width) = ctx.geometry, kernel.shape[-2:]
        # The row of `x` at which each window begins, and how far on each of its taps is.
        starts, filters = hits // width, hits % width
        samples, rest, starts = starts // math.prod(ctx.shape[1:-1]), starts, 0
        spacing = [math.prod(x.shape[axis + 1 : -1]) for axis in range(x.ndim - 1)]
        for axis in range(len(strides), 0, -1):
            starts = starts + rest % ctx.shape[axis] * (strides[axis - 1] * spacing[axis])
            rest = rest // ctx.shape[axis]
        starts = starts + samples * spacing[0]
        axes = zip(kernel.shape[:-2], dilation, spacing[1:], strict=True)
        taps = list(map(sum, product(*(range(0, n * d * gap, d * gap) for n, d, gap in axes))))
        peak = samples * width + filters
        shares = upstream.flatten()[peak] / torch.bincount(peak)[peak]  # Ties share it evenly.

        rows, for_x, for_kernel = x.reshape(-1, channels).contiguous(), None, None
        if ctx.needs_input_grad[1]:
            groups, order = filters.sort(stable=True)
            at, weights = starts[order], shares[order]
            sums = [_sums(rows, at + tap, groups, width, weights) for tap in taps]
            for_kernel = torch.stack(sums).mT.reshape(kernel.shape)
        if ctx.needs_input_grad[0]:
            tables, for_x = kernel.reshape(-1, channels, width).mT.contiguous(), rows.new_zeros(())
            for tap, table in zip(taps, tables, strict=True):
                for_x = _sums(table, filters, starts + tap, len(rows), shares).add_(for_x)
            for_x = for_x.view(x.shape)
        return for_x, for_kernel, None, None


def conv_peaks(
    x: Tensor, kernel: Tensor, strides: Sizes, padding: Padding, dilation: Sizes
) -> Tensor | None:
    learns = torch.is_grad_enabled() and (x.requires_grad or kernel.requires_grad)
    if not (learns and by_hand.suits(x, kernel) and x.shape[-1] == kernel.shape[-2] and len(x)):
        return None
    if math.prod(x.shape[1:-1]) < 2 * _SPARSE * math.prod(strides):
        return None
    if any(map(any, padding)):
        x = pad(x, [(0, 0), *padding, (0, 0)], 0.0)
    return _Peaks.apply(x, kernel, strides, dilation)
